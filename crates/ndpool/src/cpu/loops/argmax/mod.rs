//! Loops that choose one cell of each window, and the gradient of that choice.
//!
//! Without them, an argmax is a [fold](super::fold) of keys, each of which packs a cell with its index.

pub(crate) mod collect;
pub(crate) mod direct;
pub(crate) mod runs;
pub(crate) mod sample;
pub(crate) mod separable;
pub(crate) mod taps;

use super::stencil::chain::{SecondOperand, Taps};
use crate::array::DType;
use crate::cpu::maps::indices::TapToIndex;
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::{MapTree, dtype_of};
use crate::cpu::tile::map::Map;
use crate::geometry::Axis;
use crate::ir::{Expr, IndexFormat, Leaf, Operation, Pass, Table};
use crate::op::{Function, Indexed, Tree, Type};

/// The effort of a tap of a later axis, whose cells are in a buffer by then.
pub(crate) const SEPARABLE_TAP: f32 = 0.88;

/// Whether some tap index is too large for a lane of four bytes.
pub(crate) fn has_long_tap_indices(axes: &[Axis], index_strides: &[isize]) -> bool {
    let last =
        axes.iter().zip(index_strides).map(|(axis, &stride)| (axis.forward().extent() - 1) as f64 * stride as f64);
    last.sum::<f64>() > f64::from(i32::MAX)
}

/// The index at which each forward window starts.
pub(crate) fn origins(axes: &[Axis], index_strides: &[isize]) -> Leaf {
    let dims = axes.iter().zip(index_strides).map(|(axis, &stride)| (axis.forward().clone(), stride));
    Leaf::Table(Table::Origins(dims.collect()), DType::I64.into())
}

/// Cells that a fold pairs with their own positions, in order to find their argmax.
pub(crate) struct Positioned<'a> {
    pub indexed: Indexed,
    pub cells: &'a Expr,
    /// What a step along each dim adds to an index.
    pub strides: &'a [isize],
}

impl<'a> Positioned<'a> {
    pub fn of(pass: &'a Pass) -> Option<Self> {
        let Operation::Fold(fields) = &pass.operation else { return None };
        let [(Tree::Apply(Function::WithIndex(indexed), cells, Some(positions)), _)] = &fields[..] else { return None };
        let Tree::Leaf(Leaf::Table(Table::Positions(strides), _)) = &**positions else { return None };
        pass.footprint.is_none().then_some(Self { indexed: *indexed, cells, strides })
    }
}

impl Scheduler<'_> {
    /// Runs stencils that give a real and its tap index, where the pass's stores read an indexed value.
    pub fn choose_taps(
        &mut self,
        pass: &Pass,
        cells: &Expr,
        chain: &[Taps],
        second: SecondOperand,
        index_strides: &[isize],
    ) {
        let real = cells.ty();
        let [cell, tap] = [0, 1].map(|field| MapTree::from(Leaf::State(field, cells.ty())));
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
