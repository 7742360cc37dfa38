//! Runs a sweep's steps on one tile: it finds each step's blocks, and hands them to a kernel.

mod ladders;
mod moves;
mod nest;
mod probe;
mod ranks;
mod run;
mod scans;
mod scratch;
mod select;
mod stencils;

pub(crate) use run::run;
pub use scratch::Scratch;

use crate::kernel::ahead::Stretches;
use crate::kernel::map::Map;
use crate::kernel::{Cursor, Loop};
use crate::layout::PerAxis;
use crate::plan::dims::order;
use crate::plan::field::Field;
use crate::plan::step::{Action, Array, Home, Place, Step, Stream, Sweep};
use nest::{Cost, Nest};
use run::Shared;
use scratch::{Notes, Workspace};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;

/// Where each of a run's arrays has the cell whose indices are all 0.
#[derive(Clone, Copy)]
pub(crate) struct Arrays {
    pub input: *const u8,
    pub output: *mut u8,
    pub picks: *mut u8,
    pub weights: *const u8,
    pub mask: *const u8,
    pub upstream: *const u8,
}

// SAFETY: threads only read what they share, and tiles write disjoint cells.
unsafe impl Sync for Arrays {}

impl Arrays {
    fn start(&self, array: Array, shared: &Shared<'_>) -> *mut u8 {
        match array {
            Array::Input => self.input.cast_mut(),
            Array::Output => self.output,
            Array::Picks => self.picks,
            Array::Weights => self.weights.cast_mut(),
            Array::Mask => self.mask.cast_mut(),
            Array::Upstream => self.upstream.cast_mut(),
            Array::Temporary(index) => shared.temporaries[index],
        }
    }
}

struct Tile<'a> {
    sweep: &'a Sweep,
    arrays: &'a Arrays,
    shared: &'a Shared<'a>,
    windows: PerAxis<Range<usize>>,
    cells: PerAxis<Range<usize>>,
}

/// A step's operands: where they start, and a loop over them for each dim.
struct Block {
    at: Cursor,
    /// Their lengths are those of the step's result.
    loops: PerAxis<Loop>,
    turn: usize,
}

impl Block {
    /// Fills `nest` with the loops of all dims but `except`, in the result's memory order.
    fn nest(&self, nest: &mut Nest, except: Option<usize>) {
        order(self.loops.len(), self.turn)
            .filter(|&dim| Some(dim) != except)
            .for_each(|dim| nest.push(self.loops[dim]));
    }
}

impl<'a> Tile<'a> {
    /// If the sweep has totals, this tile's are `totals` bytes into their array.
    ///
    /// # Safety
    /// `arrays` are valid for the layouts that `sweep` was made for, and no other thread runs this tile.
    unsafe fn run(
        sweep: &'a Sweep,
        arrays: &'a Arrays,
        shared: &'a Shared<'a>,
        index: usize,
        totals: usize,
        workspace: &mut Workspace,
    ) {
        let mut tile = Self { sweep, arrays, shared, windows: PerAxis::new(), cells: PerAxis::new() };
        // SAFETY: passed on.
        unsafe { tile.look_ahead(index, workspace) };
        tile.move_to(index);

        let mut block = Block { at: Cursor::new(null(), null_mut()), loops: PerAxis::new(), turn: 0 };
        let mut offset = 0;
        let cycles = sweep.cycles as usize / (sweep.tiling.len() * sweep.steps.len());
        for (index, step) in sweep.steps.iter().enumerate() {
            workspace.checkpoint.pass(cycles);
            tile.aim(&mut block, step, workspace);
            // SAFETY: `aim` has put the block inside the arrays, or inside buffers that earlier steps have filled.
            unsafe {
                match &step.action {
                    Action::Copy(copier) => {
                        let mut nest = Nest::default();
                        block.nest(&mut nest, None);
                        nest.copy(block.at, copier, &mut workspace.ahead);
                    }
                    Action::Bypass(bypass) => {
                        let mut nest = Nest::default();
                        block.nest(&mut nest, None);
                        nest.bypass(block.at, step.to.size, *bypass, &mut workspace.ahead);
                    }
                    Action::Field(field) => {
                        offset = tile.field(field, &step.to, block.at.to, &mut workspace.notes[index])
                    }
                    Action::Map(map) => tile.map(&block, map, offset, workspace),
                    Action::Stencil(stencil) => {
                        block.at.to = block.at.to.add(totals);
                        tile.stencil(&mut block, step, stencil, workspace, index);
                    }
                    Action::Scan(scan) => tile.scan(&block, step, scan, workspace, index),
                    Action::Scatter(moves) => tile.scatter(&block, moves, step.to.size, workspace, index),
                    Action::Gather(moves) => tile.gather(&block, moves, workspace, index),
                    Action::Ranks(ranks) => tile.ranks(&block, ranks, step.to.size, workspace),
                    Action::Select(selector, selection) => {
                        tile.select(&block, selector, selection, step, workspace, index)
                    }
                }
            }
        }
    }

    /// Aims at the next tile of the arrays that are out of the cache.
    ///
    /// # Safety
    /// No other thread runs this tile.
    unsafe fn look_ahead(&mut self, index: usize, workspace: &mut Workspace) {
        /// The tiles between two looks at an array that was in cache, since it may be so only in part.
        const TRUSTED: usize = 16;
        let (Sweep { streams, tiling, .. }, Workspace { ahead, cold, visited, .. }) = (self.sweep, workspace);
        if *visited % TRUSTED == 0 && !streams.is_empty() {
            self.move_to(index);
            for (Stream { place, large }, cold) in streams.iter().zip(cold.iter_mut()) {
                let real = (0..self.cells.len()).all(|dim| !self.range(place, dim).is_empty());
                // SAFETY: the stretches are part of this tile.
                let probe = || real && unsafe { probe::is_cold(self.start(place), self.stretches(place)) };
                *cold = *large || (*visited > 0 && *cold) || probe();
            }
        }
        *visited += 1;
        let fetched = || streams.iter().zip(&*cold).filter(|&(_, &cold)| cold && index + 1 < tiling.len());
        if fetched().next().is_some() {
            self.move_to(index + 1);
        }
        ahead.aim(fetched().map(|(stream, _)| self.stretches(&stream.place)));
    }

    fn move_to(&mut self, index: usize) {
        const SHORT_ROW: usize = 64;
        self.sweep.tiling.windows(&self.sweep.axes, index, &mut self.windows);
        self.cells.clear();
        self.cells.extend(self.sweep.axes.iter().zip(&self.windows).map(|(axis, windows)| axis.reach(windows)));
        // Short rows are read whole, as one run, though the windows may leave out the last few cells of each.
        let mut row = 1;
        for ((axis, windows), cells) in self.sweep.axes.iter().zip(&self.windows).zip(&mut self.cells).rev() {
            row = axis.len.saturating_mul(row);
            if row > SHORT_ROW || windows.len() < axis.count {
                break;
            }
            if cells.start == 0 && axis.sliding().is_some() {
                cells.end = axis.max_reach(axis.count);
            }
        }
    }

    fn range(&self, place: &Place, dim: usize) -> &Range<usize> {
        if place.is_pooled(dim) { &self.windows[dim] } else { &self.cells[dim] }
    }

    /// Where this tile starts in an array.
    fn start(&self, place: &Place) -> *mut u8 {
        let Home::Array(array, offset, strides) = &place.home else { return null_mut() };
        let moves =
            strides.iter().enumerate().map(|(dim, stride)| stride.wrapping_mul(self.range(place, dim).start as isize));
        self.arrays.start(*array, self.shared).wrapping_offset(moves.fold(*offset, isize::wrapping_add))
    }

    /// This tile in an array, or as much of it as one pitch can reach.
    fn stretches(&self, place: &Place) -> Stretches {
        let mut all = Stretches { start: self.start(place).addr(), run: place.size, pitch: 0, runs: 1 };
        let Home::Array(_, _, strides) = &place.home else { return all };
        for (dim, &stride) in strides.iter().enumerate().rev() {
            match self.range(place, dim).len() {
                1 => {}
                len if all.runs == 1 && stride == all.run as isize => all.run *= len,
                len if all.runs == 1 => (all.pitch, all.runs) = (stride, len),
                len if stride == all.pitch.wrapping_mul(all.runs as isize) => all.runs *= len,
                _ => break,
            }
        }
        all
    }

    /// Points `block` at the operands of `step`.
    fn aim(&self, block: &mut Block, step: &Step, workspace: &mut Workspace) {
        let loops = &mut block.loops;
        loops.clear();
        loops.extend((0..self.cells.len()).map(|dim| Loop::new(self.range(&step.to, dim).len(), 0, 0)));
        block.at = Cursor {
            from: self.locate(step.from.as_ref(), workspace, |dim, stride| loops[dim].from = stride),
            to: self.locate(Some(&step.to), workspace, |dim, stride| loops[dim].to = stride),
            with: self.locate(step.with.as_ref(), workspace, |dim, stride| loops[dim].with = stride),
            also: self.locate(step.also.as_ref(), workspace, |dim, stride| loops[dim].also = stride),
        };
        block.turn = step.to.turn;
    }

    /// Returns where this tile starts in `place`, and reports that place's stride along each dim.
    fn locate(
        &self,
        place: Option<&Place>,
        workspace: &mut Workspace,
        mut report: impl FnMut(usize, isize),
    ) -> *mut u8 {
        let Some(place) = place else { return null_mut() };
        match &place.home {
            Home::Array(_, _, strides) => {
                strides.iter().enumerate().for_each(|(dim, &stride)| report(dim, stride));
                self.start(place)
            }
            Home::Buffer(buffer) => {
                let mut bytes = place.size;
                for dim in order(self.cells.len(), place.turn).rev() {
                    report(dim, if dim < place.flat { bytes as isize } else { 0 });
                    bytes *= self.range(place, dim).len().min(if dim < place.flat { usize::MAX } else { 1 });
                }
                workspace.buffer(*buffer, bytes)
            }
        }
    }

    /// Writes a field's table unless the last tile's will do, and returns what that lacks.
    ///
    /// # Safety
    /// `table` is the buffer of `place`.
    unsafe fn field(&self, field: &Field, place: &Place, table: *mut u8, notes: &mut Notes) -> i64 {
        let ranges = || (0..self.cells.len().min(place.flat)).map(|dim| (dim, self.range(place, dim)));
        let alike = ranges().map(|(dim, range)| field.first_alike(dim, range));
        if !alike.clone().eq(notes.ranges.iter().cloned()) {
            notes.ranges.clear();
            notes.ranges.extend(alike);
            // SAFETY: the buffer has the shape of these ranges.
            unsafe { field.write(&notes.ranges, place.size, table) };
        }
        ranges()
            .zip(&notes.ranges)
            .map(|((dim, range), alike)| field.shift(dim, alike.start, range.start))
            .fold(0, i64::wrapping_add)
    }

    /// # Safety
    /// `block` is valid.
    unsafe fn map(&self, block: &Block, map: &Map, offset: i64, Workspace { ahead, checkpoint, .. }: &mut Workspace) {
        let mut nest = Nest::default();
        block.nest(&mut nest, None);
        let [from, to, with] = [map.from_size, map.to_size, map.with_size].map(|size| size as isize);
        let run = nest
            .pop_if(|run| (run.from, run.to) == (from, to) && (run.with == with || (run.with == 0 && map.broadcasts)));
        let loops = [Loop::ONCE, nest.pop(), run];
        nest.for_each_piece(block.at, loops, Cost { lanes: 1, cycles: 1 }, checkpoint, |at, [_, rows, run]| {
            // SAFETY: the run is contiguous in every operand, or does not move in one that the map can broadcast.
            if unsafe { map.run(at, [rows, run], offset, self.shared.seed, ahead) } {
                self.shared.doubted.store(true, Relaxed);
            }
        });
    }
}
