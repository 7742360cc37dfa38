//! The operands of a run beside its input, and their checks.

use crate::element::{DType, Element};
use crate::error::{Result, invalid, mismatch, require, reserve};
use crate::geometry::Placement;
use crate::kernel::real::Real;
use crate::random;
use crate::recipe::Problem;
use crate::reduction::Reduction;

/// The operands that only some operators take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras<'a> {
    /// Where the weights start, and how many there are: row-major, and of the input's type.
    pub weights: Option<(*const u8, usize)>,
    /// Without one, each run draws afresh.
    pub seed: Option<u64>,
    /// What places fractional windows, instead of a seed.
    pub samples: Option<Samples<'a>>,
    /// A backward pass needs that of its forward pass, unless it has picks.
    pub mask: Option<Mask<'a>>,
}

/// Bytes that are 0 for the cells that are not real, in the [layout](super::raw::RawPlan::mask_layout) for their shape.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Mask<'a> {
    pub start: *const u8,
    pub shape: &'a [usize],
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
    pub(crate) fn new<S: Element>(samples: &'a [S]) -> Self {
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

impl Problem {
    pub(super) fn name(&self) -> String {
        self.formula.map_or("unpooling".into(), |formula| formula.reduction.to_string())
    }

    pub(super) fn is(&self, reduction: Reduction) -> bool {
        self.formula.is_some_and(|formula| formula.reduction == reduction)
    }

    pub(crate) fn kernel_shape(&self) -> Vec<usize> {
        self.geometry.pooled.iter().filter_map(|(_, axis)| axis.sliding()).map(|sliding| sliding.kernel).collect()
    }

    /// The shapes that weights may have: shared, and for each channel.
    fn weight_shapes(&self) -> Vec<Vec<usize>> {
        let per_channel =
            self.channel_axis().map(|axis| [vec![self.input.shape()[axis]], self.kernel_shape()].concat());
        [self.kernel_shape()].into_iter().chain(per_channel).collect()
    }

    pub(super) fn check_weights_shape(&self, shape: &[usize]) -> Result<()> {
        let shapes = self.weight_shapes();
        if self.is(Reduction::Weighted) && !shapes.iter().any(|allowed| allowed == shape) {
            let or = shapes.get(1).map_or(String::new(), |shape| format!(", or {shape:?} with one for each channel"));
            return Err(invalid!("weights has shape {shape:?}, but must have the kernel's, {:?}{or}", shapes[0]));
        }
        Ok(())
    }

    /// Whether the weights are per channel.
    pub(super) fn check_weights(&self, weights: Option<(*const u8, usize)>) -> Result<bool> {
        match (self.is(Reduction::Weighted), weights) {
            (false, None) => Ok(false),
            (false, Some(_)) => Err(mismatch!("weights is an option of weighted, not of {}", self.name())),
            (true, None) => Err(mismatch!("weighted pooling needs weights")),
            (true, Some((_, len))) => {
                let shapes = self.weight_shapes();
                let fits = |shape: &Vec<usize>| {
                    shape.iter().try_fold(1usize, |cells, &len| cells.checked_mul(len)) == Some(len)
                };
                let which = shapes.iter().position(fits);
                which
                    .map(|which| which == 1)
                    .ok_or_else(|| invalid!("there are {len} weights, which fill none of the shapes {shapes:?}"))
            }
        }
    }

    /// A bit for each axis along which a mask of this shape is not broadcast.
    pub(super) fn check_mask(&self, shape: &[usize]) -> Result<u32> {
        let own = self.input.shape();
        if self.formula.is_none() || matches!(self.geometry.placement, Placement::Pyramid(_)) {
            return Err(mismatch!("unpooling and spatial pyramids take no mask"));
        }
        require!(
            shape.len() == own.len() && shape.iter().zip(own).all(|(&len, &own)| len == own || len == 1),
            "mask has shape {shape:?}, but must have the input's, {own:?}, or 1 in place of any length"
        );
        Ok(shape.iter().enumerate().map(|(axis, &len)| u32::from(len != 1) << axis).sum())
    }

    /// The seed of a forward pass, and where its fractional windows start.
    pub(super) fn randomness(&self, extras: &Extras<'_>) -> Result<(u64, Vec<usize>)> {
        let seed = || extras.seed.unwrap_or_else(random::fresh_seed);
        let Placement::Fractional(axes) = &self.geometry.placement else {
            return match extras {
                Extras { samples: Some(_), .. } => Err(mismatch!("samples are for fractional windows")),
                _ if self.formula.is_some_and(|formula| formula.draws()) => Ok((seed(), Vec::new())),
                Extras { seed: Some(_), .. } if !self.is(Reduction::Stochastic) => {
                    Err(mismatch!("seed is an option of stochastic and fractional pooling, not of {}", self.name()))
                }
                _ => Ok((0, Vec::new())),
            };
        };
        let unpooled = (0..self.rank()).filter(|&axis| self.windows_of(axis).is_none());
        let planes: usize = unpooled.map(|axis| self.input.shape()[axis]).product();
        let count = planes * axes.len();
        let mut starts = reserve(planes * axes.iter().map(|axis| axis.count).sum::<usize>())?;
        let axes = axes.iter().cycle().take(if self.output.is_empty() { 0 } else { count });
        match extras.samples {
            Some(_) if extras.seed.is_some() => return Err(mismatch!("give samples or a seed, not both")),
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
                    axis.starts_f32(f32::fraction(random::bits(seed, position)), &mut starts)
                });
            }
        }
        Ok((0, starts))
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
