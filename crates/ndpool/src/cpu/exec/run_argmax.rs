//! Finds the argmax of each of a tile's windows along the last dim.

use super::nest::Nest;
use super::scratch::Workspace;
use super::tile::{Tile, Walk};
use crate::cpu::kernel::cursor::Loop;
use crate::cpu::kernel::loops::run_argmax::RunArgs;
use crate::cpu::schedule::steps::RunArgmaxStep;
use crate::geometry::Span;

impl Tile<'_> {
    /// # Safety
    /// `walk` is valid. Along the last dim its input has the tile's cells, and its result a key for each window.
    pub(super) unsafe fn run_argmax(&self, walk: &mut Walk, step: &RunArgmaxStep, workspace: &mut Workspace) {
        let (RunArgmaxStep { kernel, indexed, index_strides }, last) = (step, walk.loops.len() - 1);
        assert!(walk.loops[last].src == indexed.cell.size() as isize || self.cells[last].len() <= 1);
        // There is no second operand, so its cursor is free to count the index.
        for ((level, cells), &stride) in walk.loops.iter_mut().zip(&*self.cells).zip(index_strides) {
            (level.src2, walk.at.src2) = (stride, walk.at.src2.wrapping_offset(cells.start as isize * stride));
        }
        let (along, mut lines) = (walk.loops[last], Nest::default());
        walk.nest(&mut lines, Some(last));
        for (place, Span { first, cells: len }) in self.pass.axes[last].spans(self.windows[last].clone()).enumerate() {
            let at = walk.at.advanced(&Loop { dst: 0, ..along }, first.saturating_sub(self.cells[last].start));
            lines.for_each(at, |at| {
                workspace.checkpoint.pass(len / 8);
                let (dst, index) = (at.advanced(&along, place).dst, (at.src2.addr() as i64, along.src2 as i64));
                let (reverse, long) = (-i64::from(indexed.reversed), indexed.long);
                // SAFETY: those are the window's cells, which are contiguous, and its key.
                unsafe { kernel.call(&RunArgs { src: at.src, dst, len, index, reverse, long }) }
            });
        }
    }
}
