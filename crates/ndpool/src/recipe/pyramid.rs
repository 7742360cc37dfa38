//! Spatial pyramids. The input is read once, into atoms, and each level is pooled from those.

use super::{Cook, Recipe};
use crate::geometry::{Axis, Pyramid};
use crate::kernel::convert::Plus;
use crate::kernel::map::Map;
use crate::kernel::monoid::{Reducer, Sum};
use crate::kernel::real::Real;
use crate::plan::builder::counts;
use crate::plan::dims::{dense_strides, row_major};
use crate::plan::flow::{Sink, Source, View};
use crate::plan::step::Array;

struct Level {
    over_cells: Vec<Axis>,
    over_atoms: Vec<Axis>,
    /// Where its bins are in the result, in cells.
    offset: isize,
    strides: Vec<isize>,
}

impl Level {
    fn view(&self, array: Array) -> View {
        View { array, offset: self.offset, strides: self.strides.clone() }
    }
}

impl Cook<'_> {
    fn levels(&self, pyramid: &[Pyramid]) -> Vec<Level> {
        let (problem, strides) = (self.problem, dense_strides(&self.output_shape()));
        let axis_of = |place: usize| problem.geometry.pooled[place].0;
        let bins_axis = (0..pyramid.len()).map(axis_of).min().expect("an axis is pooled");
        let bin_stride = problem.output.strides()[bins_axis];
        let mut bins_before = 0;
        let level = |index: usize| {
            let side = pyramid[0].levels[index].0.count;
            let weights = row_major(problem.rank(), |axis| problem.windows_of(axis).map(|_| side));
            let mut level = Level {
                over_cells: self.axes(),
                over_atoms: self.axes(),
                offset: bins_before * bin_stride,
                strides: strides.clone(),
            };
            for (dim, place) in self.dims.iter().enumerate().filter_map(|(dim, each)| Some((dim, each.pooled?))) {
                (level.over_cells[dim], level.over_atoms[dim]) = pyramid[place].levels[index].clone();
                level.strides[dim] = weights[axis_of(place)] * bin_stride;
            }
            bins_before += weights[bins_axis] * side as isize;
            level
        };
        (0..pyramid[0].levels.len()).map(level).collect()
    }

    pub(super) fn pyramid(&mut self, pyramid: &[Pyramid], recipe: impl Fn(&Self, &[Axis]) -> Recipe) {
        let axes = self.axes();
        let Recipe { before, reducer, .. } = recipe(self, &axes);
        let (view, atoms) = self.program.temporary(&counts(&axes), reducer.size);
        self.program.reduce(&axes, &self.input().then(before), &reducer, &[Sink::new(view)]);
        for level in self.levels(pyramid) {
            let sinks = recipe(self, &level.over_cells).sinks(|array| Sink::new(level.view(array)));
            self.program.reduce(&level.over_atoms, &atoms, &reducer, &sinks);
        }
    }

    /// The gradient of the atoms of a sum or a mean.
    pub(super) fn atoms_gradient<R: Real>(&mut self, pyramid: &[Pyramid]) -> Source {
        let (shape, sum) = (counts(&self.axes()), Reducer::new::<Sum<R>>(self.isa));
        let temporaries = [(); 2].map(|()| self.program.temporary(&shape, size_of::<R>()));
        let mut so_far = None;
        for (level, (view, source)) in self.levels(pyramid).into_iter().zip(temporaries.iter().cycle()) {
            let upstream = self
                .reals::<R>(level.view(Array::Upstream), self.problem.output_type)
                .then(self.division::<R>(&level.over_cells));
            let axes: Vec<Axis> = level.over_atoms.iter().map(Axis::adjoint).collect();
            let add = so_far.replace(source.clone()).map(|earlier| Map::new::<Plus<R>>(self.isa).with(earlier));
            self.program.reduce(&axes, &upstream, &sum, &[Sink::new(view.clone()).after(add)]);
        }
        so_far.expect("there is a level")
    }
}
