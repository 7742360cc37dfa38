//! Runs the step that finds large windows' quantiles or modes, a plane at a time.

use super::nest::Nest;
use super::scratch::Workspace;
use super::tile::{Tile, Walk};
use crate::array::PerAxis;
use crate::cpu::kernel::cursor::Cursor;
use crate::cpu::kernel::loops::ranks::planes::RanksArgs;
use crate::cpu::kernel::loops::ranks::sides::Side;
use crate::cpu::schedule::steps::RanksStep;

impl Tile<'_> {
    /// # Safety
    /// `walk` is valid, with the tile's cells in its input and its windows in its result, in keys of `size` bytes.
    pub(super) unsafe fn ranks(
        &self,
        walk: &Walk,
        step: &RanksStep,
        size: usize,
        workspace: &mut Workspace,
        number: usize,
    ) {
        let &RanksStep { ref kernel, query, ref dims, ref outline, plane, room, .. } = step;
        let side = |&dim: &usize| Side {
            axis: self.pass.axes[dim].clone(),
            windows: self.windows[dim].clone(),
            cells: self.cells[dim].clone(),
            src: walk.loops[dim].src / size as isize,
            dst: walk.loops[dim].dst / size as isize,
        };
        let sides = &dims.iter().map(side).collect::<PerAxis<_>>()[..];
        assert!(sides.iter().map(|side| side.cells.len()).product::<usize>() <= plane, "a tile outgrew its room");
        let (room, checkpoint) = (workspace.buffer(room, 0), &raw mut workspace.checkpoint);
        let lists = &raw mut workspace.caches[number].outline;
        let outline = outline.as_ref().map(|outline| (std::ptr::from_ref(outline), lists));
        let mut planes = Nest::default();
        (0..walk.loops.len()).filter(|dim| !dims.contains(dim)).for_each(|dim| planes.push(walk.loops[dim]));
        // SAFETY: each plane is part of the block, and the room was just checked.
        planes.for_each(walk.at, |Cursor { src, dst, dst2, .. }| unsafe {
            kernel.call(&RanksArgs { src, dst: [dst, dst2], sides, outline, query, room, checkpoint });
        });
    }
}
