//! Runs a stencil on a tile: once for the inside, and once for each edge and corner, where fewer taps are real.

use super::nest::{Cost, Nest};
use super::scratch::Workspace;
use super::{Block, Tile};
use crate::kernel::ahead::Ahead;
use crate::kernel::shuffled::{Group, ShuffledArgs};
use crate::kernel::slide::{Slide, SlideArgs};
use crate::kernel::stencil::{Setting, StencilArgs, Tap};
use crate::kernel::{Cursor, Loop};
use crate::plan::groups::float_bits;
use crate::plan::route::Method;
use crate::plan::step::{Constant, SlideDim, StencilDim, StencilStep, Step};
use crate::threads::Checkpoint;
use std::ops::Range;

impl Tile<'_> {
    /// # Safety
    /// `block` is valid, with the tile's cells in its input and its windows in its other operands along the step's dims.
    pub(super) unsafe fn stencil(
        &self,
        block: &mut Block,
        places: &Step,
        step: &StencilStep,
        workspace: &mut Workspace,
        notes: usize,
    ) {
        let (size, tags) = (
            step.stencils.size,
            places.with.as_ref().filter(|with| Some(with.pooled) == places.from.as_ref().map(|from| from.pooled)),
        );
        if let Some(tags) = tags {
            // They are laid out like the input, so a cell's address leads to its tag.
            block.at.with = block.at.with.wrapping_sub(block.at.from.addr() / (size / tags.size));
            block.loops.iter_mut().for_each(|level| level.with = 0);
        }
        let groups = step.line.as_ref().map(|line| {
            // The groups take the place of the line's loops.
            block.loops[line.dim..].fill(Loop::ONCE);
            let alike = self.sweep.axes[line.dim].first_alike(&self.windows[line.dim]);
            &line.groups.iter().find(|(windows, _)| *windows == alike).expect("every tile has its groups").1[..]
        });
        let (taps, ahead) = (&mut workspace.notes[notes].taps, &raw mut workspace.ahead);
        taps.clear();
        taps.push(Tap { offset: 0, tag: 0 });
        let tag_size = tags.or(places.also.as_ref()).map_or(size, |tags| tags.size);
        let (at, collects, checkpoint) = (block.at, tags.is_some(), &mut workspace.checkpoint);
        let mut parts = Parts { tile: self, block, step, groups, tag_size, collects, taps, ahead, checkpoint };
        // SAFETY: passed on.
        unsafe { parts.run(&step.dims, at, 0) }
    }
}

struct Parts<'a> {
    tile: &'a Tile<'a>,
    block: &'a mut Block,
    step: &'a StencilStep,
    groups: Option<&'a [Group]>,
    /// The bytes of a tag in memory, and whether tags are read.
    tag_size: usize,
    collects: bool,
    /// A stack of lists: the taps of the first dim, of the first two, and so on.
    taps: &'a mut Vec<Tap>,
    ahead: *mut Ahead,
    checkpoint: &'a mut Checkpoint,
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
                self.checkpoint.pass(segment.taps);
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

    unsafe fn call(&mut self, at: Cursor, top: usize) {
        let (stencils, taps, ahead) = (&self.step.stencils, &raw const self.taps[top..], self.ahead);
        let (constant, counted) = match self.step.constant {
            Constant::Bits(bits) => (bits, false),
            Constant::Cells => (float_bits(taps.len() as f64, stencils.size), true),
        };
        let setting =
            Setting { constant, counted, bytes: self.tag_size < stencils.size, doubted: &self.tile.shared.doubted };
        if let Some(slide) = &self.step.slide {
            // SAFETY: passed on.
            return unsafe { self.slide(slide, at, taps, setting) };
        }
        let mut nest = Nest::default();
        self.block.nest(&mut nest, None);
        if let (Some(groups), Some(kernel)) = (self.groups, &stencils.shuffled) {
            let (rows, planes) = (nest.pop(), nest.pop());
            // Rows are taken several at a time, so of the two loops that should not be the one that is too short.
            let (rows, planes) = if rows.len < 4 && rows.len < planes.len { (planes, rows) } else { (rows, planes) };
            // SAFETY: the groups were made for this tile's line, and the caller vouches for the loops and taps.
            return nest.for_each(at, |at| unsafe {
                kernel.call(&ShuffledArgs { at, planes, rows, groups, taps, setting, ahead })
            });
        }

        let (size, totals) = (stencils.size as isize, self.tile.sweep.totals.is_some());
        let mut run = nest.pop_if(|run| {
            let beside = |stride, size| stride == 0 || stride == size;
            let contiguous = if totals {
                run.with == size
            } else {
                run.to == size && beside(run.with, size) && beside(run.also, self.tag_size as isize)
            };
            contiguous && (run.from == size || (run.from == 2 * size && !self.collects))
        });
        let kernel = stencils.across.fitting(run.len);
        if run.len == 1 {
            // A kernel of one lane takes any strides.
            run = nest.pop();
        }
        let (rows, planes) = (nest.pop_if(|rows| !totals || rows.to == 0), nest.pop());
        let cost = Cost { lanes: kernel.lanes, cycles: taps.len() * stencils.effort as usize };
        // SAFETY: the kernel fits the run, and the caller vouches for the loops and taps.
        nest.for_each_piece(at, [planes, rows, run], cost, self.checkpoint, |at, [planes, rows, run]| unsafe {
            kernel.call(&StencilArgs { at, planes, rows, run, taps, setting, ahead })
        });
    }

    unsafe fn slide(&self, step: &SlideDim, at: Cursor, taps: *const [Tap], setting: Setting) {
        let (Tile { sweep, windows, cells, .. }, dim) = (self.tile, step.dim);
        let (axis, size) = (&sweep.axes[dim], self.step.stencils.size as isize);
        let lead = (cells[dim].start as i64 - axis.origin(windows[dim].start)) as usize;
        let slide = Slide { along: self.block.loops[dim], kernel: axis.extent(), lead, cells: cells[dim].len() };
        let mut nest = Nest::default();
        let len = if step.method == Method::Doubling {
            self.block.loops[..dim].iter().for_each(|&level| nest.push(level));
            cells[dim + 1..].iter().map(Range::len).product()
        } else {
            self.block.nest(&mut nest, Some(dim));
            nest.pop_if(|run| self.groups.is_none() && (run.from, run.to) == (size, size)).len
        };
        let (kernel, planes, groups, ahead) =
            (step.kernels.fitting(len), nest.pop(), self.groups.unwrap_or(&[]), self.ahead);
        // SAFETY: the router has checked the kernel's conditions, and the caller vouches for the loops and taps.
        nest.for_each(at, |at| unsafe {
            kernel.call(&SlideArgs { at, planes, slide, len, groups, taps, setting, ahead })
        });
    }
}
