//! Cells that are not real, by a mask or for being NaN, and windows that have too few real cells.
//!
//! Such a cell is replaced, as it is read, by one that changes nothing. A first sweep, the *census*, counts the real
//! cells of each window.

use super::Cook;
use crate::element::DType;
use crate::geometry::Axis;
use crate::kernel::convert::Plus;
use crate::kernel::map::Map;
use crate::kernel::monoid::{Reducer, Sum};
use crate::kernel::real::Real;
use crate::kernel::sieve::*;
use crate::kernel::{with_bits, with_float, with_type};
use crate::plan::builder::counts;
use crate::plan::field::Field;
use crate::plan::flow::{Sink, Source, Stage, View};
use crate::plan::step::Array;
use crate::reduction::{Formula, Reduction};
use crate::scalar::Scalar;

/// The number of real cells in each window, in a type of [`Count`].
#[derive(Clone)]
pub(super) struct Census(Source, DType);

macro_rules! with_count {
    ($dtype:expr, $type:ident => $body:expr) => { with_type!($dtype, $type => $body; U8 u8, F32 f32, F64 f64) };
}

impl Cook<'_> {
    fn skips_nan(&self) -> bool {
        self.formula.skip_nan && self.problem.input_type.is_float()
    }

    /// Whether some cells may not be real.
    pub(super) fn has_holes(&self) -> bool {
        self.job.mask.is_some() || self.skips_nan()
    }

    pub(super) fn take_census(&mut self) {
        let cells: f64 = self.dims.iter().map(|dim| dim.axis.max_cells() as f64).product();
        if self.has_holes() {
            self.census = Some(match cells.max(self.formula.min_count() as f64) as u64 {
                ..=0xFF => self.count::<u8>(),
                0x100..=0x100_0000 => self.count::<f32>(),
                _ => self.count::<f64>(),
            });
        } else if self.formula.min_count() > 1 {
            self.census = Some(Census(Field::Divisors(self.axes(), false).into(), DType::F64));
        }
    }

    fn count<C: Count>(&mut self) -> Census {
        let (isa, mut axes) = (self.isa, self.axes());
        let ones = if self.skips_nan() {
            let numbers = with_float!(self.problem.input_type, T => Map::new::<IsNumber<T, C>>(isa));
            self.raw_input().then([numbers]).then(self.masking(size_of::<C>(), 0))
        } else {
            // Planes that share a mask share its counts.
            let shared = axes.iter_mut().zip(&self.dims).filter(|(axis, dim)| dim.mask == 0 && axis.is_identity());
            shared.for_each(|(axis, _)| *axis = Axis::identity(1));
            self.mask().then([Map::new::<IsKept<C>>(isa)])
        };
        let (mut view, _) = self.program.temporary(&counts(&axes), size_of::<C>());
        self.program.reduce(&axes, &ones, &Reducer::new::<Sum<C>>(isa), &[Sink::new(view.clone())]);
        view.strides.iter_mut().zip(&axes).filter(|(_, axis)| axis.count == 1).for_each(|(stride, _)| *stride = 0);
        Census(Source::new(view, size_of::<C>()), C::DTYPE)
    }

    fn mask(&self) -> Source {
        Source::new(View { array: Array::Mask, offset: 0, strides: self.dims.iter().map(|dim| dim.mask).collect() }, 1)
    }

    fn keep(&self, size: usize, bits: i128, kept: Source) -> Stage {
        with_bits!(size, T => Map::broadcasting::<Keep<T>>(self.isa)).integer(bits).with(kept)
    }

    fn masking(&self, size: usize, bits: i128) -> Option<Stage> {
        self.job.mask.map(|_| self.keep(size, bits, self.mask()))
    }

    /// Gives these bits to whatever belongs to a cell that is not real.
    pub(super) fn sieve(&self, size: usize, bits: i128) -> Vec<Stage> {
        let numbers = self.skips_nan().then(|| {
            let test = with_float!(self.problem.input_type, T => Map::new::<IsNumber<T, u8>>(self.isa));
            self.keep(size, bits, self.raw_input().then([test]))
        });
        numbers.into_iter().chain(self.masking(size, bits)).collect()
    }

    /// The input, with the nearest value to `filler` for each cell that is not real.
    pub(super) fn filled_input(&self, filler: f64) -> Source {
        let dtype = self.problem.input_type;
        let skip = self.skips_nan().then(|| with_float!(dtype, T => Map::new::<SkipNan<T>>(self.isa)).real(filler));
        self.raw_input().then(skip).then(self.masking(dtype.size(), Scalar::Real(filler).bits(dtype)))
    }

    /// Gives these bits to whatever belongs to a window with too few real cells.
    pub(super) fn unless_empty(&self, size: usize, bits: i128) -> Option<Stage> {
        let Census(counts, dtype) = self.census.clone()?;
        let keep = with_count!(dtype, C => with_bits!(size, T => Map::new::<KeepEnough<T, C>>(self.isa)));
        Some(keep.integer(bits).real(self.formula.min_count() as f64).with(counts))
    }

    /// Pools the commonest mean with holes, for which one map does all that follows the sum. Returns whether it did.
    pub(super) fn counted_mean<R: Real>(&mut self) -> bool {
        let Formula { reduction, divisor_override, count_include_pad, .. } = self.formula;
        let plain = reduction == Reduction::Mean && divisor_override.is_none() && count_include_pad != Some(true);
        let Some(Census(counts, dtype)) = self.census.clone().filter(|_| plain && self.problem.output_type == R::DTYPE)
        else {
            return false;
        };
        let mean = with_count!(dtype, C => Map::new::<MeanOfEnough<R, C>>(self.isa));
        let mean = mean.integer(self.formula.empty(R::DTYPE).bits(R::DTYPE)).real(self.formula.min_count() as f64);
        let sink = Sink::new(View::dense(Array::Output, &self.output_shape())).after([mean.with(counts)]);
        self.program.reduce(&self.axes(), &self.real_input::<R>(), &Reducer::new::<Sum<R>>(self.isa), &[sink]);
        true
    }

    /// The divisor of each window's mean, where there may be holes.
    pub(super) fn counted_divisors<R: Real>(&self) -> Source {
        let Census(counts, dtype) = self.census.clone().expect("the census has been taken");
        let padding = (self.formula.count_include_pad == Some(true)).then(|| {
            let cells = |padded| Field::Divisors(self.axes(), padded);
            [Map::new::<Minus<R>>(self.isa).with(cells(false)), Map::new::<Plus<R>>(self.isa).with(cells(true))]
        });
        counts.then(self.widen::<R>(dtype)).then(padding.into_iter().flatten())
    }
}
