//! What all loops share: a tile, the steps that run on it, their buffers, and the steps that load, map and store.

pub(crate) mod arrays;
pub(crate) mod copy;
pub(crate) mod cursor;
pub(crate) mod formula;
pub(crate) mod location;
pub(crate) mod map;
pub(crate) mod nest;
pub(crate) mod padding;
pub(crate) mod pass;
pub(crate) mod prefetch;
pub(crate) mod probe;
pub(crate) mod scratch;
pub(crate) mod step;
pub(crate) mod tables;
pub(crate) mod transpose;

use crate::array::{PerAxis, debug_check};
use crate::cpu::bounds::{Reach, grant, revoke_all};
use arrays::Shared;
use cursor::{Cursor, Loop};
use location::{Location, Storage, dim_order};
use pass::{Stream, TiledPass};
use prefetch::Stretches;
use probe::is_cold;
use scratch::Workspace;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use step::{Walk, Writes};

pub(crate) struct Tile<'a> {
    pub pass: &'a TiledPass,
    pub shared: &'a Shared<'a>,
    /// Along each dim: its windows, and their cells with the halo.
    pub windows: PerAxis<Range<usize>>,
    pub cells: PerAxis<Range<usize>>,
    /// If the pass has totals, the bytes from the start of their array to this tile's.
    pub totals: usize,
    /// Set if a number needs more range or is out of bounds, or an index names no cell.
    pub out_of_range: &'a AtomicBool,
}

impl<'a> Tile<'a> {
    /// If the pass has totals, this tile's are `totals` bytes into their array.
    ///
    /// # Safety
    /// The shared arrays are valid for the pass, and no other thread runs this tile.
    pub unsafe fn run(
        pass: &'a TiledPass,
        shared: &'a Shared<'a>,
        index: usize,
        totals: usize,
        out_of_range: &'a AtomicBool,
        workspace: &mut Workspace,
    ) {
        let mut tile = Self { pass, shared, windows: PerAxis::new(), cells: PerAxis::new(), totals, out_of_range };
        // SAFETY: no other thread runs this tile.
        unsafe { tile.aim_prefetcher(index, workspace) };
        tile.move_to(index);
        debug_check!(tile.has_its_windows(), "some window of {:?} lies outside its tile", tile.windows);

        let at = Cursor::new(null(), null_mut());
        let mut walk = Walk { step: &pass.steps[0], number: 0, at, loops: PerAxis::new(), table_offset: 0 };
        let cycles = pass.cycles as usize / (pass.tiling.len() * pass.steps.len());
        for (number, step) in pass.steps.iter().enumerate() {
            workspace.checkpoint.pass(cycles);
            walk.number = number;
            walk.step = step;
            tile.aim(&mut walk, workspace);
            // SAFETY: `aim` has put the walk inside the arrays, whose accesses the scheduler has checked, or inside
            // buffers that earlier steps have filled.
            unsafe { step.action.run(&tile, &mut walk, workspace) };
            workspace.check_gaps();
        }
    }

    /// Whether the first and the last window along each dim have all their cells among the tile's.
    fn has_its_windows(&self) -> bool {
        self.pass.axes.iter().zip(&self.windows).zip(&self.cells).all(|((axis, windows), cells)| {
            let mut spans = [windows.start, windows.end - 1].into_iter().map(|window| axis.span(window));
            cells.end <= axis.len && spans.all(|span| span.lies_in(cells, axis.dilation()))
        })
    }

    /// Aims the prefetcher at the next tile of the arrays that are out of the cache.
    ///
    /// # Safety
    /// No other thread runs this tile.
    unsafe fn aim_prefetcher(&mut self, index: usize, workspace: &mut Workspace) {
        let memory = &self.shared.tuning.memory;
        let TiledPass { streams, tiling, .. } = self.pass;
        let Workspace { prefetcher, cold, visited, .. } = workspace;
        if !streams.is_empty() && visited.is_multiple_of(memory.tiles_per_probe) {
            self.move_to(index);
            for (Stream { location, probed }, cold) in streams.iter().zip(cold.iter_mut()) {
                let real = (0..self.cells.len()).all(|dim| !self.range(location, dim).is_empty());
                // SAFETY: the stretches are part of this tile.
                let probe =
                    || real && unsafe { is_cold(self.start(location), self.stretches(location), memory.slow_load) };
                *cold = !*probed || (*visited > 0 && *cold) || probe();
            }
        }
        *visited += 1;
        let fetched = || streams.iter().zip(&*cold).filter(|&(_, &cold)| cold && index + 1 < tiling.len());
        if fetched().next().is_some() {
            self.move_to(index + 1);
        }
        prefetcher.aim(fetched().map(|(stream, _)| self.stretches(&stream.location)), memory.prefetch_nearest);
    }

    fn move_to(&mut self, index: usize) {
        self.pass.tiling.windows(&self.pass.axes, index, &mut self.windows);
        self.cells.clear();
        self.cells
            .extend(self.pass.axes.iter().zip(&self.windows).map(|(axis, windows)| axis.cells_with_halo(windows)));
        // Short rows are read whole, as one run, though the windows may leave out the last few cells of each.
        let mut row = 1;
        for ((axis, windows), cells) in self.pass.axes.iter().zip(&self.windows).zip(&mut self.cells).rev() {
            row = axis.len.saturating_mul(row);
            if row > self.shared.tuning.memory.short_row || windows.len() < axis.count {
                break;
            }
            if cells.start == 0 && axis.sliding().is_some() {
                cells.end = axis.max_cells_with_halo(axis.count);
            }
        }
    }

    pub fn range(&self, location: &Location, dim: usize) -> &Range<usize> {
        if location.is_pooled(dim) { &self.windows[dim] } else { &self.cells[dim] }
    }

    /// Where this tile starts in an array.
    fn start(&self, location: &Location) -> *mut u8 {
        let Storage::Array(array, offset, strides) = &location.storage else { return null_mut() };
        let moves = strides
            .iter()
            .enumerate()
            .map(|(dim, stride)| stride.wrapping_mul(self.range(location, dim).start as isize));
        self.shared.start(*array).wrapping_offset(moves.fold(*offset, isize::wrapping_add))
    }

    /// This tile in an array, or as much of it as one pitch can reach.
    fn stretches(&self, location: &Location) -> Stretches {
        let mut all = Stretches { start: self.start(location).addr(), run: location.size, pitch: 0, runs: 1 };
        let Storage::Array(_, _, strides) = &location.storage else { return all };
        for (dim, &stride) in strides.iter().enumerate().rev() {
            match self.range(location, dim).len() {
                1 => {}
                len if all.runs == 1 && stride == all.run as isize => all.run *= len,
                len if all.runs == 1 => (all.pitch, all.runs) = (stride, len),
                len if stride == all.pitch.wrapping_mul(all.runs as isize) => all.runs *= len,
                _ => break,
            }
        }
        all
    }

    /// Points `walk` at the operands of its step.
    fn aim(&self, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        revoke_all();
        let step = walk.step;
        let loops = &mut walk.loops;
        loops.clear();
        loops.extend((0..self.cells.len()).map(|dim| Loop::new(self.range(&step.dst, dim).len(), 0, 0)));
        walk.at = Cursor {
            src: self.locate(step.src.as_ref(), workspace, |dim, stride| loops[dim].src = stride),
            dst: self.locate(Some(&step.dst), workspace, |dim, stride| loops[dim].dst = stride),
            src2: self.locate(step.src2.as_ref(), workspace, |dim, stride| loops[dim].src2 = stride),
            dst2: self.locate(step.dst2.as_ref(), workspace, |dim, stride| loops[dim].dst2 = stride),
        };
        if cfg!(debug_checks) {
            let dst = Some(&step.dst).filter(|_| step.action.writes() != Writes::Listed);
            let operands = [step.src.as_ref(), step.src2.as_ref(), dst, step.dst2.as_ref()];
            operands.into_iter().flatten().for_each(|location| self.assert_inside(location));
        }
    }

    /// Panics unless this tile stays inside the cells that the program has declared for an array.
    fn assert_inside(&self, location: &Location) {
        let Storage::Array(array, _, strides) = &location.storage else { return };
        let dims = strides.iter().enumerate();
        let start = Reach::of(self.start(location));
        let reach = dims.fold(start, |reach, (dim, &stride)| reach.along(self.range(location, dim).len(), stride));
        reach.assert_inside(&self.shared.memory(*array), "a tile");
    }

    /// Returns where this tile starts in `location`, and reports its stride along each dim.
    fn locate(
        &self,
        location: Option<&Location>,
        workspace: &mut Workspace,
        mut report: impl FnMut(usize, isize),
    ) -> *mut u8 {
        let Some(location) = location else { return null_mut() };
        match &location.storage {
            Storage::Array(array, _, strides) => {
                if cfg!(debug_checks) {
                    grant(self.shared.memory(*array));
                }
                strides.iter().enumerate().for_each(|(dim, &stride)| report(dim, stride));
                self.start(location)
            }
            Storage::Buffer(buffer) => {
                let mut bytes = location.size;
                for dim in dim_order(self.cells.len(), location.transposed_at).rev() {
                    report(dim, if dim < location.broadcast_from { bytes as isize } else { 0 });
                    bytes *=
                        self.range(location, dim).len().min(if dim < location.broadcast_from { usize::MAX } else { 1 });
                }
                workspace.buffer(*buffer, bytes)
            }
        }
    }
}
