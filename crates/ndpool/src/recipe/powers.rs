//! The reductions that are sums of powers: `lp`, `gem`, and `stochastic` in evaluation.
//!
//! Powers overflow and underflow long before their roots do. So a run checks its sums, and if any is near an end of
//! the range it starts again with a wider accumulator: `f32`, then `f64`, then one without bounds. A backward pass
//! computes the sums afresh, and so needs nothing saved but the input.

use super::{Cook, Goal, in_floats};
use crate::element::{DType, Element};
use crate::geometry::Axis;
use crate::kernel::fold::Norm;
use crate::kernel::map::{Cellwise, Map};
use crate::kernel::monoid::{Reducer, Sum};
use crate::kernel::powers::*;
use crate::kernel::real::{Accumulator, Real};
use crate::kernel::unbounded::Unbounded;
use crate::plan::builder::Fused;
use crate::plan::flow::{Sink, Source, Stage, View};
use crate::plan::step::{Array, Constant};
use crate::reduction::Reduction;

/// The map `$function` at the formula's exponent, with a fast form for each of the whole numbers listed.
macro_rules! at_p {
    ($cook:ident, [$($whole:literal),*], $exponent:ident => $function:ty) => {
        match $cook.formula.p() {
            $(p if p == f64::from($whole) => { type $exponent = Whole<$whole>; $cook.map::<$function>() })*
            _ => { type $exponent = Any; $cook.map::<$function>() }
        }
    };
}

impl Cook<'_> {
    pub(super) fn powers(&mut self) {
        let euclidean = self.formula.reduction == Reduction::Lp && self.formula.p() == 2.0;
        if euclidean && self.job.attempt == 0 && self.census.is_none() && in_floats!(self.is_wide(), self.fused_norm())
        {
            return;
        }
        match self.job.attempt + u8::from(self.is_wide()) {
            0 => self.powers_in::<f32>(),
            1 => self.powers_in::<f64>(),
            _ => self.powers_in::<Unbounded>(),
        }
    }

    fn fused_norm<R: Real>(&mut self) -> bool {
        let fused = Fused::new::<Norm<R>, Sum<R>>(self.isa, Constant::Bits(0));
        let (axes, input) = (self.axes(), self.real_input::<R>());
        if self.job.goal == Goal::Result {
            return self.fuse(&fused, &axes, &input, &self.result::<R>());
        }
        let (view, slopes) = self.program.temporary(&self.output_shape(), size_of::<R>());
        let sink = Sink::new(view).after([self.map::<ShareOf<R>>().with(self.upstream::<R>())]);
        let fits = self.fuse(&fused, &axes, &input, &sink);
        if fits {
            self.spread::<R>(&slopes, self.map::<Chain<R, Whole<2>>>(), self.input_gradient::<R>());
        } else {
            self.program.temporaries.pop();
        }
        fits
    }

    fn powers_in<A: Accumulator>(&mut self) {
        match self.job.goal {
            _ if self.formula.reduction == Reduction::Stochastic => self.expectation::<A>(),
            Goal::Result => {
                let root = at_p!(self, [1, 2], P => Checked<Root<A, P>>);
                self.mean_of::<A>(self.raise::<A>(), self.result::<A>().after([root]));
            }
            Goal::PGradient => self.p_gradient::<A>(),
            _ => self.norm_gradient::<A>(),
        }
    }

    fn map<F: Cellwise>(&self) -> Map {
        Map::new::<F>(self.isa).real(self.formula.p()).floor(self.formula.floor())
    }

    fn raise<A: Accumulator>(&self) -> Map {
        at_p!(self, [1, 2, 3], P => Raise<A, P>)
    }

    fn result<A: Accumulator>(&self) -> Sink {
        self.sink(Array::Output).after(self.narrow::<A::Real>(self.problem.output_type))
    }

    /// Pools a function of the input: its mean for `gem`, and else its sum.
    fn mean_of<A: Accumulator>(&mut self, function: Map, sink: Sink) {
        // In the others, a hole is read as 0 and stays that.
        let holes = if self.formula.reduction == Reduction::Gem { self.sieve(size_of::<A>(), 0) } else { Vec::new() };
        let (axes, source) = (self.axes(), self.real_input::<A::Real>().then([function]).then(holes));
        self.program.reduce(
            &axes,
            &source,
            &Reducer::new::<Sum<A>>(self.isa),
            &[sink.after(self.division::<A>(&axes))],
        );
    }

    /// Like [`mean_of`](Self::mean_of), through more stages, into a temporary array.
    fn keep_mean_of<A: Accumulator>(&mut self, function: Map, stages: Vec<Stage>) -> Source {
        let size = stages.last().map_or(size_of::<A>(), |stage| stage.map.to_size);
        let (view, kept) = self.program.temporary(&self.output_shape(), size);
        self.mean_of::<A>(function, Sink::new(view).after(stages));
        kept
    }

    /// Gives each cell the sum of `source` over the windows that hold it, times its own part of the gradient.
    fn spread<A: Accumulator>(&mut self, source: &Source, chain: Map, sink: Sink) {
        let sink = sink.after([chain.with(self.real_input::<A::Real>())]);
        let source = source.clone().then(self.unless_empty(size_of::<A>(), 0));
        self.program.reduce(&self.adjoint_axes(), &source, &Reducer::new::<Sum<A>>(self.isa), &[sink]);
    }

    fn norm_gradient<A: Accumulator>(&mut self) {
        let mut stages = vec![at_p!(self, [1, 2], P => Checked<Slope<A, P>>).into()];
        stages.extend(self.division::<A>(&self.axes()));
        stages.push(self.map::<Times<A>>().with(self.upstream::<A::Real>()));
        let slopes = self.keep_mean_of::<A>(self.raise::<A>(), stages);
        self.spread::<A>(&slopes, at_p!(self, [1, 2, 3], P => Chain<A, P>), self.input_gradient::<A::Real>());
    }

    fn p_gradient<A: Accumulator>(&mut self) {
        let derivatives = self.keep_mean_of::<A>(self.map::<RaiseByP<A>>(), Vec::new());
        let by_p = self.map::<Checked<RootByP<A>>>().with(derivatives);
        let times = self.map::<Times<A::Real>>().with(self.upstream::<A::Real>());
        let terms =
            self.keep_mean_of::<A>(self.raise::<A>(), vec![by_p, times]).then(self.widen::<f64>(A::Real::DTYPE));
        let terms = terms.then(self.unless_empty(size_of::<f64>(), 0));
        let all: Vec<Axis> = self.output_shape().into_iter().map(|len| Axis::blocks(1, len)).collect();
        let sink = self.gradient_sink::<f64>(View::dense(Array::Output, &vec![1; all.len()]), DType::F64);
        self.program.reduce(&all, &terms, &Reducer::new::<Sum<f64>>(self.isa), &[sink]);
    }

    /// With `s` the sum of a window's positive cells and `y` its result, a cell `x` gets `dy * (2 * x - y) / s`.
    fn expectation<A: Accumulator>(&mut self) {
        let sums = self.keep_mean_of::<A>(self.map::<Raise<A, Whole<1>>>(), Vec::new());
        let (square, ratio) =
            (self.map::<Raise<A, Whole<2>>>(), self.map::<Checked<Expectation<A>>>().with(sums.clone()));
        if self.job.goal == Goal::Result {
            return self.mean_of::<A>(square, self.result::<A>().after([ratio]));
        }
        let results = self.keep_mean_of::<A>(square, vec![ratio]);
        let shares = self.upstream::<A::Real>().then([self.map::<Share<A>>().with(sums)]);
        let (view, second_term) = self.program.temporary(&self.input_shape(), size_of::<A::Real>());
        self.spread::<A>(
            &shares.clone().then([self.map::<Times<A>>().with(results)]),
            self.map::<Chain<A, Whole<1>>>(),
            Sink::new(view),
        );
        let difference = self.input_gradient::<A::Real>().after([self.map::<TwiceLess<A::Real>>().with(second_term)]);
        self.spread::<A>(&shares, self.map::<Chain<A, Whole<2>>>(), difference);
    }
}
