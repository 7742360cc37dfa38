//! Runs a stencil on a tile: once for the inside, and once for each edge and corner, where fewer taps are real.

use super::nest::Nest;
use super::tile::{Block, Tile};
use crate::geometry::Segment;
use crate::kernel::stencil::StencilArgs;
use crate::kernel::{Cursor, Loop};
use crate::simd::Widths;

impl Tile<'_> {
    /// # Safety
    /// `block` is valid, with the tile's cells in its input and its windows in its result along `dims`.
    pub(super) unsafe fn stencil(
        &self,
        block: &mut Block,
        kernel: &Widths<StencilArgs>,
        size: usize,
        dims: &[(usize, Vec<Segment>)],
        taps: &mut Vec<isize>,
    ) {
        taps.clear();
        taps.push(0);
        let at = block.at;
        // SAFETY: passed on.
        unsafe { Parts { tile: self, block, kernel, size: size as isize, taps }.run(dims, at, 0) }
    }
}

struct Parts<'a> {
    tile: &'a Tile<'a>,
    block: &'a mut Block,
    kernel: &'a Widths<StencilArgs>,
    size: isize,
    /// A stack of lists: the taps of the first dim, of the first two, and so on.
    taps: &'a mut Vec<isize>,
}

impl Parts<'_> {
    /// Runs every combination of one segment from each of `dims`. The taps so far start at `top` of the stack.
    unsafe fn run(&mut self, dims: &[(usize, Vec<Segment>)], at: Cursor, top: usize) {
        let [(dim, segments), rest @ ..] = dims else {
            // SAFETY: each pooled dim's loop now covers one segment, and the taps are real throughout it.
            return unsafe { self.call(at, top) };
        };
        let (windows, cells) = (&self.tile.windows[*dim], &self.tile.cells[*dim]);
        let sliding = self.tile.sweep.axes[*dim].sliding().expect("only sliding windows have segments");
        let (whole, end) = (self.block.loops[*dim], self.taps.len());
        for segment in segments {
            let part = segment.windows.start.max(windows.start)..segment.windows.end.min(windows.end);
            if part.is_empty() {
                continue;
            }
            for earlier in top..end {
                for tap in segment.taps.clone() {
                    let cell = sliding.position(part.start, tap) as isize - cells.start as isize;
                    self.taps.push(self.taps[earlier] + cell * whole.from);
                }
            }
            let from = whole.from.wrapping_mul(sliding.stride as isize);
            self.block.loops[*dim] = Loop { len: part.len(), from, ..whole };
            // SAFETY: passed on.
            unsafe { self.run(rest, at.advanced(&Loop { from: 0, ..whole }, part.start - windows.start), end) };
            self.taps.truncate(end);
        }
        self.block.loops[*dim] = whole;
    }

    unsafe fn call(&self, at: Cursor, top: usize) {
        let mut nest = Nest::default();
        self.block.nest(&mut nest, None);
        let mut run = nest.pop_if(|run| run.to == self.size && (run.from == self.size || run.from == 2 * self.size));
        let kernel = self.kernel.fitting(run.len);
        if run.len == 1 {
            // A kernel of one lane takes any strides.
            run = nest.pop();
        }
        let (rows, planes) = (nest.pop(), nest.pop());
        let taps = &raw const self.taps[top..];
        // SAFETY: the kernel fits the run, and the caller vouches for the loops and taps.
        nest.for_each(at, |at| unsafe { kernel.call(&StencilArgs { at, planes, rows, run, taps, ahead: 0 }) });
    }
}
