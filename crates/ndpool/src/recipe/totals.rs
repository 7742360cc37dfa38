//! Sums and means, and their gradients.
//!
//! The sum of huge cells can overflow where their mean does not. The processor's flag tells if one did, and a second
//! attempt then sums shrunken cells, and replaces the results that are not finite.

use super::{Cook, Goal, Recipe, in_floats};
use crate::element::DType;
use crate::geometry::{Axis, Placement};
use crate::kernel::convert::*;
use crate::kernel::fold::Mean;
use crate::kernel::halves::{self, HalfMean};
use crate::kernel::map::Map;
use crate::kernel::monoid::{Reducer, Sum};
use crate::kernel::real::{Accumulator, Real};
use crate::kernel::sieve::ExactCount;
use crate::kernel::stencil::Stencils;
use crate::kernel::{with_float, with_whole};
use crate::plan::builder::Fused;
use crate::plan::field::Field;
use crate::plan::flow::{Sink, Source, Stage, View};
use crate::plan::groups::float_bits;
use crate::plan::route::product;
use crate::plan::step::{Array, Constant};
use crate::plan::taps::{Operand, Taps};
use crate::reduction::Reduction;
use half::{bf16, f16};

enum Divisor {
    Same(i128),
    Each(Field),
    /// It depends on which cells are real.
    Counted,
}

impl Cook<'_> {
    pub(super) fn totals(&mut self) {
        if self.job.attempt > 0 {
            return self.reduce(|cook, axes| in_floats!(cook.is_wide(), cook.shrunken_mean(axes)));
        }
        self.program.watches_overflow = self.formula.is_mean_of_huge_type(self.problem.input_type);
        if !(self.problem.input_type.is_float() && in_floats!(self.is_wide(), self.fused_mean())) {
            self.reduce(Self::total);
        }
    }

    fn fused_mean<R: Real>(&mut self) -> bool {
        if self.counted_mean::<R>() {
            return true;
        }
        let axes = self.axes();
        if self.half_mean(&axes, &self.input(), &self.sink(Array::Output)) {
            return true;
        }
        let constant = match self.divisor(&axes) {
            Some(Divisor::Same(divisor)) => Constant::Bits(float_bits(divisor as f64, size_of::<R>())),
            Some(Divisor::Each(_)) if self.formula.count_include_pad != Some(true) => Constant::Cells,
            _ => return false,
        };
        let sink = self.sink(Array::Output).after(self.narrow::<R>(self.problem.output_type));
        self.fuse(&Fused::new::<Mean<R>, Sum<R>>(self.isa, constant), &axes, &self.real_input::<R>(), &sink)
    }

    /// Pools small windows of many channels from half floats straight to half floats. Returns whether it did.
    fn half_mean(&mut self, axes: &[Axis], source: &Source, sink: &Sink) -> bool {
        /// Of each cell. Beyond that it is faster to convert it once, and share work between windows.
        const MOST_READS: f32 = 6.0;
        let stencils = match (self.problem.input_type, self.problem.output_type) {
            (DType::F16, DType::F16) => Stencils::across::<HalfMean<f16>>(self.isa),
            (DType::BF16, DType::BF16) => Stencils::across::<HalfMean<bf16>>(self.isa),
            _ => return false,
        };
        let counts_taps = self.job.goal == Goal::Result && self.formula.count_include_pad != Some(true);
        let constant = match self.divisor(&self.axes()) {
            None => 1,
            Some(Divisor::Same(divisor)) if i64::try_from(divisor).is_ok() => divisor as i64,
            Some(Divisor::Each(_)) if counts_taps => 0,
            _ => return false,
        };
        let taps = product(axes.iter().map(Axis::max_cells));
        let reads =
            axes.iter().map(|axis| axis.count as f32 * axis.max_cells() as f32 / axis.len.max(axis.count) as f32);
        let channels = axes.last().filter(|axis| axis.is_identity()).map_or(1, |axis| axis.len);
        // Other windows each take a call, which many channels must share, and every tile looks through their list.
        let regular = axes.iter().all(|axis| axis.stencil_taps().is_some());
        let listed = channels >= 512 && axes.iter().all(|axis| axis.stencil_taps().is_some() || axis.count <= 256);
        let suits = matches!(self.problem.geometry.placement, Placement::Direct)
            && taps <= halves::MAX_TAPS
            && reads.product::<f32>() <= MOST_READS
            && (listed || regular && channels >= stencils.across.lanes());
        if suits {
            let dims = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).map(|dim| (dim, 0)).collect();
            let taps = Taps { stencils: Stencils { size: size_of::<f16>(), ..stencils }, dims, constant };
            self.program.taps(axes, source, &[taps], Operand::None, sink, None);
        }
        suits
    }

    /// The sum or mean of windows that are `axes`.
    fn total(&self, axes: &[Axis]) -> Recipe {
        let (input, output, isa) = (self.problem.input_type, self.problem.output_type, self.isa);
        if input.is_float() {
            return in_floats!(self.is_wide(), self.real_total(axes));
        }
        // The levels of a pyramid share one accumulator.
        let direct = matches!(self.problem.geometry.placement, Placement::Direct);
        let cells: f64 = self
            .dims
            .iter()
            .map(|dim| if direct || dim.pooled.is_none() { dim.axis.max_cells() } else { dim.axis.len } as f64)
            .product();
        // Below these bounds a float holds every integer sum, and a quotient never rounds across a half.
        let bound = cells * (1u128 << (8 * input.size())) as f64;
        if bound < (1i64 << 51) as f64 || output.is_float() {
            return in_floats!(bound >= f64::from(1 << 22) || output == DType::F64, self.real_total(axes));
        }
        macro_rules! of_input {
            ($function:ident) => {
                with_whole!(input, T => Map::new::<$function<T>>(isa))
            };
        }
        let Some(divisor) = self.divisor(axes) else {
            return Recipe::plain(Reducer::new::<Sum<i64>>(isa))
                .before((input.size() < 8).then(|| of_input!(WidenWrapping)));
        };
        Recipe::plain(Reducer::new::<Sum<i128>>(isa)).before([of_input!(WidenExactly)]).after([match divisor {
            Divisor::Same(divisor) => of_input!(DivideExactly).integer(divisor).into(),
            Divisor::Each(field) => of_input!(DivideEachExactly).with(field),
            Divisor::Counted => {
                of_input!(DivideEachExactly).with(self.counted_divisors::<f64>().then([Map::new::<ExactCount>(isa)]))
            }
        }])
    }

    fn real_total<R: Real>(&self, axes: &[Axis]) -> Recipe {
        let reducer = match (self.problem.input_type, R::DTYPE) {
            (DType::F16, DType::F32) => Reducer::widening::<Sum<f32>, f16>(self.isa),
            (DType::BF16, DType::F32) => Reducer::widening::<Sum<f32>, bf16>(self.isa),
            _ => Reducer::new::<Sum<R>>(self.isa),
        };
        let sum = Recipe::plain(reducer).before(self.widen::<R>(self.problem.input_type));
        sum.after(self.division::<R>(axes)).after(self.narrow::<R>(self.problem.output_type))
    }

    fn shrunken_mean<R: Real>(&self, axes: &[Axis]) -> Recipe {
        let (input, output, isa) = (self.problem.input_type, self.problem.output_type, self.isa);
        let sum = Recipe::plain(Reducer::new::<Sum<R>>(isa)).before(self.widen::<R>(input));
        let mean = sum.before([Map::new::<Scale<R>>(isa).real(SHRINK)]).after(self.division::<R>(axes));
        let merge = Some(with_float!(output, T => Map::new::<Mend<T>>(isa)));
        Recipe { merge, ..mean.after([Map::new::<Unshrink<R>>(isa)]).after(self.narrow::<R>(output)) }
    }

    /// Each cell sums the gradients of the windows that hold it, which is pooling again.
    pub(super) fn total_gradient<R: Real>(&mut self) {
        let upstream = Source::new(View::dense(Array::Upstream, &self.output_shape()), self.problem.output_type.size());
        let plain = self.census.is_none() && !self.job.accumulate;
        if plain
            && self.half_mean(
                &self.adjoint_axes(),
                &upstream,
                &Sink::new(View::dense(Array::Output, &self.input_shape())),
            )
        {
            return;
        }
        if let (Some(Divisor::Same(divisor)), None) = (self.divisor(&self.axes()), &self.census) {
            let fused =
                Fused::new::<Mean<R>, Sum<R>>(self.isa, Constant::Bits(float_bits(divisor as f64, size_of::<R>())));
            if self.fuse(&fused, &self.adjoint_axes(), &self.upstream::<R>(), &self.input_gradient::<R>()) {
                return;
            }
        }
        let source = match &self.problem.geometry.placement {
            Placement::Pyramid(pyramid) => self.atoms_gradient::<R>(pyramid),
            _ => self.upstream::<R>().then(self.division::<R>(&self.axes())).then(self.unless_empty(size_of::<R>(), 0)),
        };
        self.program.reduce(
            &self.adjoint_axes(),
            &source,
            &Reducer::new::<Sum<R>>(self.isa),
            &[self.input_gradient::<R>()],
        );
    }

    /// Divides by each window's divisor, if the reduction has one.
    pub(super) fn division<A: Accumulator>(&self, axes: &[Axis]) -> Option<Stage> {
        Some(match self.divisor(axes)? {
            Divisor::Same(divisor) if divisor.unsigned_abs().is_power_of_two() => {
                Map::new::<Scale<A>>(self.isa).real(1.0 / divisor as f64).into()
            }
            Divisor::Same(divisor) => Map::new::<Divide<A>>(self.isa).real(divisor as f64).into(),
            Divisor::Each(field) => Map::broadcasting::<DivideEach<A>>(self.isa).with(field),
            Divisor::Counted => Map::broadcasting::<DivideEach<A>>(self.isa).with(self.counted_divisors::<A::Real>()),
        })
    }

    fn divisor(&self, axes: &[Axis]) -> Option<Divisor> {
        if !matches!(self.formula.reduction, Reduction::Mean | Reduction::Gem) {
            return None;
        }
        if let Some(divisor) = self.formula.divisor_override {
            return Some(Divisor::Same(divisor.into()));
        }
        if self.has_holes() {
            return Some(Divisor::Counted);
        }
        let count_include_pad = self.formula.count_include_pad == Some(true);
        let same = axes.iter().try_fold(1i128, |product, axis| {
            // If the windows at both ends have all their taps, so do those between.
            let kernel = axis.sliding()?.kernel;
            let whole = |window| axis.divisor(window, count_include_pad) == kernel;
            (whole(0) && whole(axis.count - 1)).then(|| product.saturating_mul(kernel as i128))
        });
        Some(same.map_or_else(|| Divisor::Each(Field::Divisors(axes.to_vec(), count_include_pad)), Divisor::Same))
    }
}
