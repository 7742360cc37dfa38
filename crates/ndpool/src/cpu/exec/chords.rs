//! Runs a footprint's [chords](crate::cpu::schedule::chords) on a tile.
//!
//! The tile is copied into a dense block that has its padding too. So there are no edges, and a table is one long run.

use super::nest::Nest;
use super::scratch::Workspace;
use super::tile::{Tile, Walk};
use crate::array::PerAxis;
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::stencil::Tap;
use crate::cpu::schedule::steps::{ChordsStep, Step, Storage};

impl Tile<'_> {
    /// # Safety
    /// `walk` is valid, with the tile's cells in its input and its windows in its result.
    pub(super) unsafe fn chords(
        &self,
        walk: &mut Walk,
        operands: &Step,
        step: &ChordsStep,
        workspace: &mut Workspace,
        number: usize,
    ) {
        let (ChordsStep { chords, stencil, pitch, .. }, size) = (step, step.copier.size);
        let sliding = |dim: usize| self.pass.axes[dim].sliding().expect("the windows slide");
        let (mut copy, mut strides) = (walk.loops.clone(), PerAxis::from_iter(walk.loops.iter().map(|_| 0)));
        let (mut bytes, mut at, mut is_whole) = (size as isize, Cursor::new(walk.at.src, std::ptr::null_mut()), true);
        for dim in walk.dims().rev() {
            let (windows, cells) = (&self.windows[dim], self.cells[dim].start as i64..self.cells[dim].end as i64);
            let padded = sliding(dim).position(windows.start, 0)
                ..sliding(dim).position(windows.end - 1, sliding(dim).kernel - 1) + 1;
            let (start, end) = (cells.start.max(padded.start), cells.end.min(padded.end));
            copy[dim] = Loop::new((end - start).max(0) as usize, copy[dim].src, bytes);
            at.src = at.src.wrapping_offset((start - cells.start) as isize * copy[dim].src);
            at.dst = at.dst.wrapping_offset((start - padded.start) as isize * bytes);
            (strides[dim], is_whole) = (bytes, is_whole && padded == cells);
            bytes *= (padded.end - padded.start) as isize;
        }
        assert!(bytes as usize <= *pitch, "a tile outgrew its tables");
        let room = workspace.buffer(step.room, pitch * chords.tables.len());
        // A buffer without padding is such a block already. It lies in the same memory as the tables.
        let is_ready = is_whole && operands.src.as_ref().is_some_and(|src| matches!(src.storage, Storage::Buffer(_)));
        let cells = if is_ready { walk.at.src } else { room };
        // SAFETY: the room has the block, and the cells that are copied are both the tile's and the block's.
        unsafe {
            if !is_whole {
                (step.fill)(room, bytes as usize / size);
            }
            if !is_ready {
                let mut nest = Nest::default();
                walk.dims().for_each(|dim| nest.push(copy[dim]));
                nest.copy(
                    Cursor { dst: room.wrapping_add(at.dst.addr()), ..at },
                    &step.copier,
                    &mut workspace.prefetcher,
                );
            }
        }

        let table = |table: usize| room.wrapping_add(table * pitch);
        let tap_stride = |dim: usize| strides[dim].wrapping_mul(sliding(dim).dilation as isize);
        let tap = |(number, taps): (usize, &[u32])| {
            let start = if number == 0 { 0 } else { table(number).addr().wrapping_sub(cells.addr()) as isize };
            Tap {
                offset: taps
                    .iter()
                    .enumerate()
                    .fold(start, |offset, (dim, &tap)| offset + tap as isize * tap_stride(dim)),
                tap_index: 0,
            }
        };
        let (results, windows) = (walk.at.dst, walk.loops.clone());
        walk.loops.fill(Loop::ONCE);
        for (table_number, (len, parts)) in chords.tables.iter().enumerate().skip(1) {
            let entries = (bytes - (*len as isize - 1) * tap_stride(chords.dim)) as usize / size;
            (walk.at, walk.loops[0]) =
                (Cursor::new(cells, table(table_number)), Loop::new(entries, size as isize, size as isize));
            // SAFETY: each entry's run ends inside the block, and so its parts are entries of earlier tables.
            unsafe { self.listed_taps(walk, stencil, parts.iter().map(tap), workspace, number) };
        }
        for (dim, level) in windows.into_iter().enumerate() {
            walk.loops[dim] = Loop::new(level.len, strides[dim].wrapping_mul(sliding(dim).stride as isize), level.dst);
        }
        walk.at = Cursor::new(cells, results);
        // SAFETY: the block has all taps of every window.
        unsafe { self.listed_taps(walk, stencil, chords.parts.iter().map(tap), workspace, number) };
    }
}
