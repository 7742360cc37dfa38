//! Runs a scatter or a gather on a tile. It lists the offsets from which the tile's indices count.

use super::nest::Nest;
use super::scratch::Workspace;
use super::tile::{Tile, Walk};
use crate::array::PerAxis;
use crate::cpu::kernel::cursor::Loop;
use crate::cpu::kernel::loops::scatter::{ScatterArgs, ScatterLevel};
use crate::cpu::schedule::steps::Scatter;
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Lists the offset in the target of each position in `ranges`, less `base`. `stride` picks the block's from a loop.
fn levels(
    walk: &Walk,
    scatter: &Scatter,
    ranges: &[Range<usize>],
    base: isize,
    stride: fn(&Loop) -> isize,
    offsets: &mut Vec<isize>,
) -> PerAxis<ScatterLevel> {
    offsets.clear();
    let (mut levels, mut unlisted) = (PerAxis::<ScatterLevel>::new(), false);
    for &dim in &scatter.order {
        let (range, start, scale) = (&ranges[dim], offsets.len(), scatter.strides[dim]);
        let (cell_stride, index_stride) = (stride(&walk.loops[dim]), walk.loops[dim].src2);
        let whole = [cell_stride, index_stride].map(|stride| stride * range.len() as isize);
        match (&scatter.origins[dim], levels.last_mut()) {
            // Dims whose offsets are all 0 can be one loop, which matters where rows are short.
            (None, Some(outer)) if unlisted && [outer.cell_stride, outer.index_stride] == whole => {
                offsets.resize(outer.offsets.start + outer.offsets.len() * range.len(), 0);
                *outer = ScatterLevel { offsets: outer.offsets.start..offsets.len(), cell_stride, index_stride };
                continue;
            }
            (None, _) => offsets.resize(start + range.len(), 0),
            (Some(axis), _) => offsets.extend(range.clone().map(|window| axis.origin(window) as isize * scale)),
        }
        unlisted = scatter.origins[dim].is_none();
        levels.push(ScatterLevel { offsets: start..offsets.len(), cell_stride, index_stride });
    }
    offsets[levels[0].offsets.clone()].iter_mut().for_each(|offset| *offset -= base);
    levels
}

impl Tile<'_> {
    /// # Safety
    /// `walk` is valid, and its result has the strides of `scatter`, in cells of `size` bytes. If that has gaps, no
    /// index leads into one.
    pub(super) unsafe fn scatter(
        &self,
        walk: &Walk,
        scatter: &Scatter,
        size: usize,
        workspace: &mut Workspace,
        number: usize,
    ) {
        let (offsets, prefetcher) = (&mut workspace.caches[number].offsets, &raw mut workspace.prefetcher);
        let base = self.windows.iter().zip(&scatter.strides).map(|(range, stride)| range.start as isize * stride).sum();
        let levels = &levels(walk, scatter, &self.cells, base, |level| level.src, offsets);
        let last =
            self.windows.iter().zip(&scatter.strides).map(|(range, &stride)| (range.len() - 1) * stride as usize);
        let (at, len, mut runs) = (walk.at, last.sum::<usize>() + 1, Nest::default());
        walk.loops.iter().for_each(|level| runs.push(Loop::new(level.len, 0, level.dst)));
        let run = runs.pop_if(|run| run.dst == size as isize).len;
        let (block, decoder, strayed) = (at.src.cast_mut(), &scatter.decoder, Cell::new(false));
        // SAFETY: the target is this tile of the result, and the kernel only reads the block.
        unsafe {
            runs.for_each(at, |at| at.dst.write_bytes(0, run * size));
            self.run_moves(
                scatter,
                &ScatterArgs {
                    levels,
                    offsets,
                    block,
                    indices: at.src2,
                    decoder,
                    target: at.dst,
                    len,
                    prefetcher,
                    strayed,
                },
            );
        }
    }

    /// # Safety
    /// `walk` is valid, and its input is the start of the target.
    pub(super) unsafe fn gather(&self, walk: &Walk, scatter: &Scatter, workspace: &mut Workspace, number: usize) {
        let (offsets, prefetcher) = (&mut workspace.caches[number].offsets, &raw mut workspace.prefetcher);
        let (levels, at) = (&levels(walk, scatter, &self.windows, 0, |level| level.dst, offsets), walk.at);
        let (decoder, target, len, strayed) = (&scatter.decoder, at.src.cast_mut(), scatter.len, Cell::new(false));
        // SAFETY: the kernel only reads the target.
        unsafe {
            self.run_moves(
                scatter,
                &ScatterArgs {
                    levels,
                    offsets,
                    block: at.dst,
                    indices: at.src2,
                    decoder,
                    target,
                    len,
                    prefetcher,
                    strayed,
                },
            )
        }
    }

    /// # Safety
    /// The conditions of [`ScatterArgs`], for the kernel of `scatter`.
    unsafe fn run_moves(&self, scatter: &Scatter, args: &ScatterArgs<'_>) {
        // SAFETY: that is the precondition.
        unsafe { (scatter.kernel)(args) };
        if scatter.strict && args.strayed.get() {
            self.out_of_range.store(true, Relaxed);
        }
    }
}
