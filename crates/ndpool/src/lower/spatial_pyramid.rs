//! Spatial pyramids. The input is read once, into the partial states of the atoms, and each level merges those.

use super::lowering::Lowering;
use super::partial::fold_of_states;
use super::problem::Problem;
use crate::geometry::{Axis, SpatialPyramid, dense_strides, row_major, window_shape};
use crate::ir::{Expr, Leaf, Operation, Pass, Store, View};
use crate::op::{Fold, Function, Term, Tree};

/// One grid of bins.
struct Grid {
    over_cells: Vec<Axis>,
    over_atoms: Vec<Axis>,
    /// Where its bins are in the result, in cells.
    offset: isize,
    strides: Vec<isize>,
}

impl Lowering<'_> {
    fn grids(&self, problem: &Problem, pyramid: &[SpatialPyramid]) -> Vec<Grid> {
        let axis_of = |position: usize| problem.geometry.pooled[position].0;
        let bins_axis = (0..pyramid.len()).map(axis_of).min().expect("an axis is pooled");
        let bin_stride = problem.output.strides()[bins_axis];
        let mut bins_before = 0;
        let grid = |level: usize| {
            let side = pyramid[0].levels[level].0.count;
            let bin_strides = row_major(problem.rank(), |axis| problem.windows_of(axis).map(|_| side));
            let offset = bins_before * bin_stride;
            let strides = dense_strides(&self.output_shape);
            let mut grid = Grid { over_cells: self.axes(), over_atoms: self.axes(), offset, strides };
            for (dim, position) in self.dims.iter().enumerate().filter_map(|(dim, each)| Some((dim, each.pooled?))) {
                (grid.over_cells[dim], grid.over_atoms[dim]) = pyramid[position].levels[level].clone();
                grid.strides[dim] = bin_strides[axis_of(position)] * bin_stride;
            }
            bins_before += bin_strides[bins_axis] * side as isize;
            grid
        };
        (0..pyramid[0].levels.len()).map(grid).collect()
    }

    pub fn spatial_pyramid(&mut self, problem: &Problem, pyramid: &[SpatialPyramid], fold: &Fold) {
        let axes = self.axes();
        let operation = self.fold_of_cells(fold);
        let store = |field: Expr| Store::new(self.program.arrays.temporary(&window_shape(&axes), field.ty()), field);
        let stores: Vec<Store> = operation.state().into_iter().map(store).collect();
        let merging = fold_of_states(fold, stores.iter().map(|store| store.view.clone().into()));
        self.push_fold(fold, Pass::new(axes, operation, |_| stores));
        for grid in self.grids(problem, pyramid) {
            let stores =
                |state: &[Expr]| self.finish(&fold.result, state, &grid.over_cells, grid.offset, &grid.strides);
            self.push_fold(fold, Pass::new(grid.over_atoms.clone(), merging.clone(), stores));
        }
    }

    /// For each atom, the sum of a gradient's term over the bins that hold it. The term reads no state.
    pub fn term_of_atoms(&mut self, problem: &Problem, pyramid: &[SpatialPyramid], term: &Term) -> Expr {
        let shape = window_shape(&self.axes());
        let real = self.context.real();
        let temporaries = [(); 2].map(|()| self.program.arrays.temporary(&shape, real));
        let mut so_far: Option<View> = None;
        for (grid, view) in self.grids(problem, pyramid).into_iter().zip(temporaries.iter().cycle()) {
            let terms = self.of_windows(term, &[], &grid.over_cells).rewrite(&mut |expr| match expr {
                Tree::Leaf(Leaf::Load(upstream)) => {
                    Some(View { offset: grid.offset, strides: grid.strides.clone(), ..*upstream }.into())
                }
                _ => None,
            });
            let add = |sum: Expr, earlier: View| sum.join(Function::Add, earlier);
            let earlier = so_far.replace(view.clone());
            let store = |sum: &[Expr]| vec![Store::new(view.clone(), earlier.into_iter().fold(sum[0].clone(), add))];
            self.program.passes.push(Pass::new(
                grid.over_atoms.iter().map(Axis::adjoint).collect(),
                Operation::sum(terms),
                store,
            ));
        }
        so_far.expect("there is a level").into()
    }
}
