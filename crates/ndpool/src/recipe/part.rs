//! Draws in a part of an array, which are those that the whole array would get.

use super::{Cook, Problem};
use crate::kernel::map::{Cellwise, Constants, Map};
use crate::kernel::picks::{Lottery, Uniform};
use crate::kernel::real::Real;
use crate::kernel::stencil::{Stencil, Stencils};
use crate::plan::builder::Operand;
use crate::plan::dims::row_major;
use crate::plan::field::Field;
use crate::plan::flow::Source;
use crate::plan::step::Array;
use std::marker::PhantomData;

/// [`Uniform`], of positions that count from the integer constant.
struct UniformFrom<R>(PhantomData<R>);

impl<R: Real> Cellwise for UniformFrom<R> {
    type From = i64;
    type With = ();
    type To = R;

    #[inline(always)]
    fn apply(position: i64, (): (), constants: &Constants) -> R {
        Uniform::<R>::apply(position.wrapping_add(constants.integer as i64), (), constants)
    }
}

impl Problem {
    /// What a step along each axis adds to an output's position in the whole result.
    pub(super) fn draw_serials(&self) -> Vec<isize> {
        let len = |axis: usize| self.part.as_ref().map_or(self.output.shape()[axis], |part| part[axis].whole.count);
        row_major(self.rank(), |axis| Some(len(axis)).filter(|&len| len > 1))
    }
}

impl Cook<'_> {
    pub(super) fn draw_part<R: Real>(&mut self) {
        let starts = self.problem.part.iter().flatten().map(|axis| axis.windows.start as i128);
        let first = starts.zip(self.problem.draw_serials()).map(|(start, serial)| start * serial as i128).sum();
        let positions = Source::from(Field::linear(self.dims.iter().map(|dim| dim.serial)));
        let draws = Operand::Windows(positions.then([Map::new::<UniformFrom<R>>(self.isa).integer(first)]));
        let taps = self.taps_by_index(Stencils::across::<Stencil<Lottery<R>>>(self.isa));
        let results = self.sink(Array::Output).after(self.narrow::<R>(self.problem.output_type));
        let (axes, source) = (self.axes(), self.real_input::<R>());
        self.program.taps(&axes, &source, &taps, draws, &results, Some((size_of::<R>(), None)));
    }
}
