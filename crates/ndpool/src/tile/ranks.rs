//! Runs the step that finds large windows' medians or modes, a plane at a time.

use super::nest::Nest;
use super::scratch::Workspace;
use super::{Block, Tile};
use crate::kernel::Cursor;
use crate::kernel::ranks::{RanksArgs, Side};
use crate::layout::PerAxis;
use crate::plan::step::RanksStep;

impl Tile<'_> {
    /// # Safety
    /// `block` is valid, with the tile's cells in its input and its windows in its result, in keys of `size` bytes.
    pub(super) unsafe fn ranks(&self, block: &Block, step: &RanksStep, size: usize, workspace: &mut Workspace) {
        let &RanksStep { ref kernel, question, ref dims, plane, room, .. } = step;
        let side = |&dim: &usize| Side {
            axis: self.sweep.axes[dim].clone(),
            windows: self.windows[dim].clone(),
            cells: self.cells[dim].clone(),
            from: block.loops[dim].from / size as isize,
            to: block.loops[dim].to / size as isize,
        };
        let sides = &dims.iter().map(side).collect::<PerAxis<_>>()[..];
        assert!(sides.iter().map(|side| side.cells.len()).product::<usize>() <= plane, "a tile outgrew its room");
        let (room, checkpoint) = (workspace.buffer(room, 0), &raw mut workspace.checkpoint);
        let mut planes = Nest::default();
        (0..block.loops.len()).filter(|dim| !dims.contains(dim)).for_each(|dim| planes.push(block.loops[dim]));
        // SAFETY: each plane is part of the block, and the room was just checked.
        planes.for_each(block.at, |Cursor { from, to, .. }| unsafe {
            kernel.call(&RanksArgs { from, to, sides, question, room, checkpoint });
        });
    }
}
