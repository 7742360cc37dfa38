//! The checks of a run's weights: their kinds, their shapes and their values.

use super::operands::{RawArgs, RawArray, without_missing_axes};
use super::plan::RawPlan;
use crate::array::{DType, Layout, Result, invalid, mismatch, require};
use crate::cpu::magnitudes::{Magnitudes, first_refused};
use crate::geometry::product;
use crate::lower::{CellWeights, Request, TapWeights};
use crate::op::{ByOperand, Goal, Operand, Precision, Reduction};

/// Where a product of weights may lie further than this factor from 1, an `f32` leaves too little range for the cells.
const SINGLE_RANGE: f64 = (1u64 << 40) as f64;
/// Above this, sums of weights could overflow an `f64`.
const LARGEST_WEIGHT: f64 = 1e200;

impl RawPlan {
    /// Refuses a kind of [weights](Operand::WEIGHTS) that does not go with the operator.
    pub fn check_takes(&self, weights: Operand) -> Result<()> {
        let (problem, name) = (&self.problem, weights.name());
        problem.kind.options().ok_or_else(|| mismatch!("unpooling takes no {name}"))?.check_weights(weights)?;
        if weights == Operand::CellWeights {
            let is_whole = problem.kind.is(Reduction::Sum) && !problem.output_type.is_float();
            return if is_whole {
                Err(mismatch!("a sum with {name} needs a float dtype, not {}", problem.output_type))
            } else {
                Ok(())
            };
        }
        if problem.geometry.footprint.is_some() {
            return Err(mismatch!("{name} take no footprint: give the taps outside it a weight of 0"));
        }
        require!(problem.slides, "{name} need sliding windows: give kernel_size, not output_size");
        Ok(())
    }

    /// The type of weights, unless they say that they have another.
    pub(super) fn weights_type(&self) -> DType {
        let Self { problem, .. } = self;
        let is_own = problem.input_type.is_float() && !problem.kind.options().is_some_and(|options| options.as_scipy);
        if is_own { problem.input_type } else { DType::F64 }
    }

    /// The taps of the kernel along each pooled axis.
    pub fn kernel_shape(&self) -> Vec<usize> {
        self.problem.kernel_shape()
    }

    /// The shapes that weights may have: shared, and for each channel.
    fn weight_shapes(&self) -> Result<Vec<Vec<usize>>> {
        self.check_takes(Operand::Weights)?;
        let problem = &self.problem;
        let kernel = self.problem.kernel_shape();
        let per_channel = problem.channel_axis().map(|axis| [&[problem.input.shape()[axis]], &kernel[..]].concat());
        Ok([kernel].into_iter().chain(per_channel).collect())
    }

    /// The shape of so many weights.
    pub(crate) fn weights_shape(&self, len: usize) -> Result<Vec<usize>> {
        let shapes = self.weight_shapes()?;
        let fitting = shapes.iter().find(|shape| product(shape.iter().copied()) == len);
        fitting.cloned().ok_or_else(|| invalid!("there are {len} weights, which fill none of the shapes {shapes:?}"))
    }

    /// Whether weights of this shape are per channel. It refuses a wrong one.
    pub fn weights_are_per_channel(&self, shape: &[usize]) -> Result<bool> {
        let shapes = self.weight_shapes()?;
        let or = || shapes.get(1).map_or(String::new(), |shape| format!(", or {shape:?} with one for each channel"));
        let which = shapes.iter().position(|allowed| allowed == shape);
        let which = which.ok_or_else(|| {
            invalid!("weights has shape {shape:?}, but must have the kernel's, {:?}{}", shapes[0], or())
        })?;
        Ok(which == 1 && shape[0] != 1)
    }

    /// The forms of a run's weights. It refuses those that do not go with the plan, and follows no pointer.
    pub(super) fn weights_of(&self, args: &RawArgs<'_>) -> Result<(Option<TapWeights>, Option<CellWeights>)> {
        let RawArgs { goal, arrays, .. } = args;
        if let Goal::WeightsGradient(weights) = *goal
            && arrays[weights].is_none()
        {
            return Err(mismatch!("the gradient of {} needs those of the forward pass", weights.name()));
        }
        let dtype = |weights: RawArray<'_>| weights.dtype.unwrap_or_else(|| self.weights_type());
        let of_taps = match (arrays[Operand::Weights], arrays[Operand::AxisWeights]) {
            (Some(_), Some(_)) => return Err(mismatch!("give weights or axis_weights, not both")),
            (Some(own), None) => {
                Some(TapWeights::Dense { per_channel: self.weights_are_per_channel(own.shape)?, dtype: dtype(own) })
            }
            (None, Some(own)) => Some(self.expects(Operand::AxisWeights, own.shape).map(|_| TapWeights::Separable)?),
            (None, None) if self.problem.kind.is(Reduction::Weighted) => {
                return Err(mismatch!("weighted pooling needs weights or axis_weights"));
            }
            (None, None) => None,
        };
        let of_cells = arrays[Operand::CellWeights].map(|own| {
            Ok(CellWeights { axes: self.unbroadcast_axes(Operand::CellWeights, own.shape)?, dtype: dtype(own) })
        });
        Ok((of_taps, of_cells.transpose()?))
    }

    /// Refuses weights whose values are out of range, and returns the precision that the others need.
    ///
    /// # Safety
    /// The weights are valid for the types and the layouts of this request.
    pub unsafe fn check_weights(&self, request: Request, arrays: &ByOperand<RawArray<'_>>) -> Result<Precision> {
        let problem = &self.problem;
        let signed = problem.kind.is(Reduction::Weighted);
        let mut all = Magnitudes { least: 1.0, most: 1.0 };
        let mut check = |name: &dyn Fn() -> String, start: *const u8, dtype, layout: &Layout, origin: &[usize]| {
            // SAFETY: the caller vouches for the weights, and each call has some of them.
            let own = unsafe { self.magnitudes(name, start, dtype, layout, signed, origin)? };
            all = Magnitudes { least: all.least * own.least.min(1.0), most: all.most * own.most.max(1.0) };
            Ok(())
        };
        match (request.tap_weights, arrays[Operand::Weights].or(arrays[Operand::AxisWeights])) {
            // A dense kernel may be in training, where a NaN should show in the results as any other does.
            (Some(TapWeights::Dense { dtype, .. }), Some(own)) if !signed => {
                check(&|| "weights".into(), own.start, dtype, &Layout::row_major(own.shape), &[])?
            }
            (Some(TapWeights::Separable), Some(own)) => {
                let mut start = own.start.cast::<f64>();
                for ((axis, _), taps) in problem.geometry.pooled.iter().zip(problem.kernel_shape()) {
                    let name = || format!("axis_weights for axis {axis}");
                    check(&name, start.cast(), DType::F64, &Layout::row_major(&[taps]), &[])?;
                    start = start.wrapping_add(taps);
                }
            }
            _ => {}
        }
        if let Some((CellWeights { axes, dtype }, own)) = request.cell_weights.zip(arrays[Operand::CellWeights]) {
            let layout = without_missing_axes(problem.mask_layout(axes), own.shape);
            let origin: Vec<usize> = problem.part.iter().flatten().map(|axis| axis.cells().start).collect();
            check(&|| "cell_weights".into(), own.start, dtype, &layout, &origin)?;
        }
        require!(
            all.most <= LARGEST_WEIGHT,
            "a cell may weigh {:e}, but must not weigh over {LARGEST_WEIGHT:e}",
            all.most
        );
        // The gradient of most weights is a difference of two sums.
        let cancels = matches!(request.goal, Goal::WeightsGradient(_)) && !signed;
        Ok(Precision {
            double: cancels || all.least < SINGLE_RANGE.recip() || all.most > SINGLE_RANGE,
            unbounded: false,
        })
    }

    /// Those of some dense weights, which must be finite, and not negative unless they are `signed`. If they are those of part
    /// of an array, an error counts their entries from its `origin`.
    ///
    /// # Safety
    /// They are valid for the type and the layout.
    pub(super) unsafe fn magnitudes(
        &self,
        name: &dyn Fn() -> String,
        start: *const u8,
        dtype: DType,
        layout: &Layout,
        signed: bool,
        origin: &[usize],
    ) -> Result<Magnitudes> {
        // SAFETY: a dense layout has this many cells from its start.
        let (cell, weight) = match unsafe { Magnitudes::of(self.machine.isa, start, dtype, layout.len(), signed) } {
            Some(magnitudes) => return Ok(magnitudes),
            // SAFETY: as above.
            None => unsafe { first_refused(start, dtype, layout.len(), signed) },
        };
        let first = std::iter::repeat_n(&0, layout.shape().len()).chain(origin).skip(origin.len());
        let index = |((&len, &stride), first): ((&usize, &isize), _)| {
            if len > 1 { cell / stride as usize % len + first } else { 0 }
        };
        let entry: Vec<usize> = layout.shape().iter().zip(layout.strides()).zip(first).map(index).collect();
        let rule = if signed { "finite" } else { "finite and not negative" };
        Err(invalid!("{} has {weight} at {entry:?}, but must be {rule}", name()))
    }
}
