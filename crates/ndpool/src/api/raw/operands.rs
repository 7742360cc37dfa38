//! The operands of a run on pointers, and their checks.

use super::plan::RawPlan;
use crate::array::{DType, Element, Layout, Result, invalid, mismatch, require, reserve};
use crate::cpu::numbers::real::Real;
use crate::geometry::Placement;
use crate::ir::IndexFormat;
use crate::lower::{Problem, Request};
use crate::op::{ByOperand, Goal, Operand, Precision, Reduction, fresh_seed, random_bits};

/// One array of a run.
#[derive(Clone, Copy, Debug)]
pub struct RawArray<'a> {
    /// The cell whose indices are all 0.
    pub start: *mut u8,
    /// Its shape, if the plan leaves that open, as it does for weights and masks.
    pub shape: &'a [usize],
    /// The type of the weights of cells or of a dense kernel, which may be any. Without one, it is what the plan
    /// [expects](RawPlan::expects).
    pub dtype: Option<DType>,
}

impl<'a> RawArray<'a> {
    /// An array of the type that the plan expects.
    pub fn new<T>(start: *const T, shape: &'a [usize]) -> Self {
        Self { start: start.cast_mut().cast(), shape, dtype: None }
    }
}

/// All that a run is given.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawArgs<'a> {
    /// What to compute.
    pub goal: Goal,
    /// A backward pass needs the input only if the plan [says so](RawPlan::needs_input) or for the gradient of weights, and
    /// the mask only if it has neither indices nor picks.
    pub arrays: ByOperand<RawArray<'a>>,
    /// Without one, each run draws afresh.
    pub seed: Option<u64>,
    /// What places fractional windows, instead of a seed.
    pub samples: Option<Samples<'a>>,
    /// Whether a gradient is added to the output.
    pub accumulate: bool,
    /// Whether the output holds nothing yet, so that a run that fails may have written to it.
    pub disposable: bool,
}

// SAFETY: only `RawPlan::run` follows the pointers, and its caller vouches for them.
unsafe impl Sync for RawArgs<'_> {}

impl<'a> RawArgs<'a> {
    /// The operands of a plain forward pass.
    pub fn new(input: *const u8, output: *mut u8) -> Self {
        Self::default().with(Operand::Input, input).with(Operand::Output, output)
    }

    /// Adds an array whose shape the plan knows.
    #[must_use]
    pub fn with<T>(self, operand: Operand, start: *const T) -> Self {
        self.with_shaped(operand, Some((start, &[])))
    }

    /// Adds an array and its shape, if there is one.
    #[must_use]
    pub fn with_shaped<T>(mut self, operand: Operand, array: Option<(*const T, &'a [usize])>) -> Self {
        self.arrays[operand] = array.map(|(start, shape)| RawArray::new(start, shape));
        self
    }
}

/// One number for each plane and pooled axis.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Samples<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
    /// Of a type that will be refused.
    Other(DType),
}

impl<'a> Samples<'a> {
    /// Samples of any type.
    pub fn new<S: Element>(samples: &'a [S]) -> Self {
        // SAFETY: only `f32` and `f64` themselves have these `DTYPE`s.
        unsafe {
            match S::DTYPE {
                DType::F32 => Self::F32(std::slice::from_raw_parts(samples.as_ptr().cast(), samples.len())),
                DType::F64 => Self::F64(std::slice::from_raw_parts(samples.as_ptr().cast(), samples.len())),
                other => Self::Other(other),
            }
        }
    }
}

impl RawPlan {
    /// The type and the layout in which a run wants an operand that has this shape. It refuses a wrong shape.
    pub fn expects(&self, operand: Operand, shape: &[usize]) -> Result<(DType, Layout)> {
        let Problem { input, output, input_type, output_type, .. } = &self.problem;
        let (dtype, layout, whose) = match operand {
            Operand::Weights => {
                return self.weights_are_per_channel(shape).map(|_| (self.weights_type(), Layout::row_major(shape)));
            }
            Operand::AxisWeights => {
                self.check_takes(operand)?;
                (
                    DType::F64,
                    Layout::row_major(&[self.problem.kernel_shape().iter().sum()]),
                    "the kernel's axes together",
                )
            }
            Operand::Mask | Operand::CellWeights => {
                let layout = self.problem.mask_layout(self.unbroadcast_axes(operand, shape)?);
                let dtype = if operand == Operand::Mask { DType::Bool } else { self.weights_type() };
                return Ok((dtype, without_missing_axes(layout, shape)));
            }
            Operand::Offsets => return self.expects_offsets(shape),
            Operand::Input => (*input_type, input.clone(), "the plan"),
            Operand::Indices if self.unpools() => (DType::I64, input.densified(), "the input"),
            Operand::Indices => (DType::I64, output.clone(), "the result"),
            Operand::Picks => (self.picks.map_or(DType::U8, IndexFormat::dtype), output.clone(), "the result"),
            Operand::Output | Operand::Upstream => (*output_type, output.clone(), "the result"),
        };
        let name = if operand == Operand::Upstream { "the gradient" } else { operand.name() };
        require!(layout.shape() == shape, "{name} has shape {shape:?}, but {whose} has {:?}", layout.shape());
        Ok((dtype, layout))
    }

    /// The kind of run that these operands make. It refuses those that do not go with the plan, and follows no pointer.
    pub fn request(&self, args: &RawArgs<'_>) -> Result<Request> {
        let RawArgs { goal, accumulate, arrays, .. } = args;
        let name = self.problem.kind.name();
        self.check_goal(*goal)?;
        if arrays[Operand::Input].is_none() && (self.needs_input() || matches!(goal, Goal::WeightsGradient(_))) {
            return Err(mismatch!("this gradient needs the forward pass's input"));
        }
        match arrays[Operand::Offsets] {
            Some(offsets) => _ = self.expects_offsets(offsets.shape)?,
            None if self.has_offsets() => return Err(mismatch!("these windows need offsets")),
            None => {}
        }
        let (tap_weights, cell_weights) = self.weights_of(args)?;
        let mask = arrays[Operand::Mask].map(|mask| self.unbroadcast_axes(Operand::Mask, mask.shape)).transpose()?;
        let indices = match (arrays[Operand::Indices], arrays[Operand::Picks]) {
            (Some(_), _) => self.check_indices().map(|()| Some(IndexFormat::Index))?,
            _ if self.unpools() => return Err(mismatch!("unpooling needs indices")),
            (None, Some(_)) => self.picks,
            _ if self.picks.is_none() || *goal == Goal::Result => None,
            _ => return Err(mismatch!("the gradient of {name} needs what its forward pass saved")),
        };
        Ok(Request {
            goal: *goal,
            indices,
            accumulate: *accumulate,
            tap_weights,
            cell_weights,
            mask,
            precision: Precision::default(),
            padded_indices: false,
        })
    }

    /// Refuses a gradient that the operator does not have.
    pub fn check_goal(&self, goal: Goal) -> Result<()> {
        let kind = &self.problem.kind;
        let dtype = self.problem.input_type;
        match goal {
            Goal::Result => Ok(()),
            _ if !dtype.is_float() => Err(mismatch!("gradients are for floats, but the input is {dtype}")),
            _ if kind.is(Reduction::Count) => Err(mismatch!("count has no gradient")),
            Goal::WeightsGradient(weights) => self.check_takes(weights),
            Goal::PGradient if !kind.is(Reduction::Gem) => {
                Err(mismatch!("only gem has a gradient of p, not {}", kind.name()))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a reduction that has no indices.
    pub fn check_indices(&self) -> Result<()> {
        match self.problem.kind.options() {
            Some(options) if !options.definition().has_indices => {
                Err(mismatch!("return_indices is an option of max and min, not of {}", options.reduction))
            }
            _ => Ok(()),
        }
    }

    /// Refuses storage of `len` cells that does not hold the input's layout.
    pub fn check_input_len(&self, len: usize) -> Result<()> {
        self.problem.input.check_within("input", len)
    }

    /// A bit for each axis along which a mask or the weights of cells, of this shape, are not broadcast.
    pub(super) fn unbroadcast_axes(&self, operand: Operand, shape: &[usize]) -> Result<u32> {
        if self.unpools() || matches!(self.problem.geometry.placement, Placement::SpatialPyramid(_)) {
            return Err(mismatch!("unpooling and spatial pyramids take no {}", operand.name()));
        }
        if operand == Operand::CellWeights {
            self.check_takes(operand)?;
        }
        unbroadcast_axes(operand, shape, self.problem.input.shape())
    }

    /// A new seed, if a forward pass takes its randomness from one.
    pub fn fresh_seed(&self) -> Option<u64> {
        (matches!(self.problem.geometry.placement, Placement::Fractional(_)) || self.problem.samples).then(fresh_seed)
    }

    /// The seed of a forward pass, and where its fractional windows start: by plane, then pooled axis, then window.
    pub fn randomness(&self, args: &RawArgs<'_>) -> Result<(u64, Vec<usize>)> {
        let problem = &self.problem;
        let seed = || args.seed.unwrap_or_else(fresh_seed);
        let Placement::Fractional(axes) = &problem.geometry.placement else {
            return match args {
                RawArgs { samples: Some(_), .. } => Err(mismatch!("samples are for fractional windows")),
                _ if problem.samples => Ok((seed(), Vec::new())),
                RawArgs { seed: Some(_), .. } if !problem.kind.is(Reduction::Stochastic) => Err(mismatch!(
                    "seed is an option of stochastic and fractional pooling, not of {}",
                    problem.kind.name()
                )),
                _ => Ok((0, Vec::new())),
            };
        };
        let unpooled = (0..problem.rank()).filter(|&axis| problem.windows_of(axis).is_none());
        let planes: usize = unpooled.map(|axis| problem.input.shape()[axis]).product();
        let count = planes * axes.len();
        let mut starts = reserve(planes * axes.iter().map(|axis| axis.count).sum::<usize>())?;
        let axes = axes.iter().cycle().take(if problem.output.is_empty() { 0 } else { count });
        match args.samples {
            Some(_) if args.seed.is_some() => return Err(mismatch!("give samples or a seed, not both")),
            Some(Samples::F32(samples)) => {
                axes.zip(checked(samples, count)?).for_each(|(axis, &sample)| axis.starts_f32(sample, &mut starts))
            }
            Some(Samples::F64(samples)) => {
                axes.zip(checked(samples, count)?).for_each(|(axis, &sample)| axis.starts_f64(sample, &mut starts))
            }
            Some(Samples::Other(dtype)) => {
                return Err(mismatch!("samples are {dtype}, but must be float32 or float64"));
            }
            None => {
                let seed = seed();
                axes.zip(0..).for_each(|(axis, position)| {
                    axis.starts_f32(f32::fraction(random_bits(seed, position)), &mut starts)
                });
            }
        }
        Ok((0, starts))
    }
}

/// A bit for each axis along which a mask is not broadcast over an input. One with fewer axes has the last ones.
pub(super) fn unbroadcast_axes(operand: Operand, mask: &[usize], input: &[usize]) -> Result<u32> {
    let name = operand.name();
    let placed_from = |first: usize| {
        let fits = mask.iter().zip(input.get(first..first + mask.len())?).all(|(&len, &own)| len == own || len == 1);
        fits.then(|| mask.iter().enumerate().map(|(axis, &len)| u32::from(len != 1) << (first + axis)).sum::<u32>())
    };
    let missing = input.len().saturating_sub(mask.len());
    let as_first = || [mask, &vec![1; missing]].concat();
    let as_last = || [&vec![1; missing], mask].concat();
    match (placed_from(0), placed_from(missing)) {
        (Some(first), Some(last)) if first != last => Err(invalid!(
            "{name} has shape {mask:?}, which fits both the first and the last axes of the input's, {input:?}: \
             reshape it to {:?} or {:?}",
            as_first(),
            as_last()
        )),
        (_, Some(last)) => Ok(last),
        (Some(_), None) => Err(invalid!(
            "{name} has shape {mask:?}, but broadcasts along the last axes of the input's, {input:?}: \
             for the first ones, reshape it to {:?}",
            as_first()
        )),
        (None, None) => Err(invalid!(
            "{name} has shape {mask:?}, but must have the input's, {input:?}, or 1 in place of any length"
        )),
    }
}

/// The layout of a mask of this shape, from the one that it has with all the input's axes.
pub(super) fn without_missing_axes(layout: Layout, shape: &[usize]) -> Layout {
    match layout.shape().len() - shape.len() {
        0 => layout,
        missing => Layout::dense(shape, layout.memory_order().into_iter().filter_map(|axis| axis.checked_sub(missing))),
    }
}

fn checked<R: Real>(samples: &[R], count: usize) -> Result<&[R]> {
    require!(
        samples.len() == count,
        "there are {} samples, but one for each plane and pooled axis makes {count}",
        samples.len()
    );
    match samples.iter().position(|sample| !(0.0..1.0).contains(&sample.to_f64())) {
        Some(index) => {
            Err(invalid!("sample {index} is {}, but must be at least 0 and below 1", samples[index].to_f64()))
        }
        None => Ok(samples),
    }
}
