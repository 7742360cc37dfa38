//! Runs the steps that move cells by lists: it makes a tile's lists.

use super::nest::Nest;
use super::scratch::Workspace;
use super::{Block, Tile};
use crate::kernel::Loop;
use crate::kernel::listed::{Level, ListedArgs};
use crate::layout::PerAxis;
use crate::plan::step::Moves;
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Lists the offset in the target of each position in `ranges`, less `base`. `stride` picks the block's from a loop.
fn levels(
    block: &Block,
    moves: &Moves,
    ranges: &[Range<usize>],
    base: isize,
    stride: fn(&Loop) -> isize,
    offsets: &mut Vec<isize>,
) -> PerAxis<Level> {
    offsets.clear();
    let (mut levels, mut unlisted) = (PerAxis::<Level>::new(), false);
    for &dim in &moves.order {
        let (range, start, scale) = (&ranges[dim], offsets.len(), moves.strides[dim]);
        let (cell_stride, pick_stride) = (stride(&block.loops[dim]), block.loops[dim].with);
        let whole = [cell_stride, pick_stride].map(|stride| stride * range.len() as isize);
        match (&moves.origins[dim], levels.last_mut()) {
            // Dims whose offsets are all 0 can be one loop, which matters where rows are short.
            (None, Some(outer)) if unlisted && [outer.cell_stride, outer.pick_stride] == whole => {
                offsets.resize(outer.offsets.start + outer.offsets.len() * range.len(), 0);
                *outer = Level { offsets: outer.offsets.start..offsets.len(), cell_stride, pick_stride };
                continue;
            }
            (None, _) => offsets.resize(start + range.len(), 0),
            (Some(axis), _) => offsets.extend(range.clone().map(|window| axis.origin(window) as isize * scale)),
        }
        unlisted = moves.origins[dim].is_none();
        levels.push(Level { offsets: start..offsets.len(), cell_stride, pick_stride });
    }
    offsets[levels[0].offsets.clone()].iter_mut().for_each(|offset| *offset -= base);
    levels
}

impl Tile<'_> {
    /// # Safety
    /// `block` is valid, and its result has the strides of `moves`, in cells of `size` bytes. If that has gaps, no
    /// pick leads into one.
    pub(super) unsafe fn scatter(
        &self,
        block: &Block,
        moves: &Moves,
        size: usize,
        workspace: &mut Workspace,
        notes: usize,
    ) {
        let (offsets, ahead) = (&mut workspace.notes[notes].offsets, &raw mut workspace.ahead);
        let base = self.windows.iter().zip(&moves.strides).map(|(range, stride)| range.start as isize * stride).sum();
        let levels = &levels(block, moves, &self.cells, base, |level| level.from, offsets);
        let last = self.windows.iter().zip(&moves.strides).map(|(range, &stride)| (range.len() - 1) * stride as usize);
        let (at, len, mut runs) = (block.at, last.sum::<usize>() + 1, Nest::default());
        block.loops.iter().for_each(|level| runs.push(Loop::new(level.len, 0, level.to)));
        let run = runs.pop_if(|run| run.to == size as isize).len;
        let (block, decoder, strayed) = (at.from.cast_mut(), &moves.decoder, Cell::new(false));
        // SAFETY: the target is this tile of the result, and the kernel only reads the block.
        unsafe {
            runs.for_each(at, |at| at.to.write_bytes(0, run * size));
            self.run_moves(
                moves,
                &ListedArgs { levels, offsets, block, picks: at.with, decoder, target: at.to, len, ahead, strayed },
            );
        }
    }

    /// # Safety
    /// `block` is valid, and its input is the start of the target.
    pub(super) unsafe fn gather(&self, block: &Block, moves: &Moves, workspace: &mut Workspace, notes: usize) {
        let (offsets, ahead) = (&mut workspace.notes[notes].offsets, &raw mut workspace.ahead);
        let (levels, at) = (&levels(block, moves, &self.windows, 0, |level| level.to, offsets), block.at);
        let (decoder, target, len, strayed) = (&moves.decoder, at.from.cast_mut(), moves.len, Cell::new(false));
        // SAFETY: the kernel only reads the target.
        unsafe {
            self.run_moves(
                moves,
                &ListedArgs { levels, offsets, block: at.to, picks: at.with, decoder, target, len, ahead, strayed },
            )
        }
    }

    unsafe fn run_moves(&self, moves: &Moves, args: &ListedArgs<'_>) {
        // SAFETY: passed on.
        unsafe { (moves.kernel)(args) };
        if moves.strict && args.strayed.get() {
            self.shared.doubted.store(true, Relaxed);
        }
    }
}
