//! Runs the steps of a pass on one tile: it finds each step's operands, and hands them to a kernel.

use super::nest::{Cost, Nest};
use super::probe::is_cold;
use super::run::Shared;
use super::scratch::{StepCache, Workspace};
use crate::array::{PerAxis, debug_check};
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::prefetch::Stretches;
use crate::cpu::schedule::steps::{Action, Location, Step, Storage, Stream, TiledPass, dim_order};
use crate::ir::{Declaration, Table};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) struct Tile<'a> {
    pub pass: &'a TiledPass,
    pub shared: &'a Shared<'a>,
    /// Along each dim: its windows, and their cells with the halo.
    pub windows: PerAxis<Range<usize>>,
    pub cells: PerAxis<Range<usize>>,
    /// Set if a number needs more range or is out of bounds, or an index names no cell.
    pub out_of_range: &'a AtomicBool,
}

/// The way through a step's operands in one tile: where they start, and a loop over them for each dim.
pub(super) struct Walk {
    pub at: Cursor,
    /// Their lengths are those of the step's result.
    pub loops: PerAxis<Loop>,
    transposed_at: usize,
}

impl Walk {
    /// Fills `nest` with the loops of all dims but `except`, in the result's memory order.
    pub fn nest(&self, nest: &mut Nest, except: Option<usize>) {
        self.dims().filter(|&dim| Some(dim) != except).for_each(|dim| nest.push(self.loops[dim]));
    }

    /// In the result's memory order.
    pub fn dims(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        dim_order(self.loops.len(), self.transposed_at)
    }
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
        let mut tile = Self { pass, shared, windows: PerAxis::new(), cells: PerAxis::new(), out_of_range };
        // SAFETY: no other thread runs this tile.
        unsafe { tile.aim_prefetcher(index, workspace) };
        tile.move_to(index);

        let mut walk = Walk { at: Cursor::new(null(), null_mut()), loops: PerAxis::new(), transposed_at: 0 };
        let mut offset = 0;
        let cycles = pass.cycles as usize / (pass.tiling.len() * pass.steps.len());
        for (index, step) in pass.steps.iter().enumerate() {
            workspace.checkpoint.pass(cycles);
            tile.aim(&mut walk, step, workspace);
            // SAFETY: `aim` has put the block inside the arrays, or inside buffers that earlier steps have filled.
            unsafe {
                match &step.action {
                    Action::Copy(copier) => {
                        let mut nest = Nest::default();
                        walk.nest(&mut nest, None);
                        nest.copy(walk.at, copier, &mut workspace.prefetcher);
                    }
                    Action::NonTemporal(non_temporal) => {
                        let mut nest = Nest::default();
                        walk.nest(&mut nest, None);
                        nest.non_temporal(walk.at, step.dst.size, *non_temporal, &mut workspace.prefetcher);
                    }
                    Action::Table(table) => {
                        offset = tile.table(table, &step.dst, walk.at.dst, &mut workspace.caches[index])
                    }
                    Action::Map(map) => tile.map(&walk, map, offset, workspace),
                    Action::Stencil(stencil) => {
                        walk.at.dst = walk.at.dst.add(totals);
                        tile.stencil(&mut walk, step, stencil, workspace, index);
                    }
                    Action::Scan(scan) => tile.scan(&walk, step, scan, workspace, index),
                    Action::Scatter(scatter) => tile.scatter(&walk, scatter, step.dst.size, workspace, index),
                    Action::Gather(scatter) => tile.gather(&walk, scatter, workspace, index),
                    Action::Network(network) => tile.network(&mut walk, network, step.dst.size, workspace, index),
                    Action::Chords(chords) => tile.chords(&mut walk, step, chords, workspace, index),
                    Action::Areas(dim, kernels) => {
                        let src_size = step.src.as_ref().map_or(0, |src| src.size);
                        tile.areas(&walk, *dim, kernels, [src_size, step.dst.size], workspace)
                    }
                    Action::RunArgmax(argmax) => tile.run_argmax(&mut walk, argmax, workspace),
                    Action::Pad(padding) => tile.pad(&mut walk, &step.dst, padding, workspace),
                    Action::Unpad(padding) => tile.unpad(&mut walk, padding, workspace),
                    Action::Ranks(ranks) => tile.ranks(&walk, ranks, step.dst.size, workspace, index),
                    Action::Fractional(kernels, dims) => tile.fractional(&walk, kernels, dims, step, workspace, index),
                }
            }
        }
    }

    /// Aims the prefetcher at the next tile of the arrays that are out of the cache.
    ///
    /// # Safety
    /// No other thread runs this tile.
    unsafe fn aim_prefetcher(&mut self, index: usize, workspace: &mut Workspace) {
        let memory = &self.shared.executable.tuning.memory;
        let (TiledPass { streams, tiling, .. }, Workspace { prefetcher, cold, visited, .. }) = (self.pass, workspace);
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
            if row > self.shared.executable.tuning.memory.short_row || windows.len() < axis.count {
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

    /// Points `walk` at the operands of `step`.
    fn aim(&self, walk: &mut Walk, step: &Step, workspace: &mut Workspace) {
        let loops = &mut walk.loops;
        loops.clear();
        loops.extend((0..self.cells.len()).map(|dim| Loop::new(self.range(&step.dst, dim).len(), 0, 0)));
        walk.at = Cursor {
            src: self.locate(step.src.as_ref(), workspace, |dim, stride| loops[dim].src = stride),
            dst: self.locate(Some(&step.dst), workspace, |dim, stride| loops[dim].dst = stride),
            src2: self.locate(step.src2.as_ref(), workspace, |dim, stride| loops[dim].src2 = stride),
            dst2: self.locate(step.dst2.as_ref(), workspace, |dim, stride| loops[dim].dst2 = stride),
        };
        walk.transposed_at = step.dst.transposed_at;
        // A fractional step finds its own way through the result.
        let dst = Some(&step.dst).filter(|_| !matches!(step.action, Action::Fractional(..)));
        debug_check!(
            [step.src.as_ref(), step.src2.as_ref(), dst, step.dst2.as_ref()]
                .into_iter()
                .flatten()
                .all(|at| self.lies_inside(at))
        );
    }

    /// Whether this tile stays inside the cells that the program has declared for an array.
    fn lies_inside(&self, location: &Location) -> bool {
        let Storage::Array(array, offset, strides) = &location.storage else { return true };
        let Some(Declaration { cells, ty, .. }) = self.shared.executable.arrays.get(*array) else { return false };
        let ranges = || strides.iter().enumerate().map(|(dim, &stride)| (self.range(location, dim), stride as i128));
        let corner = |end: fn(i128, i128) -> i128| {
            let moves =
                ranges().map(|(range, stride)| end(range.start as i128 * stride, (range.end as i128 - 1) * stride));
            (*offset as i128 + moves.sum::<i128>()) / ty.size() as i128
        };
        ranges().any(|(range, _)| range.is_empty())
            || (cells.contains(&corner(i128::min)) && cells.contains(&corner(i128::max)))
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
            Storage::Array(_, _, strides) => {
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

    /// Writes a table, unless the last tile's will do. Returns what must be added to its entries.
    ///
    /// # Safety
    /// `buffer` is that of `location`.
    unsafe fn table(&self, table: &Table, location: &Location, buffer: *mut u8, caches: &mut StepCache) -> i64 {
        let ranges = || (0..self.cells.len().min(location.broadcast_from)).map(|dim| (dim, self.range(location, dim)));
        let alike = ranges().map(|(dim, range)| table.first_alike(dim, range));
        if !alike.clone().eq(caches.ranges.iter().cloned()) {
            caches.ranges.clear();
            caches.ranges.extend(alike);
            // SAFETY: the buffer has the shape of these ranges.
            unsafe { table.write(&caches.ranges, location.size, buffer) };
        }
        ranges()
            .zip(&caches.ranges)
            .map(|((dim, range), alike)| table.shift(dim, alike.start, range.start))
            .fold(0, i64::wrapping_add)
    }

    /// # Safety
    /// `walk` is valid.
    unsafe fn map(
        &self,
        walk: &Walk,
        map: &Map,
        offset: i64,
        Workspace { prefetcher, checkpoint, .. }: &mut Workspace,
    ) {
        let mut nest = Nest::default();
        walk.nest(&mut nest, None);
        let [src, dst, src2] = [map.src_size, map.dst_size, map.src2_size].map(|size| size as isize);
        let run = nest
            .pop_if(|run| (run.src, run.dst) == (src, dst) && (run.src2 == src2 || (run.src2 == 0 && map.broadcasts)));
        let loops = [Loop::ONCE, nest.pop(), run];
        nest.for_each_piece(walk.at, loops, Cost { lanes: 1, cycles: 1 }, checkpoint, |at, [_, rows, run]| {
            // SAFETY: the run is contiguous in every operand, or does not move in one that the map can broadcast.
            if unsafe { map.run(at, [rows, run], offset, self.shared.arrays.seed, prefetcher) } {
                self.out_of_range.store(true, Relaxed);
            }
        });
    }
}
