//! Runs a scatter or a gather on a tile. It lists the offsets from which the tile's indices count.

use super::kernel::{Decoder, ScatterArgs, ScatterKernel, ScatterLevel};
use crate::array::PerAxis;
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::Loop;
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::scratch::Workspace;
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, dense_strides, product, window_shape};
use crate::ir::{IndexFormat, Indices};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// How indices name the cells of a dense array, the *target*.
pub(crate) struct Scatter {
    kernel: ScatterKernel,
    decoder: Decoder,
    /// The target's strides, and its number of cells.
    strides: Vec<isize>,
    len: usize,
    /// For each dim, the windows from whose origins indices count, or `None` if they count from 0.
    origins: Vec<Option<Axis>>,
    /// The dims in the order that they are walked.
    order: Vec<usize>,
    /// Whether it reads the target, and does not write it.
    gathers: bool,
    /// Whether an index that names no cell stops the run.
    strict: bool,
}

impl Scatter {
    /// For a dense target that has a cell for each window of these axes.
    pub fn new(kernel: ScatterKernel, axes: &[Axis], indices: &Indices, strict: bool) -> Self {
        let shape = window_shape(axes);
        let taps = indices.format == IndexFormat::Tap;
        let strides = dense_strides(&shape);
        let digit = |&dim: &usize| (if taps { axes[dim].forward().extent() } else { shape[dim] } as u64, strides[dim]);
        let digits: Vec<(u64, isize)> = indices.order.iter().rev().map(digit).filter(|&(len, _)| len > 1).collect();
        let decoder = if taps {
            Decoder::Table(Box::new(std::array::from_fn(|tap| Decoder::offset(&digits, tap as u64))))
        } else if digits.windows(2).all(|pair| pair[1].1 == pair[0].1 * pair[0].0 as isize) {
            Decoder::Scale(
                digits.iter().map(|&(len, _)| len).product(),
                digits.first().map_or(0, |&(_, stride)| stride),
            )
        } else {
            Decoder::Digits(digits)
        };
        let pooled = |dim: &usize| indices.order.contains(dim);
        let origins = (0..axes.len()).map(|dim| (taps || !pooled(&dim)).then(|| axes[dim].forward().clone())).collect();
        // The pooled dims are walked in the array's own order, so that it is the later of two values that stays.
        let mut order: Vec<usize> = (0..axes.len()).collect();
        (0..axes.len()).filter(pooled).zip(&indices.order).for_each(|(position, &dim)| order[position] = dim);
        Self { kernel, decoder, strides, len: product(shape), origins, order, gathers: false, strict }
    }

    /// The reverse of unpooling to such a target.
    pub fn gathering(kernel: ScatterKernel, axes: &[Axis], indices: &Indices) -> Self {
        Self { gathers: true, ..Self::new(kernel, axes, indices, true) }
    }

    /// Zeroes the tile of the result, and moves each value to where its index says.
    ///
    /// # Safety
    /// `walk` is valid, and its result has the target's strides. If that has gaps, no index leads into one.
    unsafe fn scatter(&self, tile: &Tile<'_>, walk: &Walk<'_>, workspace: &mut Workspace) {
        let size = walk.step.dst.size;
        let offsets = workspace.caches[walk.number].lists::<Vec<isize>>();
        let prefetcher = &raw mut workspace.prefetcher;
        let base = tile.windows.iter().zip(&self.strides).map(|(range, stride)| range.start as isize * stride).sum();
        let levels = &levels(walk, self, &tile.cells, base, |level| level.src, offsets);
        let last = tile.windows.iter().zip(&self.strides).map(|(range, &stride)| (range.len() - 1) * stride as usize);
        let at = walk.at;
        let len = last.sum::<usize>() + 1;
        let mut runs = Nest::default();
        walk.loops.iter().for_each(|level| runs.push(Loop::new(level.len, 0, level.dst)));
        let run = runs.pop_if(|run| run.dst == size as isize).len;
        let block = at.src.cast_mut();
        let decoder = &self.decoder;
        let strayed = Cell::new(false);
        // SAFETY: the target is this tile of the result, and the kernel only reads the block.
        unsafe {
            runs.for_each(at, |at| at.dst.write_bytes(0, run * size));
            self.move_cells(
                tile,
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

    /// Reads each result from where its index says.
    ///
    /// # Safety
    /// `walk` is valid, and its input is the start of the target.
    unsafe fn gather(&self, tile: &Tile<'_>, walk: &Walk<'_>, workspace: &mut Workspace) {
        let offsets = workspace.caches[walk.number].lists::<Vec<isize>>();
        let prefetcher = &raw mut workspace.prefetcher;
        let levels = &levels(walk, self, &tile.windows, 0, |level| level.dst, offsets);
        let at = walk.at;
        let decoder = &self.decoder;
        let target = at.src.cast_mut();
        let len = self.len;
        let strayed = Cell::new(false);
        // SAFETY: the kernel only reads the target.
        unsafe {
            self.move_cells(
                tile,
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
    /// The conditions of [`ScatterArgs`].
    unsafe fn move_cells(&self, tile: &Tile<'_>, args: &ScatterArgs<'_>) {
        // SAFETY: the caller vouches for the block, its indices and the target.
        unsafe { (self.kernel)(args) };
        if self.strict && args.strayed.get() {
            tile.out_of_range.store(true, Relaxed);
        }
    }
}

impl Action for Scatter {
    fn name(&self) -> Choice {
        Choice(if self.gathers { "Gather" } else { "Scatter" })
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        // SAFETY: the method has given the step operands that suit its direction.
        unsafe { if self.gathers { self.gather(tile, walk, workspace) } else { self.scatter(tile, walk, workspace) } }
    }
}

/// Lists the offset in the target of each position in `ranges`, less `base`. `stride` picks the block's from a loop.
fn levels(
    walk: &Walk<'_>,
    scatter: &Scatter,
    ranges: &[Range<usize>],
    base: isize,
    stride: fn(&Loop) -> isize,
    offsets: &mut Vec<isize>,
) -> PerAxis<ScatterLevel> {
    offsets.clear();
    let mut levels = PerAxis::<ScatterLevel>::new();
    let mut unlisted = false;
    for &dim in &scatter.order {
        let range = &ranges[dim];
        let start = offsets.len();
        let scale = scatter.strides[dim];
        let cell_stride = stride(&walk.loops[dim]);
        let index_stride = walk.loops[dim].src2;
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
