//! Runs a scan on a tile: van Herk's loop as it is, or on cells that are first rearranged to fill its vectors.

use super::nest::Nest;
use super::scratch::{Workspace, allocated};
use super::tile::{Tile, Walk};
use crate::array::debug_check;
use crate::cpu::kernel::compiled::Scan;
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::horizontal::MAX_VECTORS;
use crate::cpu::kernel::loops::van_herk::ScanArgs;
use crate::cpu::kernel::prefetch::Prefetcher;
use crate::cpu::schedule::loops::ScanAlgorithm;
use crate::cpu::schedule::steps::{ScanStep, Step};
use crate::cpu::simd::Compiled;
use crate::cpu::tuning::{WRAPPED_CELLS, WRAPPED_VECTORS};
use crate::geometry::{Axis, Span};
use std::ops::Range;

/// Windows as a scan takes them. Dilated ones fall into phases, each with its cells on a grid of its own.
#[derive(Default)]
pub(super) struct WindowList {
    /// Counted in steps along the grid, one phase after another.
    windows: Vec<Range<usize>>,
    /// For each phase, the first cell of its grid and its part of `windows`.
    phases: Vec<(usize, Range<usize>)>,
}

impl WindowList {
    pub fn bytes(&self) -> usize {
        allocated(&self.windows) + allocated(&self.phases)
    }

    /// Lists `windows` of an axis, for a block that starts at the cell `origin`.
    fn fill(&mut self, axis: &Axis, windows: &Range<usize>, origin: usize) {
        let (step, period) = (axis.dilation(), axis.period());
        self.windows.clear();
        self.phases.clear();
        for first_window in windows.clone().take(period) {
            let (start, mut grid) = (self.windows.len(), 0);
            let mut push = |Span { first, cells }| {
                let mut first = first.saturating_sub(origin);
                if step > 1 && cells > 0 {
                    (first, grid) = (first / step, first % step);
                }
                self.windows.push(first..first + cells);
            };
            match period {
                1 => axis.spans(windows.clone()).for_each(push),
                _ => (first_window..windows.end).step_by(period).for_each(|window| push(axis.span(window))),
            }
            self.phases.push((grid, start..self.windows.len()));
        }
    }
}

/// A pooled dim, with the loops outside and inside it.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub at: Cursor,
    pub planes: Loop,
    pub along: Loop,
    /// The contiguous cells at each position along the dim.
    pub across: usize,
}

pub(super) struct Scanner<'a> {
    pub step: &'a ScanStep,
    pub axis: &'a Axis,
    pub windows: &'a Range<usize>,
    /// The cell of the axis at which the block starts.
    pub origin: usize,
    pub workspace: &'a mut Workspace,
    pub number: usize,
    /// As in [`ScanArgs`].
    lane_stride: isize,
    room: *mut [u8],
    pub prefetcher: *mut Prefetcher,
}

impl Tile<'_> {
    /// # Safety
    /// `walk` is valid, with the tile's cells in its input and its windows in its result along the step's dim.
    pub(super) unsafe fn scan(
        &self,
        walk: &Walk,
        operands: &Step,
        step: &ScanStep,
        workspace: &mut Workspace,
        number: usize,
    ) {
        let (dim, [read, size]) = (step.dim, [step.first.src_size, step.first.dst_size].map(|size| size as isize));
        debug_check!(
            operands.src.as_ref().is_some_and(|src| src.size == step.first.src_size)
                && operands.dst.size == step.first.dst_size
        );
        let (mut nest, mut along, mut lane_stride) = (Nest::default(), walk.loops[dim], read);
        let across = if step.algorithm == ScanAlgorithm::VanHerk {
            walk.nest(&mut nest, Some(dim));
            let gathers = step.first.ends.is_some_and(|ends| !ends.reads_cells);
            let run = nest.pop_if(|run| (gathers || run.src == read) && (run.dst, run.src2) == (size, 0));
            lane_stride = run.src;
            run.len
        } else {
            // The scheduler has seen that the dim is contiguous, with all that lies inside it.
            let mut dims = walk.dims();
            dims.by_ref().take_while(|&outer| outer != dim).for_each(|outer| nest.push(walk.loops[outer]));
            let across: usize = dims.map(|inner| walk.loops[inner].len).product();
            (along.src, along.dst) = (across as isize * read, across as isize * size);
            across
        };
        if across == 0 {
            return;
        }
        let (planes, axis, windows, origin) =
            (nest.pop(), &self.pass.axes[dim], &self.windows[dim], self.cells[dim].start);
        // Apart from the workspace, which the scanner borrows.
        let mut own = std::mem::take(&mut workspace.prefetcher);
        let prefetcher = &raw mut own;
        let room = std::ptr::slice_from_raw_parts_mut(workspace.buffer(step.room, 0), self.pass.buffers[step.room]);
        let mut scanner = Scanner { step, axis, windows, origin, prefetcher, workspace, number, lane_stride, room };
        nest.for_each(walk.at, |at| {
            let lines = Lines { at, planes, along, across };
            // SAFETY: the lines are part of the block, and dense where the method needs that.
            unsafe {
                match step.algorithm {
                    ScanAlgorithm::VanHerk => scanner.van_herk(lines, windows),
                    ScanAlgorithm::Horizontal => scanner.horizontal(lines),
                    ScanAlgorithm::Wrapped => scanner.wrapped(lines),
                    ScanAlgorithm::Stacked => scanner.stacked(lines),
                    ScanAlgorithm::Fill => scanner.fill(lines),
                    ScanAlgorithm::BufferedDoubling => {
                        scanner.double(lines, step.doubling.as_ref().expect("the method has one"))
                    }
                }
            }
        });
        workspace.prefetcher = own;
    }
}

impl Scanner<'_> {
    /// Reduces `windows`, which count cells from the start of `lines`.
    ///
    /// # Safety
    /// The windows' cells are valid, and of the type that the scan reads. So is a result for each window.
    unsafe fn call(&self, scan: &Scan, lines: Lines, windows: &[Range<usize>]) {
        let Lines { at, planes, along, across: len } = lines;
        let args = ScanArgs {
            at,
            planes,
            windows,
            cell_stride: along.src,
            mask_stride: along.src2,
            result_stride: along.dst,
            len,
            lane_stride: if self.step.algorithm == ScanAlgorithm::VanHerk {
                self.lane_stride
            } else {
                scan.src_size as isize
            },
            ends: scan.ends.unwrap_or_default(),
            room: self.room,
            prefetcher: self.prefetcher,
        };
        // SAFETY: the kernel fits, and the cells are valid.
        unsafe { scan.kernels.fitting(len).call(&args) }
    }

    /// Reduces some of the tile's windows, with the kernel as it is.
    ///
    /// # Safety
    /// The lines are valid, and start at the tile's first cell and first result.
    unsafe fn van_herk(&mut self, lines: Lines, windows: &Range<usize>) {
        if windows.is_empty() {
            return;
        }
        let Lines { at, along, .. } = lines;
        let at = at.advanced(&Loop { src: 0, src2: 0, ..along }, windows.start - self.windows.start);
        let at = at.advanced(&Loop { dst: 0, ..along }, self.axis.cells_with_halo(windows).start - self.origin);
        // SAFETY: `at` is now at the first of these windows and of their cells.
        unsafe { self.by_list(Lines { at, ..lines }, windows) }
    }

    /// Reduces some windows, by way of a list of their cells.
    ///
    /// # Safety
    /// The lines are valid, and start at the first cell and the first result of these windows.
    unsafe fn by_list(&mut self, lines: Lines, windows: &Range<usize>) {
        let (axis, alike) = (self.axis, self.axis.first_alike(windows));
        let caches = &mut self.workspace.caches[self.number];
        if caches.ranges.first() != Some(&alike) {
            caches.list.fill(axis, &alike, axis.cells_with_halo(&alike).start);
            caches.ranges.clear();
            caches.ranges.push(alike);
        }
        let (list, along) = (&self.workspace.caches[self.number].list, lines.along);
        let [src, src2] = [along.src, along.src2].map(|stride| stride.wrapping_mul(axis.dilation() as isize));
        let dst = along.dst.wrapping_mul(axis.period() as isize);
        for (phase, (grid, part)) in list.phases.iter().enumerate() {
            let at =
                lines.at.advanced(&Loop { dst: 0, ..along }, *grid).advanced(&Loop { src: 0, src2: 0, ..along }, phase);
            // SAFETY: the list names the real cells of the windows.
            unsafe {
                self.call(
                    &self.step.first,
                    Lines { at, along: Loop { src, dst, src2, ..along }, ..lines },
                    &list.windows[part.clone()],
                )
            };
        }
    }

    /// Reduces each window in all planes at once, or else all the whole windows of each plane at once.
    ///
    /// # Safety
    /// The lines are valid and contiguous, with nothing across them.
    unsafe fn horizontal(&mut self, lines: Lines) {
        let (Lines { planes, along, .. }, reducer) = (lines, &self.step.reducer);
        let kernels = reducer.horizontal.as_ref().expect("the loop was chosen among those that exist");
        let reduce = |line: Cursor, window: usize, planes: Loop| {
            let Span { first, cells: len } = self.axis.span(window);
            let src = line.advanced(&along, first.saturating_sub(self.origin)).src;
            let at = Cursor::new(src, line.advanced(&along, window - self.windows.start).dst);
            let kernel = kernels.fitting(len.min(planes.len));
            let kernel = if len > MAX_VECTORS * kernel.lanes { reducer.long_horizontal.as_ref() } else { Some(kernel) };
            let kernel = kernel.filter(|kernel| kernel.lanes <= len);
            // SAFETY: the window's cells are contiguous, as are those of each that `planes` leads to. The kernel fits
            // them, and the planes if it needs to.
            unsafe { self.whole(kernel, &reducer.scan, Lines { at, planes, ..lines }, len) }
        };
        let interior = self.axis.interior();
        let mut whole = interior.start.max(self.windows.start)..interior.end.min(self.windows.end);
        match self.axis.sliding().filter(|_| planes.len < kernels.lanes().min(whole.len())) {
            Some(sliding) => {
                let windows = Loop::new(whole.len(), sliding.stride as isize * along.src, along.dst);
                (0..planes.len).for_each(|plane| reduce(lines.at.advanced(&planes, plane), whole.start, windows));
            }
            None => whole = 0..0,
        }
        self.windows
            .clone()
            .filter(|window| !whole.contains(window))
            .for_each(|window| reduce(lines.at, window, planes));
    }

    /// Reduces the first of each stretch of windows that have the same cells, and copies its result to the others.
    ///
    /// # Safety
    /// The lines are valid and contiguous. The axis is the backward one of windows that are not dilated.
    unsafe fn fill(&mut self, lines: Lines) {
        let (Lines { planes, along, .. }, forward, mut window) = (lines, self.axis.forward(), self.windows.start);
        while window < self.windows.end {
            let Span { first, cells } = self.axis.span(window);
            // The stretch ends where the first of its forward windows does, or where the next starts.
            let closing = (cells > 0).then(|| forward.span(first)).map(|span| span.first + span.cells);
            let opening = (first + cells < forward.count).then(|| forward.span(first + cells).first);
            let end = closing.into_iter().chain(opening).fold(self.windows.end, usize::min).max(window + 1);

            let src = lines.at.advanced(&along, first.saturating_sub(self.origin)).src;
            let at = Cursor::new(src, lines.at.advanced(&along, window - self.windows.start).dst);
            // SAFETY: those are the window's cells and its result, and the copies go to the results after it.
            unsafe {
                self.call(&self.step.first, Lines { at, ..lines }, std::slice::from_ref(&(0..cells)));
                (0..planes.len)
                    .for_each(|plane| repeat(at.advanced(&planes, plane).dst, along.dst as usize, end - window));
            }
            window = end;
        }
    }

    /// Reduces the first `len` cells of each line: with a horizontal kernel if there is one, and else with the scan.
    ///
    /// # Safety
    /// Those cells and a result for each line are valid, and suit the kernel.
    unsafe fn whole(&self, kernel: Option<&Compiled<ScanArgs>>, scan: &Scan, lines: Lines, len: usize) {
        let (Lines { at, planes, .. }, prefetcher) = (lines, self.prefetcher);
        let args = ScanArgs {
            at,
            planes,
            windows: &[],
            cell_stride: 0,
            mask_stride: 0,
            result_stride: 0,
            len,
            lane_stride: 0,
            ends: Default::default(),
            room: self.room,
            prefetcher,
        };
        // SAFETY: that is the precondition.
        unsafe {
            match kernel {
                Some(kernel) => kernel.call(&args),
                None => self.call(scan, lines, std::slice::from_ref(&(0..len))),
            }
        }
    }

    /// Wraps each long window into rows a few vectors wide and reduces those, again and again until little is left.
    ///
    /// # Safety
    /// The lines are valid and contiguous.
    unsafe fn wrapped(&mut self, lines: Lines) {
        let (Lines { planes, along, across, .. }, ScanStep { first, reducer, .. }) = (lines, self.step);
        let state = along.dst;
        // That kernel takes a few vectors down to one cell in registers.
        let ending = reducer.long_horizontal.as_ref().filter(|_| across == 1);
        let ends =
            |cells: usize| ending.filter(|kernel| (kernel.lanes..WRAPPED_VECTORS * kernel.lanes).contains(&cells));
        for (index, window) in self.windows.clone().enumerate() {
            let span = self.axis.span(window);
            let mut src = lines.at.advanced(&along, span.first.saturating_sub(self.origin)).src;
            let (mut scan, mut cells, mut cell, mut pitch, mut spare) =
                (first, span.cells, along.src, planes.src, self.step.spare);
            while cells >= WRAPPED_CELLS && ends(cells).is_none() {
                let width = (1 << (cells / 4).ilog2()).min(scan.strip);
                let (rows, rest) = (cells / width, cells % width);
                // Half of `cells` at most, as the buffers were sized for.
                let dst_pitch = (width + rest) as isize * state;
                let at = Cursor::new(src, self.workspace.buffer(spare[0], planes.len * dst_pitch as usize));
                let planes = Loop { src: pitch, dst: dst_pitch, ..planes };
                let along = Loop { src: width as isize * cell, ..Loop::ONCE };
                // SAFETY: the rows and the rest are the window's cells, and the buffer has room for a row and the rest.
                unsafe {
                    self.call(
                        scan,
                        Lines { at, planes, along, across: width * across },
                        std::slice::from_ref(&(0..rows)),
                    );
                    if rest > 0 {
                        let at = Cursor::new(at.src, at.dst.offset(width as isize * state));
                        self.call(
                            scan,
                            Lines { at, planes, along, across: rest * across },
                            std::slice::from_ref(&(rows..rows + 1)),
                        );
                    }
                }
                (scan, src, cells, cell, pitch) = (&reducer.scan, at.dst, width + rest, state, dst_pitch);
                spare.reverse();
            }
            let at = Cursor::new(src, lines.at.advanced(&along, index).dst);
            let left = Lines { at, planes: Loop { src: pitch, ..planes }, along: Loop { src: cell, ..along }, across };
            // SAFETY: `cells` cells are at `src` in each plane.
            unsafe { self.whole(ends(cells), scan, left, cells) };
        }
    }

    /// Cuts each line's whole windows into stretches, and transposes those so that each has a lane.
    ///
    /// # Safety
    /// The lines are valid and contiguous, and start at the tile's first cell and first result.
    unsafe fn stacked(&mut self, lines: Lines) {
        let (Lines { planes, along, across, .. }, axis) = (lines, self.axis);
        let interior = axis.interior();
        let start = interior.start.clamp(self.windows.start, self.windows.end);
        let whole = interior.end.min(self.windows.end).saturating_sub(start);
        // A stretch is at least a window long, so that overlap at most doubles the cells.
        let most = (whole / axis.max_cells().max(4)).min(self.step.first.strip);
        let (Some(sliding), 4..) = (axis.sliding(), most) else {
            // SAFETY: it has this function's precondition.
            return unsafe { self.van_herk(lines, self.windows) };
        };
        let stretches = 1 << most.ilog2();
        let stretch = start..start + whole / stretches;
        let (cells, results) = (axis.cells_with_halo(&stretch).len() * across, stretch.len() * across);
        let [reader, writer] = &self.step.copiers;
        let [src_size, dst_size] = [reader.size, writer.size].map(|size| size as isize);
        let [src_row, dst_row] = [src_size, dst_size].map(|size| stretches as isize * size);
        let input = self.workspace.buffer(self.step.spare[0], cells * src_row as usize);
        let output = self.workspace.buffer(self.step.spare[1], results * dst_row as usize);
        // SAFETY: the stretches lie among the tile's whole windows, and the buffers were just checked to hold them.
        unsafe {
            for plane in 0..planes.len {
                let line = lines.at.advanced(&planes, plane);
                let src = line.advanced(&along, axis.cells_with_halo(&stretch).start - self.origin).src;
                let dst = line.advanced(&along, start - self.windows.start).dst;

                let lanes = Loop::new(stretches, (stretch.len() * sliding.stride) as isize * along.src, src_size);
                reader.copy(Cursor::new(src, input), Loop::new(cells, src_size, src_row), lanes, &mut *self.prefetcher);
                let rows = Loop::new(1, across as isize * src_row, across as isize * dst_row);
                let at = Cursor::new(input, output);
                self.by_list(Lines { at, planes: Loop::ONCE, along: rows, across: across * stretches }, &stretch);
                let lanes = Loop::new(stretches, dst_size, stretch.len() as isize * along.dst);
                writer.copy(
                    Cursor::new(output, dst),
                    lanes,
                    Loop::new(results, dst_row, dst_size),
                    &mut *self.prefetcher,
                );
            }
            self.van_herk(lines, &(self.windows.start..start));
            self.van_herk(lines, &(start + stretches * stretch.len()..self.windows.end));
        }
    }
}

/// Copies the first of `count` results of `size` bytes to the others.
///
/// # Safety
/// They are valid and contiguous.
unsafe fn repeat(first: *mut u8, size: usize, count: usize) {
    unsafe fn of_size<const N: usize>(first: *mut u8, count: usize) {
        // SAFETY: the caller vouches for the results, and bytes need no alignment.
        unsafe {
            let result = first.cast::<[u8; N]>().read();
            (1..count).for_each(|place| first.cast::<[u8; N]>().add(place).write(result));
        }
    }
    // SAFETY: each copy reads only results that are written, and ends within the last.
    unsafe {
        match size {
            4 => of_size::<4>(first, count),
            8 => of_size::<8>(first, count),
            _ => {
                for done in std::iter::successors(Some(1), |done| Some(2 * done)).take_while(|&done| done < count) {
                    first.add(done * size).copy_from_nonoverlapping(first, done.min(count - done) * size);
                }
            }
        }
    }
}
