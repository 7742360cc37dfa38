//! A plan as plain data, and its checks one by one, for back ends that have kernels of their own.

use super::RawPlan;
use crate::api::Extras;
use crate::error::{Result, reserve};
use crate::geometry::{Axis, Fractional, Placement};
use crate::reduction::{Formula, Reduction};
use crate::tile::Scratch;
use std::ops::Range;

/// What a plan computes.
#[derive(Clone, Debug)]
pub struct Description {
    /// What is made of each window.
    pub operator: Operator,
    /// In the order in which they were given, which is that of the weights' axes and of the samples.
    pub pooled: Vec<PooledAxis>,
    /// All axes, from outermost to innermost in memory.
    pub memory_order: Vec<usize>,
    /// The axis along which weights may differ.
    pub channel_axis: Option<usize>,
}

/// A reduction with its options resolved.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Operator {
    Max,
    Min,
    MaxNorm,
    Sum,
    Mean { divisor_override: Option<i64> },
    Lp { p: f64 },
    Gem { p: f64, eps: f64 },
    Weighted,
    Draw,
    Expectation,
    Unpool,
}

/// The windows along one axis.
#[derive(Clone, Debug)]
pub struct PooledAxis {
    /// Which axis of the array it is.
    pub axis: usize,
    /// Where its windows lie.
    pub placing: Placing,
    windows: Axis,
    fractional: Option<Fractional>,
    count_include_pad: bool,
}

/// Where the windows of an axis lie.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Placing {
    /// Window `i` has the taps `i * stride - before + j * dilation`, for `j` below `kernel`.
    Sliding { kernel: usize, stride: usize, dilation: usize, before: usize },
    /// `kernel` cells, from where [`RawPlan::randomness`] says.
    Fractional { kernel: usize },
    /// Only [`PooledAxis::spans`] tells.
    Listed,
}

/// Sets of evenly spaced positions.
#[derive(Clone, Debug)]
pub struct Spans {
    /// The first position of each, and how many it has.
    pub list: Vec<[usize; 2]>,
    /// The distance between the positions of a set.
    pub step: usize,
}

/// The one place that says what other back ends lack. The error is the name of that.
fn operator(formula: Formula, placement: &Placement) -> std::result::Result<Operator, String> {
    // No `..` here, so that a new option cannot be overlooked.
    let Formula {
        reduction,
        count_include_pad: _,
        divisor_override,
        p: _,
        eps: _,
        training: _,
        middle: _,
        skip_nan,
        min_count,
        empty: _,
    } = formula;
    if skip_nan || min_count.is_some_and(|cells| cells > 1) {
        return Err("skip_nan and min_count".into());
    }
    if matches!(placement, Placement::Pyramid(_)) {
        return Err("spatial pyramid pooling".into());
    }
    Ok(match reduction {
        Reduction::Max => Operator::Max,
        Reduction::Min => Operator::Min,
        Reduction::Sum => Operator::Sum,
        Reduction::Mean => Operator::Mean { divisor_override },
        Reduction::Lp if formula.is_max_norm() => Operator::MaxNorm,
        Reduction::Lp => Operator::Lp { p: formula.p() },
        Reduction::Gem => Operator::Gem { p: formula.p(), eps: formula.floor().unwrap_or(0.0) },
        Reduction::Weighted => Operator::Weighted,
        Reduction::Stochastic if formula.draws() => Operator::Draw,
        Reduction::Stochastic => Operator::Expectation,
        Reduction::Median | Reduction::Mode => return Err(format!("{reduction} pooling")),
    })
}

impl RawPlan {
    /// What the plan computes, or the name of a feature of it that only the CPU has.
    pub fn describe(&self) -> std::result::Result<Description, String> {
        let (problem, placement) = (&self.problem, &self.problem.geometry.placement);
        let count_include_pad = problem.formula.is_some_and(|formula| formula.count_include_pad == Some(true));
        let pooled = problem.geometry.pooled.iter().enumerate().map(|(place, (axis, windows))| {
            let fractional = if let Placement::Fractional(axes) = placement { Some(axes[place]) } else { None };
            let placing = match windows.sliding() {
                Some(sliding) if fractional.is_some() => Placing::Fractional { kernel: sliding.kernel },
                Some(sliding) => Placing::Sliding {
                    kernel: sliding.kernel,
                    stride: sliding.stride,
                    dilation: sliding.dilation,
                    before: sliding.before as usize,
                },
                None => Placing::Listed,
            };
            PooledAxis { axis: *axis, placing, windows: windows.clone(), fractional, count_include_pad }
        });
        Ok(Description {
            operator: problem.formula.map_or(Ok(Operator::Unpool), |formula| operator(formula, placement))?,
            pooled: pooled.collect(),
            memory_order: problem.input.memory_order().to_vec(),
            channel_axis: problem.channel_axis(),
        })
    }

    /// Refuses storage of `len` cells that does not hold the input's layout.
    pub fn check_input_len(&self, len: usize) -> Result<()> {
        self.problem.input.check_within("input", len)
    }

    /// Whether weights of this shape are per channel. Refuses them, or the lack of them, as a run would.
    pub fn weights_are_per_channel(&self, shape: Option<&[usize]>) -> Result<bool> {
        shape.map_or(Ok(()), |shape| self.check_weights_shape(shape))?;
        let cells = |shape: &[usize]| shape.iter().fold(1usize, |cells, &len| cells.saturating_mul(len));
        self.problem.check_weights(shape.map(|shape| (std::ptr::null(), cells(shape))))
    }

    /// The seed of a forward pass, and where its fractional windows start: by plane, then pooled axis, then window.
    pub fn randomness(&self, extras: &Extras<'_>) -> Result<(u64, Vec<usize>)> {
        self.problem.randomness(extras)
    }

    /// A new seed, if a forward pass takes its randomness from one.
    pub fn fresh_seed(&self) -> Option<u64> {
        let placed = matches!(self.problem.geometry.placement, Placement::Fractional(_));
        (placed || self.problem.formula.is_some_and(|formula| formula.draws())).then(crate::random::fresh_seed)
    }

    /// Refuses indices that unpooling would. There must be one for each cell of its input.
    pub fn check_index_values(&self, indices: &[i64]) -> Result<()> {
        assert_eq!(indices.len(), self.problem.input.len());
        // SAFETY: there is an index for each cell of the input, as was just asserted.
        Scratch::with_local(|scratch| unsafe { self.check_unpooling_indices(indices.as_ptr().cast(), scratch) })
    }
}

impl PooledAxis {
    /// Whether there is just one window, which has every cell and no padding.
    pub fn is_whole(&self) -> bool {
        self.fractional.is_none() && self.windows.is_whole()
    }

    /// The real cells of each window. For a fractional window, all the cells that any sample could give it.
    pub fn spans(&self) -> Result<Spans> {
        spans(&self.bounds())
    }

    /// For each cell, the windows whose [`spans`](Self::spans) hold it.
    pub fn transposed_spans(&self) -> Result<Spans> {
        spans(&self.bounds().transposed())
    }

    /// What this axis contributes to the divisor of a window's mean.
    pub fn divisor(&self, window: usize) -> usize {
        self.windows.divisor(window, self.count_include_pad)
    }

    /// Windows that all have the same [`divisor`](Self::divisor).
    pub fn interior(&self) -> Range<usize> {
        self.windows.interior()
    }

    fn bounds(&self) -> Axis {
        let Some(Fractional { last, count }) = self.fractional else { return self.windows.clone() };
        // Window `i` starts at `i * alpha`, rounded down or up. The slack is more than `f32` can add to that.
        let (alpha, slack) = (last as f64 / (count.max(2) - 1) as f64, last as f64 / f64::from(1 << 20));
        let bounds = |window: usize| {
            let start = if window + 1 == count { last as f64 } else { window as f64 * alpha };
            (start - slack) as usize..((start + slack) as usize + 1).min(last) + self.windows.extent()
        };
        Axis::listed(self.windows.len, (0..count).map(bounds).collect())
    }
}

fn spans(axis: &Axis) -> Result<Spans> {
    let mut list = reserve(axis.count)?;
    list.extend((0..axis.count).map(|window| axis.span(window)).map(|span| [span.first, span.cells]));
    Ok(Spans { list, step: axis.step() })
}
