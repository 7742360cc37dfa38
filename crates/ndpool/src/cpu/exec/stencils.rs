//! Runs a stencil on a tile: once for the inside, and once for each edge and corner, where fewer taps are real.

use super::nest::{Cost, Nest};
use super::scratch::{StepCache, Workspace};
use super::tile::{Tile, Walk};
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::shuffled::{Group, ShuffledArgs};
use crate::cpu::kernel::loops::slide::{Slide, SlideArgs};
use crate::cpu::kernel::loops::stencil::{Setting, StencilArgs, Tap};
use crate::cpu::kernel::numbers::real::float_bits;
use crate::cpu::kernel::prefetch::Prefetcher;
use crate::cpu::schedule::loops::Algorithm;
use crate::cpu::schedule::steps::{Constant, SlideDim, StencilDim, StencilStep, Step};
use crate::cpu::simd::Compiled;
use crate::cpu::threads::Checkpoint;
use std::ops::Range;

impl Tile<'_> {
    /// # Safety
    /// `walk` is valid, with the tile's cells in its input and its windows in its other operands along the step's dims.
    pub(super) unsafe fn stencil(
        &self,
        walk: &mut Walk,
        operands: &Step,
        step: &StencilStep,
        workspace: &mut Workspace,
        number: usize,
    ) {
        let (size, tap_indices) = (
            step.stencils.size,
            operands.src2.as_ref().filter(|src2| Some(src2.pooled) == operands.src.as_ref().map(|src| src.pooled)),
        );
        if let Some(tap_indices) = tap_indices {
            // They are laid out like the input, so a cell's address leads to its tap index.
            walk.at.src2 = walk.at.src2.wrapping_sub(walk.at.src.addr() / (size / tap_indices.size));
            walk.loops.iter_mut().for_each(|level| level.src2 = 0);
        }
        let groups = step.line.as_ref().map(|line| {
            // The groups take the place of the line's loops.
            walk.loops[line.dim..].fill(Loop::ONCE);
            let alike = self.pass.axes[line.dim].first_alike(&self.windows[line.dim]);
            &line.groups.iter().find(|(windows, _)| *windows == alike).expect("every tile has its groups").1[..]
        });
        let index_size = tap_indices.or(operands.dst2.as_ref()).map_or(size, |tap_indices| tap_indices.size);
        let (at, collects) = (walk.at, tap_indices.is_some());
        let mut parts = Parts { groups, index_size, collects, ..Parts::new(self, walk, step, workspace, number) };
        // A window starts as one tap, which each dim multiplies.
        parts.taps.push(Tap { offset: 0, tap_index: 0 });
        parts.places.extend(step.footprint.as_ref().map(|_| 0));
        // SAFETY: `walk` is valid, and each tap so far is the cell itself.
        unsafe { parts.run(&step.dims, at, 0) }
    }

    /// Runs a stencil that is not shuffled with these taps, whatever its dims.
    ///
    /// # Safety
    /// `walk` is valid at each tap.
    pub(super) unsafe fn listed_taps(
        &self,
        walk: &mut Walk,
        step: &StencilStep,
        taps: impl Iterator<Item = Tap>,
        workspace: &mut Workspace,
        number: usize,
    ) {
        let at = walk.at;
        let mut parts = Parts::new(self, walk, step, workspace, number);
        parts.taps.extend(taps);
        // SAFETY: that is the precondition.
        unsafe { parts.call(at, 0) }
    }
}

struct Parts<'a> {
    tile: &'a Tile<'a>,
    walk: &'a mut Walk,
    step: &'a StencilStep,
    groups: Option<&'a [Group]>,
    /// The bytes of a tap index in memory, and whether those are read.
    index_size: usize,
    collects: bool,
    /// A stack of lists: the taps of the first dim, of the first two, and so on.
    taps: &'a mut Vec<Tap>,
    /// With a footprint, the place of each of those before the last dim's.
    places: &'a mut Vec<usize>,
    prefetcher: *mut Prefetcher,
    checkpoint: &'a mut Checkpoint,
    /// As in [`SlideArgs`].
    room: *mut u8,
}

impl<'a> Parts<'a> {
    /// It has no taps yet, and no tap indices.
    #[inline]
    fn new(
        tile: &'a Tile<'a>,
        walk: &'a mut Walk,
        step: &'a StencilStep,
        workspace: &'a mut Workspace,
        number: usize,
    ) -> Self {
        let room = step.slide.as_ref().map_or(std::ptr::null_mut(), |slide| workspace.buffer(slide.room, 0));
        let Workspace { caches, prefetcher, checkpoint, .. } = workspace;
        let StepCache { taps, places, .. } = &mut caches[number];
        taps.clear();
        places.clear();
        Self {
            tile,
            walk,
            step,
            groups: None,
            index_size: step.stencils.size,
            collects: false,
            taps,
            places,
            prefetcher,
            checkpoint,
            room,
        }
    }

    /// Runs every combination of one segment from each of `dims`. The taps so far start at `top` of the stack.
    ///
    /// # Safety
    /// Along the earlier dims, those taps are real cells throughout the loops from `at`.
    unsafe fn run(&mut self, dims: &[StencilDim], at: Cursor, top: usize) {
        let [StencilDim { dim, segments, tap_index }, rest @ ..] = dims else {
            // SAFETY: each pooled dim's loop now covers one segment, and the taps are real throughout it.
            return unsafe { self.call(at, top) };
        };
        let (windows, cells) = (&self.tile.windows[*dim], &self.tile.cells[*dim]);
        let (whole, end, step) = (self.walk.loops[*dim], self.taps.len(), segments.window_step);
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
            let (taps, tap_step) = (0..segment.taps as i64, segments.tap_step);
            for number in top..end {
                self.checkpoint.pass(segment.taps);
                let earlier = self.taps[number];
                let further = |tap: i64| Tap {
                    offset: earlier.offset + (first_cell + tap * segments.dilation as i64) as isize * whole.src,
                    tap_index: earlier
                        .tap_index
                        .wrapping_add((segment.first_tap + tap * tap_step).wrapping_mul(*tap_index)),
                };
                let Some(footprint) = &self.step.footprint else {
                    self.taps.extend(taps.clone().map(further));
                    continue;
                };
                let stride = footprint.stride(self.step.dims.len() - dims.len()) as i64;
                let place = |tap: i64| self.places[number] as i64 + (segment.first_tap + tap * tap_step) * stride;
                let first = place(0);
                if !rest.is_empty() {
                    self.taps.extend(taps.clone().map(further));
                    self.places.extend(taps.clone().map(|tap| (first + tap * tap_step * stride) as usize));
                } else if tap_step == 1 {
                    let places = footprint.places_in(first as usize..first as usize + segment.taps);
                    self.taps.extend(places.map(|place| further(place as i64 - first)));
                } else {
                    self.taps.extend(taps.clone().filter(|&tap| footprint.has(place(tap) as usize)).map(further));
                }
            }
            let [_, dst, src2, dst2] = whole.strides().map(|stride| stride.wrapping_mul(step as isize));
            let src = whole.src.wrapping_mul(segments.stride as isize);
            self.walk.loops[*dim] = Loop { len: part.len(), src, dst, src2, dst2 };
            let skipped = segment.first_window + part.start * step - windows.start;
            // SAFETY: this dim's loop now covers one segment, whose taps are all real.
            unsafe { self.run(rest, at.advanced(&Loop { src: 0, ..whole }, skipped), end) };
            self.taps.truncate(end);
            self.places.truncate(end);
        }
        self.walk.loops[*dim] = whole;
    }

    /// Runs the kernel with the taps from `top` of the stack.
    ///
    /// # Safety
    /// They are real cells throughout the loops from `at`.
    unsafe fn call(&mut self, at: Cursor, top: usize) {
        let (stencils, taps, prefetcher) = (&self.step.stencils, &raw const self.taps[top..], self.prefetcher);
        let (constant, counted) = match self.step.constant {
            Constant::Bits(bits) => (bits, false),
            Constant::Cells => (float_bits(taps.len() as f64, stencils.size), true),
        };
        let setting = Setting {
            constant,
            counted,
            bytes: self.index_size < stencils.size,
            out_of_range: self.tile.out_of_range,
            query: stencils.query,
        };
        if let Some(slide) = &self.step.slide {
            // SAFETY: the taps are real, by this function's precondition.
            return unsafe { self.slide(slide, at, taps, setting) };
        }
        if matches!(self.step.algorithm, Algorithm::Pixels | Algorithm::Gathered) {
            // SAFETY: the taps are real, and the scheduler has seen that the line is contiguous.
            return unsafe { self.strided_line(at, taps, setting) };
        }
        let mut nest = Nest::default();
        self.walk.nest(&mut nest, None);
        if let (Some(groups), Some(kernel)) = (self.groups, &stencils.shuffled) {
            let (rows, planes) = (nest.pop(), nest.pop());
            // Rows are taken several at a time, so of the two loops that should not be the one that is too short.
            let (rows, planes) = if rows.len < 4 && rows.len < planes.len { (planes, rows) } else { (rows, planes) };
            // SAFETY: the groups were made for this tile's line, and the taps are real.
            return nest.for_each(at, |at| unsafe {
                kernel.call(&ShuffledArgs { at, planes, rows, groups, taps, setting, prefetcher })
            });
        }

        let (size, totals) = (stencils.size as isize, self.tile.pass.totals.is_some());
        let mut run = nest.pop_if(|run| {
            let beside = |stride, size| stride == 0 || stride == size;
            let contiguous = if totals {
                run.src2 == size
            } else {
                run.dst == size && beside(run.src2, size) && beside(run.dst2, self.index_size as isize)
            };
            contiguous && (run.src == size || (run.src == 2 * size && stencils.strides && !self.collects))
        });
        let kernel = stencils.across.fitting(run.len);
        if run.len == 1 {
            // A kernel of one lane takes any strides.
            run = nest.pop();
        }
        let (rows, planes) = (nest.pop_if(|rows| !totals || rows.dst == 0), nest.pop());
        let cost = Cost { lanes: kernel.lanes, cycles: taps.len() * stencils.effort as usize };
        // SAFETY: the kernel fits the run, and the taps are real.
        nest.for_each_piece(at, [planes, rows, run], cost, self.checkpoint, |at, [planes, rows, run]| unsafe {
            kernel.call(&StencilArgs { at, planes, rows, run, taps, setting, prefetcher })
        });
    }

    /// Runs a loop whose vectors reach past a window. The last few windows, which have none after them, get narrower ones.
    ///
    /// # Safety
    /// The taps are real cells throughout the loops from `at`. The step's one dim is a contiguous line on both sides.
    unsafe fn strided_line(&self, at: Cursor, taps: *const [Tap], setting: Setting) {
        let (dim, stencils, mut nest) = (self.step.dims[0].dim, &self.step.stencils, Nest::default());
        let (line, channels) =
            (self.walk.loops[dim], self.walk.loops[dim + 1..].iter().map(|level| level.len).product());
        self.walk.loops[..dim].iter().for_each(|&level| nest.push(level));
        let (planes, size, prefetcher) = (nest.pop(), stencils.size as isize, self.prefetcher);
        let call = |kernel: &Compiled<StencilArgs>, first: usize, rows: Loop, run: Loop| {
            // SAFETY: each vector ends within the results of the line, and within the cells that those read.
            nest.for_each(at.advanced(&line, first), |at| unsafe {
                kernel.call(&StencilArgs { at, planes, rows, run, taps, setting, prefetcher })
            })
        };
        let (first, rest) = (|len| Loop { len, ..line }, |done| Loop { len: line.len - done, ..line });
        match (self.step.algorithm, &stencils.pixels, &stencils.gathered) {
            (Algorithm::Pixels, Some(kernel), _) => {
                let wide = (line.len + 1).saturating_sub(kernel.lanes.div_ceil(channels));
                call(kernel, 0, first(wide), Loop::new(kernel.lanes, size, size));
                call(stencils.across.fitting(channels), wide, rest(wide), Loop::new(channels, size, size));
            }
            (_, _, Some(kernels)) => {
                let wide = line.len - usize::from(taps.len() * stencils.size < 16);
                for (start, run) in [(0, first(wide)), (wide, rest(wide))].into_iter().filter(|(_, run)| run.len > 0) {
                    call(kernels.fitting(run.len), start, Loop::ONCE, run);
                }
            }
            _ => unreachable!("the loop was chosen among those that exist"),
        }
    }

    /// # Safety
    /// The taps are real cells throughout the loops from `at`.
    unsafe fn slide(&self, step: &SlideDim, at: Cursor, taps: *const [Tap], setting: Setting) {
        let (Tile { pass, windows, cells, .. }, dim) = (self.tile, step.dim);
        let (axis, size) = (&pass.axes[dim], self.step.stencils.size as isize);
        let lead = (cells[dim].start as i64 - axis.origin(windows[dim].start)) as usize;
        let slide = Slide { along: self.walk.loops[dim], kernel: axis.extent(), lead, cells: cells[dim].len() };
        let mut nest = Nest::default();
        let len = if self.step.algorithm.takes_a_line() && self.groups.is_none() {
            self.walk.loops[..dim].iter().for_each(|&level| nest.push(level));
            cells[dim + 1..].iter().map(Range::len).product()
        } else {
            self.walk.nest(&mut nest, Some(dim));
            nest.pop_if(|run| self.groups.is_none() && (run.src, run.dst) == (size, size)).len
        };
        let (kernel, planes, groups, prefetcher) =
            (step.kernels.fitting(len), nest.pop(), self.groups.unwrap_or(&[]), self.prefetcher);
        // SAFETY: the scheduler has checked the kernel's conditions, and the taps are real.
        nest.for_each(at, |at| unsafe {
            kernel.call(&SlideArgs { at, planes, slide, len, groups, taps, setting, room: self.room, prefetcher })
        });
    }
}
