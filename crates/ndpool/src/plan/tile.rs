//! Runs a sweep's steps on one tile.

use super::dims::{Dim, order};
use super::field::Field;
use super::nest::Nest;
use super::scratch::{Notes, Workspace};
use super::step::{Action, Array, Place, Side, Step};
use super::sweep::Sweep;
use crate::kernel::map::Map;
use crate::kernel::{Cursor, Loop};
use crate::layout::PerAxis;
use std::ops::Range;

/// Where the first cell of each of a run's arrays is.
#[derive(Clone, Copy)]
pub(super) struct Arrays {
    pub input: *const u8,
    pub output: *mut u8,
    pub indices: *mut u8,
    pub partials: [*mut u8; 2],
}

// SAFETY: threads only read what they share, and tiles write disjoint cells.
unsafe impl Sync for Arrays {}

impl Arrays {
    fn start(&self, array: Array) -> *mut u8 {
        match array {
            Array::Input => self.input.cast_mut(),
            Array::Output => self.output,
            Array::Indices => self.indices,
            Array::Partial(second) => self.partials[usize::from(second)],
        }
    }
}

pub(super) struct Tile<'a> {
    pub sweep: &'a Sweep,
    dims: &'a [Dim],
    arrays: &'a Arrays,
    pub windows: PerAxis<Range<usize>>,
    pub cells: PerAxis<Range<usize>>,
}

/// A step's operands: where they start, and a loop over them for each dim.
pub(super) struct Block {
    pub at: Cursor,
    /// Their lengths are those of the step's result.
    pub loops: PerAxis<Loop>,
    turn: usize,
}

impl Block {
    /// The dims in the result's memory order.
    pub fn order(&self) -> impl Iterator<Item = usize> + use<> {
        order(self.loops.len(), self.turn)
    }

    /// Fills `nest` with the loops of all dims but `except`.
    pub fn nest(&self, nest: &mut Nest, except: Option<usize>) {
        self.order().filter(|&dim| Some(dim) != except).for_each(|dim| nest.push(self.loops[dim]));
    }
}

impl<'a> Tile<'a> {
    /// # Safety
    /// `arrays` are valid for the layouts that `sweep` was made for, and no other thread runs this tile.
    pub unsafe fn run(sweep: &'a Sweep, dims: &'a [Dim], arrays: &'a Arrays, tile: usize, workspace: &mut Workspace) {
        let windows = sweep.tiling.windows(&sweep.axes, tile);
        let cells = sweep.axes.iter().zip(&windows).map(|(axis, windows)| axis.reach(windows)).collect();
        let tile = Self { sweep, dims, arrays, windows, cells };
        let mut block = Block {
            at: Cursor::new(std::ptr::null(), std::ptr::null_mut()),
            loops: tile.cells.iter().map(|cells| Loop { len: cells.len(), ..Loop::ONCE }).collect(),
            turn: 0,
        };
        for (index, step) in sweep.steps.iter().enumerate() {
            tile.aim(&mut block, step, workspace);
            // SAFETY: `aim` has put the block inside the arrays, or inside buffers that earlier steps have filled.
            unsafe {
                match &step.action {
                    Action::Copy(copier) => {
                        let mut nest = Nest::default();
                        block.nest(&mut nest, None);
                        nest.copy(block.at, copier);
                    }
                    Action::Map { map, field } => tile.map(&block, map, *field, &mut workspace.notes[index]),
                    Action::Stencil { kernel, size, dims } => {
                        tile.stencil(&mut block, kernel, *size, dims, &mut workspace.notes[index].taps);
                    }
                    Action::Scan(scan) => tile.scan(&block, scan, workspace, index),
                }
            }
        }
    }

    fn ranges(&self, side: Side) -> &[Range<usize>] {
        match side {
            Side::Cells => &self.cells,
            Side::Windows => &self.windows,
        }
    }

    /// Points `block`, which has the shape of the last step's result, at the operands of `step`.
    fn aim(&self, block: &mut Block, step: &Step, workspace: &mut Workspace) {
        block.at.from = self.locate(&step.from, &mut block.loops, workspace, |level| &mut level.from);
        for dim in step.action.pooled() {
            block.loops[dim].len = self.windows[dim].len();
        }
        block.at.to = self.locate(&step.to, &mut block.loops, workspace, |level| &mut level.to);
        match &step.with {
            Some(with) => block.at.with = self.locate(with, &mut block.loops, workspace, |level| &mut level.with),
            None => block.loops.iter_mut().for_each(|level| level.with = 0),
        }
        block.turn = step.to.turn();
    }

    /// Returns where this tile starts in `place`, and sets one stride of each loop to that place's.
    fn locate(
        &self,
        place: &Place,
        loops: &mut [Loop],
        workspace: &mut Workspace,
        stride_of: impl Fn(&mut Loop) -> &mut isize,
    ) -> *mut u8 {
        match place {
            Place::Array { array, side, strides } => {
                let mut start = self.arrays.start(*array);
                for ((level, range), &stride) in loops.iter_mut().zip(self.ranges(*side)).zip(strides) {
                    *stride_of(level) = stride;
                    start = start.wrapping_offset(stride.wrapping_mul(range.start as isize));
                }
                start
            }
            Place::Buffer { buffer, size, turn } => {
                let mut bytes = *size;
                for dim in order(loops.len(), *turn).rev() {
                    *stride_of(&mut loops[dim]) = bytes as isize;
                    bytes *= loops[dim].len;
                }
                workspace.buffer(*buffer, bytes)
            }
        }
    }

    /// # Safety
    /// `block` is valid, and has a buffer as its second operand if there is a field.
    unsafe fn map(&self, block: &Block, map: &Map, field: Option<(Field, Side)>, notes: &mut Notes) {
        let mut offset = 0;
        if let Some((field, side)) = field {
            let alike = self.dims.iter().zip(self.ranges(side)).map(|(dim, range)| field.first_alike(dim, range));
            if !alike.clone().eq(notes.ranges.iter().cloned()) {
                notes.ranges.clear();
                notes.ranges.extend(alike);
                // SAFETY: the buffer has the block's shape, which is that of these ranges.
                unsafe { field.write(self.dims, &notes.ranges, map.with_size, block.at.with.cast_mut()) };
            }
            offset = field.offset(self.dims, self.ranges(side));
        }
        let mut nest = Nest::default();
        block.nest(&mut nest, None);
        let sizes = [map.from_size, map.to_size, map.with_size].map(|size| size as isize);
        let run = nest.pop_if(|run| [run.from, run.to, run.with] == sizes);
        // SAFETY: the run is contiguous in every operand.
        nest.for_each(block.at, |at| unsafe { map.run(at, run.len, offset) });
    }
}
