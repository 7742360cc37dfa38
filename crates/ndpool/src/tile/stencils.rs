//! Runs a stencil on a tile: once for the inside, and once for each edge and corner, where fewer taps are real.

use super::nest::Nest;
use super::{Block, Tile};
use crate::kernel::ahead::Ahead;
use crate::kernel::stencil::{StencilArgs, Tap};
use crate::kernel::{Cursor, Loop};
use crate::plan::step::{StencilDim, StencilStep};

impl Tile<'_> {
    /// # Safety
    /// `block` is valid, with the tile's cells in its input and its windows in its other operands along the step's dims.
    pub(super) unsafe fn stencil(
        &self,
        block: &mut Block,
        step: &StencilStep,
        size: usize,
        taps: &mut Vec<Tap>,
        ahead: &mut Ahead,
    ) {
        taps.clear();
        taps.push(Tap { offset: 0, tag: 0 });
        let at = block.at;
        // SAFETY: passed on.
        unsafe { Parts { tile: self, block, step, size: size as isize, taps, ahead }.run(&step.dims, at, 0) }
    }
}

struct Parts<'a> {
    tile: &'a Tile<'a>,
    block: &'a mut Block,
    step: &'a StencilStep,
    size: isize,
    /// A stack of lists: the taps of the first dim, of the first two, and so on.
    taps: &'a mut Vec<Tap>,
    ahead: *mut Ahead,
}

impl Parts<'_> {
    /// Runs every combination of one segment from each of `dims`. The taps so far start at `top` of the stack.
    unsafe fn run(&mut self, dims: &[StencilDim], at: Cursor, top: usize) {
        let [StencilDim { dim, segments, tag }, rest @ ..] = dims else {
            // SAFETY: each pooled dim's loop now covers one segment, and the taps are real throughout it.
            return unsafe { self.call(at, top) };
        };
        let (windows, cells) = (&self.tile.windows[*dim], &self.tile.cells[*dim]);
        let (whole, end, step) = (self.block.loops[*dim], self.taps.len(), segments.window_step);
        for segment in &segments.list {
            let before = |window: usize| {
                let distance = window.saturating_sub(segment.first_window);
                if step == 1 { distance } else { distance.div_ceil(step) }.min(segment.windows)
            };
            let part = before(windows.start)..before(windows.end);
            if part.is_empty() {
                continue;
            }
            let first_cell = segment.first_cell + (part.start * segments.stride) as i64 - cells.start as i64;
            for earlier in top..end {
                let earlier = self.taps[earlier];
                self.taps.extend((0..segment.taps as i64).map(|tap| Tap {
                    offset: earlier.offset + (first_cell + tap * segments.dilation as i64) as isize * whole.from,
                    tag: earlier.tag.wrapping_add((segment.first_tap + tap * segments.tap_step).wrapping_mul(*tag)),
                }));
            }
            let [_, to, with, also] = whole.strides().map(|stride| stride.wrapping_mul(step as isize));
            let from = whole.from.wrapping_mul(segments.stride as isize);
            self.block.loops[*dim] = Loop { len: part.len(), from, to, with, also };
            let skipped = segment.first_window + part.start * step - windows.start;
            // SAFETY: passed on.
            unsafe { self.run(rest, at.advanced(&Loop { from: 0, ..whole }, skipped), end) };
            self.taps.truncate(end);
        }
        self.block.loops[*dim] = whole;
    }

    unsafe fn call(&self, at: Cursor, top: usize) {
        let (size, totals) = (self.size, self.tile.sweep.totals.is_some());
        let mut nest = Nest::default();
        self.block.nest(&mut nest, None);
        let mut run = nest.pop_if(|run| {
            let beside = |stride| stride == 0 || stride == size;
            let contiguous =
                if totals { run.with == size } else { run.to == size && beside(run.with) && beside(run.also) };
            contiguous && (run.from == size || run.from == 2 * size)
        });
        let kernel = self.step.kernel.fitting(run.len);
        if run.len == 1 {
            // A kernel of one lane takes any strides.
            run = nest.pop();
        }
        let (rows, planes) = (nest.pop_if(|rows| !totals || rows.to == 0), nest.pop());
        let (taps, ahead) = (&raw const self.taps[top..], self.ahead);
        // SAFETY: the kernel fits the run, and the caller vouches for the loops and taps.
        nest.for_each(at, |at| unsafe { kernel.call(&StencilArgs { at, planes, rows, run, taps, ahead }) });
    }
}
