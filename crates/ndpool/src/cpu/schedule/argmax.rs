//! Stencils that choose one tap of each window: an argmax of few taps, and weighted sampling.
//!
//! Any other argmax is a fold of keys, each of which packs a cell with its index. Long runs make one key for each window.

use super::Scheduler;
use super::maps::{MapTree, Sinks, dtype_of};
use super::steps::{Action, Location, RunArgmaxStep};
use super::taps::{SecondOperand, Taps};
use super::tiling::Demands;
use crate::array::DType;
use crate::cpu::kernel::compiled::Stencils;
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::loops::run_argmax::RunArgmax;
use crate::cpu::kernel::loops::stencil::Stencil;
use crate::cpu::kernel::maps::indices::TapToIndex;
use crate::cpu::kernel::numbers::dispatch::{with_real, with_type};
use crate::cpu::kernel::reducers::argmax::{Argmax, WeightedSampling};
use crate::cpu::kernel::reducers::separable_argmax::{ArgmaxOfArgmax, Separable};
use crate::cpu::simd::Compiled;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, cell_shape, product};
use crate::ir::{Expr, IndexFormat, Leaf, Pass, Table};
use crate::op::{Function, Indexed, Tree, Type};

/// Whether some tap index is too large for a lane of four bytes.
pub(super) fn has_long_tap_indices(axes: &[Axis], index_strides: &[isize]) -> bool {
    let last =
        axes.iter().zip(index_strides).map(|(axis, &stride)| (axis.forward().extent() - 1) as f64 * stride as f64);
    last.sum::<f64>() > f64::from(i32::MAX)
}

/// The index at which each forward window starts.
pub(super) fn origins(axes: &[Axis], index_strides: &[isize]) -> Leaf {
    let dims = axes.iter().zip(index_strides).map(|(axis, &stride)| (axis.forward().clone(), stride));
    Leaf::Table(Table::Origins(dims.collect()), DType::I64.into())
}

/// If these values are cells that are paired with their own positions: their type, the cells, and the indices' strides.
fn with_positions(values: &Expr) -> Option<(Indexed, &Expr, &[isize])> {
    let Tree::Apply(Function::WithIndex(indexed), cells, Some(positions)) = values else { return None };
    let Tree::Leaf(Leaf::Table(Table::Positions(strides), _)) = &**positions else { return None };
    Some((*indexed, cells, strides))
}

impl Scheduler<'_> {
    /// Finds an argmax of floats by comparing taps, if they are few. Returns whether it did.
    pub(super) fn direct_argmax(&mut self, pass: &Pass, values: &Expr) -> bool {
        let Some((indexed, cells, strides)) = with_positions(values) else { return false };
        if !indexed.cell.is_float() || pass.stores.iter().any(|store| store.view.ty == values.ty()) {
            return false;
        }
        let (axes, isa, limits) = (&pass.axes, self.isa, &self.tuning.limits);
        let real =
            if indexed.cell == DType::F64 || has_long_tap_indices(axes, strides) { DType::F64 } else { DType::F32 };
        let (first, later) = with_real!(real, R => if indexed.reversed {
            (Stencils::new::<Argmax<R, false>>(isa), Stencils::across::<Separable<ArgmaxOfArgmax<R, false>>>(isa))
        } else {
            (Stencils::new::<Argmax<R, true>>(isa), Stencils::across::<Separable<ArgmaxOfArgmax<R, true>>>(isa))
        });
        let whole = Taps::by_index(first, axes, strides);
        let mut separated = whole.separated(&Stencils { effort: self.tuning.costs.separable_tap, ..later }, |_| 0);
        separated.reverse();
        let kernels =
            || whole.dims.iter().map(|&(dim, _)| axes[dim].sliding().map_or(usize::MAX, |sliding| sliding.kernel));
        let separates = kernels().fold(0, usize::saturating_add) <= limits.separable_argmax_taps
            && self.fits_a_tile(axes, real.size(), true);
        let channels = axes.last().filter(|axis| axis.is_identity()).map_or(0, |axis| axis.len * real.size());
        let is_listed = |axis: &Axis| axis.sliding().is_some() || axis.count <= limits.most_listed_windows;
        let disjoint =
            |axis: &Axis| is_listed(axis) && axis.count.saturating_mul(axis.max_cells().saturating_sub(2)) <= axis.len;
        let (taps, bytes) = limits.disjoint_argmax;
        let streams =
            axes.iter().all(disjoint) && channels >= bytes && product(axes.iter().map(Axis::max_cells)) <= taps;
        let direct = (streams || product(kernels()) <= limits.direct_argmax_taps).then(|| vec![whole]);
        let chains = [(Choice::DirectArgmax, direct), (Choice::SeparableArgmax, separates.then_some(separated))];
        let Some((_, rule, chain)) = self.fastest_chain(axes, chains) else { return false };
        self.rules.push(rule);
        self.choose_taps(pass, &cells.clone().convert(real), &chain, SecondOperand::None, strides);
        true
    }

    /// If these are the keys of long windows along the last dim: the step that pools that, and the cells that it reads.
    pub(super) fn run_argmax(&mut self, axes: &[Axis], values: &Expr) -> Option<(RunArgmaxStep, MapTree)> {
        let (indexed, cells, strides) = with_positions(values)?;
        let along = axes.last().filter(|axis| axis.dilation() == 1 && axis.max_cells() > 1)?;
        let (usual, doubles) = self.tuning.limits.argmax_run;
        let pays =
            along.max_cells() >= if indexed.cell == DType::F64 { doubles } else { usual } && !along.overlaps_much();
        // The index is counted in a pointer.
        self.tuning.takes(Choice::RunArgmax, pays && size_of::<usize>() == size_of::<i64>()).then(|| {
            let kernel = with_type!(indexed.cell, T => Compiled::widest::<RunArgmax<T>>(self.isa));
            (RunArgmaxStep { kernel, indexed, index_strides: strides.to_vec() }, self.compile(cells))
        })
    }

    /// Pools with that step, into keys of `key_size` bytes. No other dim may be pooled.
    pub(super) fn fold_runs(
        &mut self,
        axes: &[Axis],
        step: &RunArgmaxStep,
        cells: &MapTree,
        key_size: usize,
        sinks: &Sinks,
    ) {
        let size = step.indexed.cell.size();
        let cycles =
            self.tuning.costs.run_argmax * product(cell_shape(axes)) as f32 * size as f32 / step.kernel.lanes as f32;
        let mut writer = self.writer(
            axes,
            &Demands { fractional: sinks.fractional.is_some(), is_sequential: true, ..Demands::plain(size, cycles) },
        );
        let (cells, keys) = (writer.load(cells, Location::CELLS, size), writer.block(key_size, Location::WINDOWS, 0));
        writer.push(Action::RunArgmax(step.clone()), cells, None, &keys, None);
        self.push(writer.finish(vec![keys], sinks));
    }

    pub(super) fn sample(&mut self, pass: &Pass, cells: &Expr, uniform: &Expr, index_strides: &[isize]) {
        let stencils =
            with_real!(dtype_of(cells.ty()), R => Stencils::across::<Stencil<WeightedSampling<R>>>(self.isa));
        let uniform = SecondOperand::Windows(self.compile(uniform));
        self.choose_taps(
            pass,
            cells,
            &[Taps::by_index(stencils, &pass.axes, index_strides).within(pass.footprint.as_ref())],
            uniform,
            index_strides,
        );
    }

    /// Runs stencils that give a real and its tap index, where the pass's stores read an indexed value.
    fn choose_taps(
        &mut self,
        pass: &Pass,
        cells: &Expr,
        chain: &[Taps],
        second: SecondOperand,
        index_strides: &[isize],
    ) {
        let (real, [cell, tap]) = (cells.ty(), [0, 1].map(|field| MapTree::from(Leaf::State(field, cells.ty()))));
        let Type::Indexed(indexed) = pass.operation.state_types()[0] else { unreachable!("the state is an argmax") };
        let cell = cell.apply(self.convert(real, indexed.cell.into()));
        let to_index = with_real!(dtype_of(real), R => Map::broadcasting::<TapToIndex<R>>(self.isa));
        let sinks = self.sinks(pass, &|expr| match expr {
            Tree::Apply(Function::CellOf, ..) => Some(cell.clone()),
            Tree::Apply(Function::IndexOf, ..) => {
                Some(tap.clone().join(to_index.clone(), origins(&pass.axes, index_strides)))
            }
            Tree::Apply(Function::TapOf, ..) => Some(tap.clone()),
            _ => None,
        });
        let bytes = pass.stores.iter().any(|store| store.view.ty == IndexFormat::Tap.dtype().into());
        let cells = self.compile(cells);
        self.run_taps(&pass.axes, &cells, chain, second, Some(if bytes { 1 } else { real.size() }), &sinks);
    }
}
