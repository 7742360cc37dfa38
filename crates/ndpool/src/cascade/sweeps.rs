//! A step of a cascade as a program, for any reduction, type, factor and layout.

use super::number::{Number, Tally};
use super::stage::{Input, Step};
use crate::element::DType;
use crate::geometry::Axis;
use crate::kernel::convert::*;
use crate::kernel::map::{Cellwise, Constants, Map};
use crate::kernel::monoid::{Max, Min, Reducer, Sum};
use crate::kernel::real::Real;
use crate::kernel::sieve::{ExactCount, IsNumber, Keep, KeepEnough, SkipNan};
use crate::kernel::{with_bits, with_float, with_type, with_whole};
use crate::plan::builder::Program;
use crate::plan::field::Field;
use crate::plan::flow::{Sink, Source, Stage, View};
use crate::plan::step::Array;
use crate::reduction::{Formula, Reduction};
use crate::scalar::Scalar;
use crate::simd::{Isa, Lane};
use crate::tile::Arrays;

// A step has other operands than a plan, and borrows the places of those.
const EARLIER_COUNTS: Array = Array::Weights;
const COUNTS: Array = Array::Upstream;
const SUMS: Array = Array::Picks;

pub(super) fn arrays(input: Tally, mask: *const u8, sums: Tally, output: *mut u8) -> Arrays {
    Arrays { input: input.values, weights: input.counts, mask, picks: sums.values, upstream: sums.counts, output }
}

pub(super) struct Sweeps {
    pub formula: Formula,
    /// Whether each window's real cells are counted.
    pub counted: bool,
    pub sums: Number,
    pub output: DType,
    pub isa: Isa,
    pub overflow: Overflow,
}

/// What is done about a sum that overflows where its mean would not.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Overflow {
    Impossible,
    Watch,
    /// Sums shrunken cells, and replaces the results that are not finite.
    Mend,
}

enum Divisor {
    Same(i128),
    Each(Field),
    Counted,
}

/// An exact sum as a result, which wraps.
struct Wrap;

impl Cellwise for Wrap {
    type From = i128;
    type With = ();
    type To = i64;

    #[inline(always)]
    fn apply(sum: i128, (): (), _: &Constants) -> i64 {
        sum as i64
    }
}

fn view(array: Array, strides: &[isize]) -> View {
    View { array, offset: 0, strides: strides.into() }
}

impl Sweeps {
    /// Counts, adds, and turns the sums into results.
    pub fn program(&self, step: &Step) -> Program {
        let mut program = Program::new(self.isa);
        program.watches_overflow = self.overflow == Overflow::Watch;
        match (self.counted, self.sums.counts()) {
            (false, _) => {}
            (true, DType::F32) => self.count::<f32>(step, &mut program),
            (true, _) => self.count::<f64>(step, &mut program),
        }
        let (terms, reducer, finish) = match self.sums {
            Number::Of(DType::F32) => {
                (self.reals::<f32>(&step.input), self.reducer::<f32>(), self.rounding::<f32>(step))
            }
            Number::Of(_) => (self.reals::<f64>(&step.input), self.reducer::<f64>(), self.rounding::<f64>(step)),
            Number::Wide => (self.integers(&step.input), self.reducer::<i128>(), vec![self.exact_rounding(step)]),
        };
        let sums = view(SUMS, &step.sums);
        program.reduce(&step.windows, &terms, &reducer, &[Sink::new(sums.clone())]);
        let each: Vec<Axis> = step.windows.iter().map(|axis| Axis::identity(axis.count)).collect();
        let results = Sink::new(view(Array::Output, &step.results)).after(self.unless_empty(step)).after(finish);
        let mend = self.mends().then(|| with_float!(self.output, T => Map::new::<Mend<T>>(self.isa)));
        let results = mend.into_iter().fold(results, Sink::merging);
        program.reduce(&each, &Source::new(sums, self.sums.size()), &reducer, &[results]);
        program
    }

    fn mends(&self) -> bool {
        self.overflow == Overflow::Mend
    }

    fn reducer<L: Lane>(&self) -> Reducer {
        use Reduction::{Gem, Lp, Median, Mode, Stochastic, Weighted};
        match self.formula.reduction {
            Reduction::Max => Reducer::new::<Max<L>>(self.isa),
            Reduction::Min => Reducer::new::<Min<L>>(self.isa),
            Reduction::Sum | Reduction::Mean => Reducer::new::<Sum<L>>(self.isa),
            Lp | Gem | Weighted | Stochastic | Median | Mode => unreachable!("each level of these reads the source"),
        }
    }

    /// The type of the input, if its NaNs are left out.
    fn skipping(&self, input: &Input) -> Option<DType> {
        match input.number {
            Number::Of(dtype) if input.is_source && self.formula.skip_nan && dtype.is_float() => Some(dtype),
            _ => None,
        }
    }

    fn masking(&self, input: &Input, size: usize, bits: i128) -> Option<Stage> {
        let mask = Source::new(view(Array::Mask, input.mask.as_ref()?), 1);
        Some(with_bits!(size, T => Map::new::<Keep<T>>(self.isa)).integer(bits).with(mask))
    }

    fn widen<R: Real>(&self, from: DType) -> Option<Map> {
        (from != R::DTYPE).then(|| with_type!(from, T => Map::new::<Widen<T, R>>(self.isa)))
    }

    fn count<R: Real>(&self, step: &Step, program: &mut Program) {
        let input = &step.input;
        let counts = if !input.is_source {
            let earlier = input.number.counts();
            Source::new(view(EARLIER_COUNTS, &input.strides), earlier.size()).then(self.widen::<R>(earlier))
        } else if let Some(dtype) = self.skipping(input) {
            let ones = with_float!(dtype, T => Map::new::<IsNumber<T, R>>(self.isa));
            cells(input).then([ones]).then(self.masking(input, size_of::<R>(), 0))
        } else if let Some(mask) = &input.mask {
            Source::new(view(Array::Mask, mask), 1).then([Map::new::<Widen<Truth, R>>(self.isa)])
        } else {
            Field::Divisors(step.windows.iter().map(|axis| Axis::identity(axis.len)).collect(), false).into()
        };
        program.reduce(
            &step.windows,
            &counts,
            &Reducer::new::<Sum<R>>(self.isa),
            &[Sink::new(view(COUNTS, &step.sums))],
        );
    }

    fn counts(&self, step: &Step) -> Source {
        Source::new(view(COUNTS, &step.sums), self.sums.counts().size())
    }

    fn reals<R: Real>(&self, input: &Input) -> Source {
        let Number::Of(dtype) = input.number else { unreachable!("sums only grow wider") };
        let skip = self.skipping(input).map(|dtype| {
            with_float!(dtype, T => Map::new::<SkipNan<T>>(self.isa)).real(self.formula.reduction.neutral_cell())
        });
        let masking =
            self.masking(input, size_of::<R>(), Scalar::Real(self.formula.reduction.neutral_cell()).bits(R::DTYPE));
        let shrink = (self.mends() && input.is_source).then(|| Map::new::<Scale<R>>(self.isa).real(SHRINK));
        cells(input).then(skip).then(self.widen::<R>(dtype)).then(masking).then(shrink)
    }

    fn integers(&self, input: &Input) -> Source {
        let Number::Of(dtype) = input.number else { return cells(input) };
        let masking =
            self.masking(input, size_of::<i128>(), Scalar::Real(self.formula.reduction.neutral_cell()).bits(dtype));
        cells(input).then([with_whole!(dtype, T => Map::new::<WidenExactly<T>>(self.isa))]).then(masking)
    }

    fn divisor(&self, step: &Step) -> Divisor {
        let same = step.over_source.iter().try_fold(1, |product, axis| {
            axis.len.is_multiple_of(axis.extent()).then_some(product * axis.extent() as i128)
        });
        match self.formula.divisor_override {
            _ if self.formula.reduction != Reduction::Mean => Divisor::Same(1),
            Some(divisor) => Divisor::Same(divisor.into()),
            None if self.counted => Divisor::Counted,
            None => same.map_or_else(|| Divisor::Each(Field::Divisors(step.over_source.clone(), false)), Divisor::Same),
        }
    }

    fn rounding<R: Real>(&self, step: &Step) -> Vec<Stage> {
        let isa = self.isa;
        let divide = match self.divisor(step) {
            Divisor::Same(1) => None,
            Divisor::Same(divisor) => Some(Map::new::<Divide<R>>(isa).real(divisor as f64).into()),
            Divisor::Each(field) => Some(Map::broadcasting::<DivideEach<R>>(isa).with(field)),
            Divisor::Counted => Some(Map::broadcasting::<DivideEach<R>>(isa).with(self.counts(step))),
        };
        let narrow = (self.output != R::DTYPE).then(|| with_type!(self.output, T => Map::new::<Narrow<R, T>>(isa)));
        let unshrink = self.mends().then(|| Map::new::<Unshrink<R>>(isa));
        divide.into_iter().chain(unshrink.into_iter().chain(narrow).map(Stage::from)).collect()
    }

    fn exact_rounding(&self, step: &Step) -> Stage {
        let each = || with_whole!(self.output, T => Map::new::<DivideEachExactly<T>>(self.isa));
        match self.divisor(step) {
            _ if self.formula.reduction == Reduction::Sum => Map::new::<Wrap>(self.isa).into(),
            Divisor::Same(divisor) => {
                with_whole!(self.output, T => Map::new::<DivideExactly<T>>(self.isa)).integer(divisor).into()
            }
            Divisor::Each(field) => each().with(field),
            Divisor::Counted => each().with(self.counts(step).then([Map::new::<ExactCount>(self.isa)])),
        }
    }

    fn unless_empty(&self, step: &Step) -> Option<Stage> {
        let keep = self.counted.then(|| match self.sums.counts() {
            DType::F32 => with_bits!(self.output.size(), T => Map::new::<KeepEnough<T, f32>>(self.isa)),
            _ => with_bits!(self.output.size(), T => Map::new::<KeepEnough<T, f64>>(self.isa)),
        })?;
        let empty = self.formula.empty(self.output).bits(self.output);
        Some(keep.integer(empty).real(self.formula.min_count() as f64).with(self.counts(step)))
    }
}

fn cells(input: &Input) -> Source {
    Source::new(view(Array::Input, &input.strides), input.number.size())
}
