//! Makes the levels of a pyramid, a box of the source at a time.

use super::halving::halve;
use super::halving_kernel::Sizes;
use super::{Cascade, Level, LevelWork, Levels, shrunk};
use crate::array::Result;
use crate::cpu::floats::leaves_range;
use crate::cpu::threads::{Checkpoint, Team, for_each_tile, useful_threads};
use crate::cpu::tile::arrays::Arrays;
use crate::cpu::tile::scratch::{Memory, Scratch};
use crate::geometry::product;
use crate::op::{ByOperand, Operand, Type};
use std::ptr::slice_from_raw_parts_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

/// An array for each field of some partial states.
struct States {
    fields: Vec<*mut [u8]>,
    _memory: Vec<Memory>,
}

// SAFETY: the pointers lead into memory that it owns.
unsafe impl Send for States {}

impl States {
    fn new(shape: &[usize], types: &[Type]) -> Result<Self> {
        let mut memory: Vec<Memory> = types.iter().map(|_| Memory::default()).collect();
        let fields = memory
            .iter_mut()
            .zip(types)
            .map(|(memory, ty)| memory.reserve(product(shape.iter().copied().chain([ty.size()]))));
        Ok(Self { fields: fields.collect::<Result<_>>()?, _memory: memory })
    }
}

/// What a thread keeps from box to box.
#[derive(Default)]
struct Worker {
    /// The levels' states take turns in these.
    states: Vec<States>,
    scratch: Scratch,
    checkpoint: Checkpoint,
}

/// The arrays of some [`Levels`].
struct Run<'a> {
    /// The source with its mask and its weights, or else the states of the level before.
    source: ByOperand<*mut u8>,
    reads: &'a [*mut [u8]],
    results: &'a [*mut [u8]],
    /// Where the states of the last level go, if the tail needs them.
    last_states: Option<&'a [*mut [u8]]>,
}

// SAFETY: threads only read the source, and boxes write disjoint cells.
unsafe impl Sync for Run<'_> {}

impl Cascade {
    /// Returns `false` if a float has overflowed.
    ///
    /// # Safety
    /// The operands are valid for the layouts that it was made for, and each of `results` for the dense layout of
    /// its level. No result overlaps anything.
    pub unsafe fn run(&self, source: ByOperand<*mut u8>, results: &[*mut u8]) -> Result<bool> {
        let Self { head, tail } = self;
        let kernels = head.kernels[1..].iter().chain(tail.iter().flat_map(|tail| &tail.kernels[1..]));
        let bytes = |kernel: &Vec<usize>| product(shrunk(&head.shape, kernel)) * head.output.size();
        let results: Vec<*mut [u8]> = results
            .iter()
            .zip(kernels)
            .map(|(&start, kernel)| slice_from_raw_parts_mut(start, bytes(kernel)))
            .collect();
        let (first, rest) = results.split_at(head.kernels.len() - 1);
        let states =
            tail.as_ref().map(|tail| States::new(&shrunk(&tail.shape, &tail.kernels[0]), &tail.reads)).transpose()?;
        let last_states = states.as_ref().map(|states| &states.fields[..]);
        // SAFETY: the head has this function's arrays, and writes all the states that the tail reads.
        unsafe {
            let in_range = head.run(&Run { source, reads: &[], results: first, last_states })?;
            match tail.as_ref().zip(last_states) {
                Some((tail, reads)) if in_range => {
                    tail.run(&Run { source: ByOperand::default(), reads, results: rest, last_states: None })
                }
                _ => Ok(in_range),
            }
        }
    }
}

impl Levels {
    /// # Safety
    /// The arrays are valid for these levels, and those that are written overlap nothing.
    unsafe fn run(&self, run: &Run<'_>) -> Result<bool> {
        let boxes = product(shrunk(&self.shape, &self.box_shape));
        let workers: Vec<Mutex<Worker>> = (0..useful_threads()?.min(boxes)).map(|_| Mutex::default()).collect();
        let in_range = AtomicBool::new(true);
        let outcome = Mutex::new(Ok(()));
        for_each_tile(boxes, workers.len(), &|worker, number| {
            let worker = &mut workers[worker].lock().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the caller vouches for the source and the results, and `for_each_tile` hands out each box once.
            let mut run_box = || unsafe { self.run_box(number, run, worker) };
            // Threads share out the boxes, or else the tiles of the only one.
            match if boxes > 1 { Team::ALONE.install(run_box) } else { run_box() } {
                Ok(true) => {}
                Ok(false) => in_range.store(false, Relaxed),
                Err(error) => *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error),
            }
        });
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner).map(|()| in_range.into_inner())
    }

    /// Where a box starts in the source, and its shape.
    fn locate(&self, mut number: usize) -> (Vec<usize>, Vec<usize>) {
        let mut start = self.box_shape.clone();
        let mut shape = self.box_shape.clone();
        for dim in (0..self.shape.len()).rev() {
            let count = self.shape[dim].div_ceil(self.box_shape[dim]);
            start[dim] *= number % count;
            shape[dim] = shape[dim].min(self.shape[dim] - start[dim]);
            number /= count;
        }
        (start, shape)
    }

    /// # Safety
    /// As for [`run`](Self::run), and no other thread runs this box.
    unsafe fn run_box(&self, number: usize, run: &Run<'_>, worker: &mut Worker) -> Result<bool> {
        let Worker { states, scratch, checkpoint } = worker;
        let (start, shape) = self.locate(number);
        checkpoint.pass(shape.iter().product());
        for kernel in self.kernels[1..].iter().take(2).skip(states.len()) {
            states.push(States::new(&shrunk(&self.box_shape, kernel), &self.states)?);
        }
        let (_, levels) =
            self.boxes.iter().find(|(other, _)| *other == shape).expect("every shape of box is scheduled");
        // The cells from the start of a level's arrays to this box's first.
        let offset = |level: usize, stride: &dyn Fn(usize) -> isize| -> isize {
            (0..start.len()).map(|dim| (start[dim] / self.kernels[level][dim]) as isize * stride(dim)).sum()
        };
        let dims = &levels[0].merge.dims;
        let first = offset(0, &|dim| dims[dim].stride);
        let moved = |operand, bytes: isize| run.source[operand].map(|start: *mut u8| start.wrapping_offset(bytes));
        let source = moved(Operand::Input, first * self.reads[0].size() as isize);
        let mask = moved(Operand::Mask, offset(0, &|dim| dims[dim].mask));
        let weights = moved(Operand::CellWeights, offset(0, &|dim| dims[dim].weight) * self.weight_size as isize);
        let mut reads = from_cell(run.reads, &self.reads, first);
        for (Level { merge, work }, level) in levels.iter().zip(1..) {
            let (strides, _) = merge.results.as_ref().expect("every level has results");
            let first = offset(level, &|dim| strides[dim]);
            let results = from_cell(&run.results[level - 1..level], &[self.output.into()], first)[0];
            let writes = match run.last_states.filter(|_| level == levels.len()) {
                Some(all) => from_cell(all, &self.states, first),
                None => states[(level - 1) % 2].fields.clone(),
            };
            let input = source.filter(|_| level == 1).unwrap_or_else(|| reads[0].cast());
            let operands = ByOperand::default()
                .with(Operand::Input, input)
                .with(Operand::Mask, mask)
                .with(Operand::CellWeights, weights)
                .with(Operand::Output, results.cast());
            // SAFETY: the level was made for a box of this shape in these arrays, and none outgrows its states.
            let in_range = unsafe {
                match work {
                    LevelWork::Program(executable) => executable.run(
                        &Arrays { operands, states_in: &reads, states_out: &writes, ..Arrays::default() },
                        scratch,
                    )?,
                    LevelWork::Halving(kernel) => {
                        let read = if level == 1 { self.reads[0] } else { self.states[0] };
                        let [read, mean, sum] =
                            [read.size(), self.output.size(), self.states[0].size()].map(|size| size as isize);
                        !leaves_range(false, || {
                            halve(kernel, merge, Sizes { read, mean, sum }, input, results, writes[0])
                        })
                    }
                }
            };
            if !in_range {
                return Ok(false);
            }
            reads = writes;
        }
        Ok(true)
    }
}

/// The memory of some dense arrays, from one of their cells on.
fn from_cell(arrays: &[*mut [u8]], types: &[Type], cell: isize) -> Vec<*mut [u8]> {
    let rest = |(array, ty): (&*mut [u8], &Type)| {
        let skipped = cell as usize * ty.size();
        let left = array.len().checked_sub(skipped).expect("a box starts inside its array");
        slice_from_raw_parts_mut(array.cast::<u8>().wrapping_add(skipped), left)
    };
    arrays.iter().zip(types).map(rest).collect()
}
