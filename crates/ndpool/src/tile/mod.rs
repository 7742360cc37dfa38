//! Runs a sweep's steps on one tile: it finds each step's blocks, and hands them to a kernel.

mod moves;
mod nest;
mod run;
mod scans;
mod scratch;
mod stencils;

pub(crate) use run::run;
pub use scratch::Scratch;

use crate::kernel::map::Map;
use crate::kernel::{Cursor, Loop};
use crate::layout::PerAxis;
use crate::plan::dims::order;
use crate::plan::field::Field;
use crate::plan::step::{Action, Array, Home, Place, Step, Sweep};
use nest::Nest;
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
        let mut ahead = [(std::ptr::from_ref(sweep).addr(), 0); 2];
        if sweep.streams.iter().any(Option::is_some) && index + 1 < sweep.tiling.len() {
            tile.move_to(index + 1);
            for (stretch, place) in ahead.iter_mut().zip(&sweep.streams) {
                *stretch = place.as_ref().map_or(*stretch, |place| tile.stretch(place));
            }
        }
        workspace.ahead.aim(ahead);
        tile.move_to(index);

        let mut block = Block { at: Cursor::new(null(), null_mut()), loops: PerAxis::new(), turn: 0 };
        let mut offset = 0;
        for (index, step) in sweep.steps.iter().enumerate() {
            tile.aim(&mut block, step, workspace);
            // SAFETY: `aim` has put the block inside the arrays, or inside buffers that earlier steps have filled.
            unsafe {
                match &step.action {
                    Action::Copy(copier) => {
                        let mut nest = Nest::default();
                        block.nest(&mut nest, None);
                        nest.copy(block.at, copier, &mut workspace.ahead);
                    }
                    Action::Field(field) => {
                        offset = tile.field(field, &step.to, block.at.to, &mut workspace.notes[index])
                    }
                    Action::Map(map) => tile.map(&block, map, offset),
                    Action::Stencil(stencil) => {
                        block.at.to = block.at.to.add(totals);
                        if step.with.as_ref().is_some_and(|with| with.pooled == Place::CELLS) {
                            // It is laid out like the input, so one distance serves every tap.
                            block.at.with =
                                std::ptr::without_provenance(block.at.with.addr().wrapping_sub(block.at.from.addr()));
                            block.loops.iter_mut().for_each(|level| level.with = 0);
                        }
                        let size = step.from.as_ref().map_or(0, |from| from.size);
                        tile.stencil(&mut block, stencil, size, &mut workspace.notes[index].taps, &mut workspace.ahead);
                    }
                    Action::Scan(scan) => tile.scan(&block, scan, workspace, index),
                    Action::Scatter(moves) => tile.scatter(&block, moves, step.to.size, workspace, index),
                    Action::Gather(moves) => tile.gather(&block, moves, workspace, index),
                    Action::Select(kernel, selection) => {
                        tile.select(&block, *kernel, selection, &step.to, workspace, index)
                    }
                }
            }
        }
    }

    fn move_to(&mut self, index: usize) {
        self.sweep.tiling.windows(&self.sweep.axes, index, &mut self.windows);
        self.cells.clear();
        self.cells.extend(self.sweep.axes.iter().zip(&self.windows).map(|(axis, windows)| axis.reach(windows)));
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

    /// The address and the bytes of this tile in an array in which it is contiguous.
    fn stretch(&self, place: &Place) -> (usize, usize) {
        (
            self.start(place).addr(),
            (0..self.cells.len()).map(|dim| self.range(place, dim).len()).product::<usize>() * place.size,
        )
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
                    report(dim, bytes as isize);
                    bytes *= self.range(place, dim).len();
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
        let ranges = || (0..self.cells.len()).map(|dim| (dim, self.range(place, dim)));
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
    unsafe fn map(&self, block: &Block, map: &Map, offset: i64) {
        let mut nest = Nest::default();
        block.nest(&mut nest, None);
        let sizes = [map.from_size, map.to_size, map.with_size].map(|size| size as isize);
        let run = nest.pop_if(|run| [run.from, run.to, run.with] == sizes);
        nest.for_each(block.at, |at| {
            // SAFETY: the run is contiguous in every operand.
            if unsafe { map.run(at, run.len, offset, self.shared.seed) } {
                self.shared.doubted.store(true, Relaxed);
            }
        });
    }
}
