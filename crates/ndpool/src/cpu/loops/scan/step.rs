//! Runs a scan on a tile, and offers its loops the calls of the kernel that they share.

use super::horizontal::HorizontalArgs;
use super::kernel::ScanArgs;
use super::{Scan, ScanLoop};
use crate::array::debug_check;
use crate::cpu::loops::fold::reducer::Reducer;
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{Line, Needs, Stage};
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::simd::Compiled;
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tile::scratch::{Lists, Workspace, allocated};
use crate::cpu::tile::step::{Action, Walk, Writes};
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Span, WindowTable, product};
use std::ops::Range;
use std::sync::Arc;

/// A scan reads states of several floats from any rows, which spares transposing them.
pub(crate) const GATHERING_SCAN: Choice = Choice("GatheringScan");

pub(crate) struct ScanStep {
    dim: usize,
    of: Arc<dyn ScanLoop>,
    /// Whether the dim is contiguous, with all that lies inside it.
    is_dense: bool,
    /// The kernel that reads the step's input, which may convert it.
    pub first: Scan,
    /// The kernel that reads the states which that leaves.
    pub later: Scan,
    /// For values of the input, and of the result.
    pub copiers: [Copier; 2],
    /// The buffers that the loop has asked for.
    pub spare: [usize; 2],
    /// The buffer in which a scan of formulas keeps the states of the windows that it has begun.
    room: usize,
}

impl Writer<'_> {
    /// Pools the dim of a stage with one of a reducer's scans, whose kernel is `first`.
    pub fn scan(
        &mut self,
        src: Block,
        row_mask: Option<Block>,
        stage: &Stage,
        transposed_at: usize,
        reducer: &Reducer,
        first: &Scan,
    ) -> Block {
        let gathers = stage.traits.converts
            && stage.transposed
            && src.location.transposed_at != transposed_at
            && first.ends.is_some_and(|ends| !ends.reads_cells)
            && self.tuning.allows(GATHERING_SCAN);
        self.pass.rules.extend(gathers.then_some(GATHERING_SCAN));
        let src = if gathers { src } else { self.fit(src, stage, transposed_at) };
        let dim = stage.dims[0];
        let of = reducer.scans.iter().find(|each| each.choice() == stage.choice);
        let of = Arc::clone(of.expect("the loop was chosen among those that exist"));
        let states = self.tile_bytes(&Location { size: reducer.size, ..src.location.clone() });
        let spare = of.spare_bytes(&self.pass.axes[dim], states);

        // Overlapping last vectors at most double the states of a tile's windows. A wrapped window takes a strip by itself.
        let windows = Location::new(src.location.storage.clone(), 2 * reducer.size, src.location.pooled | 1 << dim);
        let strip = first.strip * reducer.size;
        let room = self.tile_bytes(&windows).min(product([self.pass.tiling.extents[dim], strip])).max(strip);
        let step = ScanStep {
            dim,
            of,
            is_dense: stage.traits.needs == Needs::DenseLine,
            first: first.clone(),
            later: reducer.scan.clone(),
            copiers: [src.location.size, first.dst_size].map(|size| Copier::new(self.isa, size)),
            room: self.new_buffer(if first.ends.is_some() { room } else { 0 }),
            spare: [self.new_buffer(spare), self.new_buffer(spare)],
        };
        let dst = self.results(&src, stage, transposed_at, first.dst_size);
        self.push(Box::new(step), src, row_mask, &dst, None);
        dst
    }
}

impl Action for ScanStep {
    fn name(&self) -> Choice {
        self.of.choice()
    }

    fn dims(&self) -> Vec<usize> {
        vec![self.dim]
    }

    fn writes(&self) -> Writes {
        if self.is_dense { Writes::DenseLines(self.dim) } else { Writes::LongRuns }
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let dim = self.dim;
        let [read, size] = [self.first.src_size, self.first.dst_size].map(|size| size as isize);
        debug_check!(
            walk.step.src.as_ref().is_some_and(|src| src.size == self.first.src_size)
                && walk.step.dst.size == self.first.dst_size
        );
        let mut nest = Nest::default();
        let mut along = walk.loops[dim];
        let mut lane_stride = read;
        let across = if !self.is_dense {
            walk.nest(&mut nest, Some(dim));
            let gathers = self.first.ends.is_some_and(|ends| !ends.reads_cells);
            let run = nest.pop_if(|run| (gathers || run.src == read) && (run.dst, run.src2) == (size, 0));
            lane_stride = run.src;
            run.len
        } else {
            // The writer has seen that the dim is contiguous, with all that lies inside it.
            let mut dims = walk.dims();
            dims.by_ref().take_while(|&outer| outer != dim).for_each(|outer| nest.push(walk.loops[outer]));
            let across: usize = dims.map(|inner| walk.loops[inner].len).product();
            (along.src, along.dst) = (across as isize * read, across as isize * size);
            across
        };
        if across == 0 {
            return;
        }
        let planes = nest.pop();
        let axis = &tile.pass.axes[dim];
        let windows = &tile.windows[dim];
        let origin = tile.cells[dim].start;
        // Apart from the workspace, which the scanner borrows.
        let mut own = std::mem::take(&mut workspace.prefetcher);
        let prefetcher = &raw mut own;
        let room = workspace.room(self.room);
        let number = walk.number;
        let mut scanner =
            Scanner { step: self, axis, windows, origin, prefetcher, workspace, number, lane_stride, room };
        // SAFETY: the lines are part of the block, and dense if the loop needs that.
        nest.for_each(walk.at, |at| unsafe { self.of.run(&mut scanner, Lines { at, planes, along, across }) });
        workspace.prefetcher = own;
    }
}

/// Windows as a scan takes them. Dilated ones fall into phases, each with its cells on a grid of its own.
#[derive(Default)]
struct WindowList {
    /// Counted in steps along the grid, one phase after another.
    table: WindowTable,
    /// For each phase, the first cell of its grid and its part of the table.
    phases: Vec<(usize, Range<usize>)>,
}

impl Lists for WindowList {
    fn bytes(&self) -> usize {
        self.table.bytes() + allocated(&self.phases)
    }
}

impl WindowList {
    /// Lists `windows` of an axis, for a block that starts at the cell `origin`.
    fn fill(&mut self, axis: &Axis, windows: &Range<usize>, origin: usize) {
        let step = axis.dilation();
        let period = axis.period();
        self.table.truncate(0);
        self.phases.clear();
        for first_window in windows.clone().take(period) {
            let start = self.table.ranges().len();
            let mut grid = 0;
            let mut push = |Span { first, cells }| {
                let mut first = first.saturating_sub(origin);
                if step > 1 && cells > 0 {
                    (first, grid) = (first / step, first % step);
                }
                self.table.push(first..first + cells);
            };
            match (axis.listed(), period) {
                (Some(all), _) => {
                    self.table.extend(all[windows.clone()].iter().map(|own| own.start - origin..own.end - origin))
                }
                (_, 1) => axis.spans(windows.clone()).for_each(push),
                _ => (first_window..windows.end).step_by(period).for_each(|window| push(axis.span(window))),
            }
            self.phases.push((grid, start..self.table.ranges().len()));
        }
    }
}

/// A pooled dim, with the loops outside and inside it.
#[derive(Clone, Copy)]
pub(crate) struct Lines {
    pub at: Cursor,
    pub planes: Loop,
    pub along: Loop,
    /// The contiguous cells at each position along the dim.
    pub across: usize,
}

pub(crate) struct Scanner<'a> {
    pub step: &'a ScanStep,
    pub axis: &'a Axis,
    pub windows: &'a Range<usize>,
    /// The cell of the axis at which the block starts.
    pub origin: usize,
    pub workspace: &'a mut Workspace,
    number: usize,
    /// As in [`ScanArgs`].
    lane_stride: isize,
    pub room: *mut [u8],
    pub prefetcher: *mut Prefetcher,
}

impl Scanner<'_> {
    /// Reduces `windows`, which count cells from the start of `lines`.
    ///
    /// # Safety
    /// The windows' cells are valid, and of the type that the scan reads. So is a result for each window.
    pub unsafe fn call(&self, scan: &Scan, lines: Lines, windows: &[Range<usize>]) {
        let Lines { at, planes, along, across: len } = lines;
        let args = ScanArgs {
            at,
            planes,
            windows,
            cell_stride: along.src,
            mask_stride: along.src2,
            result_stride: along.dst,
            len,
            lane_stride: if !self.step.is_dense { self.lane_stride } else { scan.src_size as isize },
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
    pub unsafe fn van_herk(&mut self, lines: Lines, windows: &Range<usize>) {
        if windows.is_empty() {
            return;
        }
        let Lines { at, along, .. } = lines;
        let at = at.advanced(&Loop { src: 0, src2: 0, ..along }, windows.start - self.windows.start);
        let at = at.advanced(&Loop { dst: 0, ..along }, self.axis.cells_with_halo(windows).start - self.origin);
        // SAFETY: `at` is now at the first of these windows and of their cells.
        unsafe { self.by_list(Lines { at, ..lines }, windows) }
    }

    /// The list of some windows, apart from the workspace, which the scanner borrows. It must be put back.
    fn take_list(&mut self, windows: &Range<usize>) -> WindowList {
        let alike = self.axis.first_alike(windows);
        let caches = &mut self.workspace.caches[self.number];
        if caches.ranges.first() != Some(&alike) {
            caches.lists::<WindowList>().fill(self.axis, &alike, self.axis.cells_with_halo(&alike).start);
            caches.ranges.clear();
            caches.ranges.push(alike);
        }
        std::mem::take(caches.lists::<WindowList>())
    }

    /// Gives `work` the cells of each of the tile's windows, which have no dilation. They count from its first.
    pub fn with_windows(&mut self, work: impl FnOnce(&Self, &[Range<usize>])) {
        let list = self.take_list(self.windows);
        work(self, list.table.ranges());
        *self.workspace.caches[self.number].lists() = list;
    }

    /// Reduces some windows, by way of a list of their cells.
    ///
    /// # Safety
    /// The lines are valid, and start at the first cell and the first result of these windows.
    pub unsafe fn by_list(&mut self, lines: Lines, windows: &Range<usize>) {
        let axis = self.axis;
        let list = self.take_list(windows);
        let along = lines.along;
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
                    &list.table.ranges()[part.clone()],
                )
            };
        }
        *self.workspace.caches[self.number].lists() = list;
    }

    /// Reduces the first `len` cells of each line: with a horizontal kernel if there is one, and else with the scan.
    ///
    /// # Safety
    /// Those cells and a result for each line are valid, and suit the kernel.
    pub unsafe fn whole(&self, kernel: Option<&Compiled<HorizontalArgs>>, scan: &Scan, lines: Lines, len: usize) {
        let Lines { at, planes, .. } = lines;
        // SAFETY: the caller vouches for the cells and the results.
        unsafe {
            match kernel {
                Some(kernel) => {
                    kernel.call(&HorizontalArgs { at, planes, len, size: scan.src_size, prefetcher: self.prefetcher })
                }
                None => self.call(scan, lines, std::slice::from_ref(&(0..len))),
            }
        }
    }
}

impl Line<'_> {
    /// The share of a vector that a position fills, if that is too little for van Herk's kernel and the cells of a window
    /// are neighbours. The loops that rearrange a line are for those.
    pub fn narrow_share(&self, search: &Search<'_>) -> Option<f32> {
        (self.inner < search.lanes && self.axis.dilation() == 1)
            .then(|| self.inner as f32 / search.widths.widest() as f32)
    }
}
