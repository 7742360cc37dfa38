//! Runs a scan on a tile. Where nothing lies across the pooled dim to fill a vector, it makes something.

use super::nest::Nest;
use super::scratch::{Workspace, allocated};
use super::{Block, Tile};
use crate::geometry::{Axis, Span};
use crate::kernel::ahead::Ahead;
use crate::kernel::lines::MAX_VECTORS;
use crate::kernel::scan::ScanArgs;
use crate::kernel::{Cursor, Loop};
use crate::plan::ladder::Ladder;
use crate::plan::route::ScanMethod;
use crate::plan::step::{ScanStep, Step};
use crate::simd::Compiled;
use std::ops::Range;

/// Windows as a scan takes them. Dilated ones fall into phases, each with its cells on a grid of its own.
#[derive(Default)]
pub(super) struct Table {
    /// Counted in steps along the grid, one phase after another.
    windows: Vec<Range<usize>>,
    /// For each phase, the first cell of its grid and its part of `windows`.
    phases: Vec<(usize, Range<usize>)>,
}

impl Table {
    pub fn bytes(&self) -> usize {
        allocated(&self.windows) + allocated(&self.phases)
    }

    /// Lists `windows` of an axis, for a block that starts at the cell `origin`.
    fn fill(&mut self, axis: &Axis, windows: &Range<usize>, origin: usize) {
        let (step, period) = (axis.step(), axis.period());
        self.windows.clear();
        self.phases.clear();
        for first_window in windows.clone().take(period) {
            let (start, mut grid) = (self.windows.len(), 0);
            for window in (first_window..windows.end).step_by(period) {
                let Span { first, cells } = axis.span(window);
                let mut first = first.saturating_sub(origin);
                if step > 1 && cells > 0 {
                    (first, grid) = (first / step, first % step);
                }
                self.windows.push(first..first + cells);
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
    pub notes: usize,
    pub ahead: *mut Ahead,
}

impl Tile<'_> {
    /// # Safety
    /// `block` is valid, with the tile's cells in its input and its windows in its result along the step's dim.
    pub(super) unsafe fn scan(
        &self,
        block: &Block,
        places: &Step,
        step: &ScanStep,
        workspace: &mut Workspace,
        notes: usize,
    ) {
        let (dim, size) = (step.dim, step.reducer.size as isize);
        let read = places.from.as_ref().map_or(size, |from| from.size as isize);
        let mut nest = Nest::default();
        block.nest(&mut nest, Some(dim));
        let across = nest.pop_if(|run| (run.from, run.to, run.with) == (read, size, 0)).len;
        let (planes, along) = (nest.pop(), block.loops[dim]);
        let dense = [along.from, along.to] == [across as isize * size; 2];
        let (axis, windows, origin) = (&self.sweep.axes[dim], &self.windows[dim], self.cells[dim].start);
        let suits = match step.method {
            ScanMethod::Lines => across == 1,
            ScanMethod::Ladder => Ladder::suits(axis, along.from as usize),
            _ => true,
        };
        let method = if dense && suits { step.method } else { ScanMethod::Across };
        // Apart from the workspace, which the scanner borrows.
        let mut own = std::mem::take(&mut workspace.ahead);
        let ahead = &raw mut own;
        let mut scanner = Scanner { step, axis, windows, origin, ahead, workspace, notes };
        nest.for_each(block.at, |at| {
            let lines = Lines { at, planes, along, across };
            // SAFETY: the lines are part of the block, and dense where the method needs that.
            unsafe {
                match method {
                    ScanMethod::Across => scanner.across(lines, windows),
                    ScanMethod::Lines => scanner.abreast(lines),
                    ScanMethod::Wrapped => scanner.wrapped(lines),
                    ScanMethod::Stacked => scanner.stacked(lines),
                    ScanMethod::Ladder => scanner.climb(lines, step.ladder.as_ref().expect("the method has one")),
                }
            }
        });
        workspace.ahead = own;
    }
}

impl Scanner<'_> {
    /// Reduces `windows`, which count cells from the start of `lines`.
    unsafe fn call(&self, lines: Lines, windows: &[Range<usize>]) {
        let Lines { at, planes, along, across: len } = lines;
        let args = ScanArgs {
            at,
            planes,
            windows,
            cell_stride: along.from,
            gate_stride: along.with,
            result_stride: along.to,
            len,
            ahead: self.ahead,
        };
        // SAFETY: the kernel fits, and the caller vouches for the cells.
        unsafe { self.step.reducer.scan.fitting(len).call(&args) }
    }

    /// Reduces some of the tile's windows, with the kernel as it is.
    unsafe fn across(&mut self, lines: Lines, windows: &Range<usize>) {
        if windows.is_empty() {
            return;
        }
        let Lines { at, along, .. } = lines;
        let at = at.advanced(&Loop { from: 0, with: 0, ..along }, windows.start - self.windows.start);
        let at = at.advanced(&Loop { to: 0, ..along }, self.axis.reach(windows).start - self.origin);
        // SAFETY: `at` is now at the first of these windows and of their cells.
        unsafe { self.by_table(Lines { at, ..lines }, windows) }
    }

    /// Reduces `windows`, at whose first cell and first result `lines` start.
    unsafe fn by_table(&mut self, lines: Lines, windows: &Range<usize>) {
        let (axis, alike) = (self.axis, self.axis.first_alike(windows));
        let notes = &mut self.workspace.notes[self.notes];
        if notes.ranges.first() != Some(&alike) {
            notes.table.fill(axis, &alike, axis.reach(&alike).start);
            notes.ranges.clear();
            notes.ranges.push(alike);
        }
        let (table, along) = (&self.workspace.notes[self.notes].table, lines.along);
        let [from, with] = [along.from, along.with].map(|stride| stride.wrapping_mul(axis.step() as isize));
        let to = along.to.wrapping_mul(axis.period() as isize);
        for (phase, (grid, part)) in table.phases.iter().enumerate() {
            let at =
                lines.at.advanced(&Loop { to: 0, ..along }, *grid).advanced(&Loop { from: 0, with: 0, ..along }, phase);
            // SAFETY: the table names the real cells of the windows.
            unsafe {
                self.call(Lines { at, along: Loop { from, to, with, ..along }, ..lines }, &table.windows[part.clone()])
            };
        }
    }

    /// Reduces each window in all planes at once. Nothing lies across the dim.
    unsafe fn abreast(&mut self, lines: Lines) {
        let Lines { planes, along, .. } = lines;
        let reducer = &self.step.reducer;
        let kernels = reducer.lines.as_ref().expect("the router has looked");
        for (index, window) in self.windows.clone().enumerate() {
            let Span { first, cells: len } = self.axis.span(window);
            let from = lines.at.advanced(&along, first.saturating_sub(self.origin)).from;
            let at = Cursor::new(from, lines.at.advanced(&along, index).to);
            let kernel = kernels.fitting(len.min(planes.len));
            let kernel = if len > MAX_VECTORS * kernel.lanes { reducer.long_lines.as_ref() } else { Some(kernel) };
            // SAFETY: the window's cells are contiguous. The kernel fits them, and the planes if it needs to.
            unsafe { self.whole(kernel.filter(|kernel| kernel.lanes <= len), Lines { at, ..lines }, len) };
        }
    }

    /// Reduces the first `len` cells of each line: with a kernel for [lines](crate::kernel::lines), if one suits them.
    unsafe fn whole(&self, kernel: Option<&Compiled<ScanArgs>>, lines: Lines, len: usize) {
        let (Lines { at, planes, .. }, ahead) = (lines, self.ahead);
        let args = ScanArgs { at, planes, windows: &[], cell_stride: 0, gate_stride: 0, result_stride: 0, len, ahead };
        // SAFETY: passed on.
        unsafe {
            match kernel {
                Some(kernel) => kernel.call(&args),
                None => self.call(lines, std::slice::from_ref(&(0..len))),
            }
        }
    }

    /// Wraps each long window into rows a few vectors wide and reduces those, again and again until little is left.
    unsafe fn wrapped(&mut self, lines: Lines) {
        let Lines { planes, along, across, .. } = lines;
        let cell = along.from;
        for (index, window) in self.windows.clone().enumerate() {
            let Span { first, mut cells } = self.axis.span(window);
            let result = lines.at.advanced(&along, index).to;
            let mut from = lines.at.advanced(&along, first.saturating_sub(self.origin)).from;
            let mut pitch = planes.from;
            let mut spare = self.step.spare;
            // That kernel takes a few vectors down to one cell in registers.
            let ending = self.step.reducer.long_lines.as_ref().filter(|_| across == 1);
            let ends = |cells: usize| ending.filter(|kernel| (kernel.lanes..8 * kernel.lanes).contains(&cells));
            while cells >= 16 && ends(cells).is_none() {
                let width = (1 << (cells / 4).ilog2()).min(4 * self.step.reducer.scan.lanes());
                let (rows, rest) = (cells / width, cells % width);
                // Half of `cells` at most, as the buffers were sized for.
                let to_pitch = (width + rest) as isize * cell;
                let at = Cursor::new(from, self.workspace.buffer(spare[0], planes.len * to_pitch as usize));
                let planes = Loop { from: pitch, to: to_pitch, ..planes };
                let along = Loop { from: width as isize * cell, ..Loop::ONCE };
                // SAFETY: the rows and the rest are the window's cells, and the buffer has room for a row and the rest.
                unsafe {
                    self.call(Lines { at, planes, along, across: width * across }, std::slice::from_ref(&(0..rows)));
                    for plane in (0..planes.len).take_while(|_| rest > 0) {
                        let Cursor { from, to, .. } = at.advanced(&planes, plane);
                        let cell = cell as usize;
                        to.add(width * cell).copy_from_nonoverlapping(from.add(rows * width * cell), rest * cell);
                    }
                }
                (from, pitch, cells) = (at.to, to_pitch, width + rest);
                spare.reverse();
            }
            let left = Lines { at: Cursor::new(from, result), planes: Loop { from: pitch, ..planes }, ..lines };
            // SAFETY: `cells` cells are at `from` in each plane.
            unsafe { self.whole(ends(cells), left, cells) };
        }
    }

    /// Cuts each line's whole windows into stretches, and turns those so that each has a lane.
    unsafe fn stacked(&mut self, lines: Lines) {
        let Lines { planes, along, across, .. } = lines;
        let (axis, size) = (self.axis, self.step.reducer.size as isize);
        let interior = axis.interior();
        let start = interior.start.clamp(self.windows.start, self.windows.end);
        let whole = interior.end.min(self.windows.end).saturating_sub(start);
        // A stretch is at least a window long, so that overlap at most doubles the cells.
        let most = (whole / axis.max_cells().max(4)).min(4 * self.step.reducer.scan.lanes());
        let (Some(sliding), 4..) = (axis.sliding(), most) else {
            // SAFETY: passed on.
            return unsafe { self.across(lines, self.windows) };
        };
        let stretches = 1 << most.ilog2();
        let stretch = start..start + whole / stretches;
        let (cells, results) = (axis.reach(&stretch).len() * across, stretch.len() * across);
        let turned = stretches as isize * size;
        let [input, output] = [(0, cells), (1, results)]
            .map(|(which, len)| self.workspace.buffer(self.step.spare[which], len * turned as usize));
        let copier = &self.step.copier;
        // SAFETY: the stretches lie among the tile's whole windows, and the buffers were just checked to hold them.
        unsafe {
            for plane in 0..planes.len {
                let line = lines.at.advanced(&planes, plane);
                let from = line.advanced(&along, axis.reach(&stretch).start - self.origin).from;
                let to = line.advanced(&along, start - self.windows.start).to;
                let pitch = stretch.len() as isize * along.to;

                let lanes = Loop::new(stretches, pitch * sliding.stride as isize, size);
                copier.copy(Cursor::new(from, input), Loop::new(cells, size, turned), lanes, &mut *self.ahead);
                let along = Loop::new(1, across as isize * turned, across as isize * turned);
                let at = Cursor::new(input, output);
                self.by_table(Lines { at, planes: Loop::ONCE, along, across: across * stretches }, &stretch);
                copier.copy(
                    Cursor::new(output, to),
                    Loop::new(stretches, size, pitch),
                    Loop::new(results, turned, size),
                    &mut *self.ahead,
                );
            }
            self.across(lines, &(self.windows.start..start));
            self.across(lines, &(start + stretches * stretch.len()..self.windows.end));
        }
    }
}
