//! Makes some consecutive levels of a pyramid, a block of the source at a time.

use super::number::{Number, Room, Tally};
use super::sweeps::{self, Sweeps};
use super::{FEW, rows};
use crate::element::DType;
use crate::error::Result;
use crate::geometry::Axis;
use crate::kernel::halving::Halving;
use crate::plan::builder::{Program, counts};
use crate::plan::dims::dense_strides;
use crate::simd::overflows;
use crate::threads::{Checkpoint, Team, for_each_tile, useful_threads};
use crate::tile::{self, Scratch};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

/// About the bytes of a block's cells. Its sums then stay in the second-level cache.
const BLOCK: usize = 256 << 10;

pub(super) enum Method {
    Rows(Halving),
    Sweeps(Sweeps),
}

impl Method {
    pub fn sums(&self) -> Number {
        match self {
            Self::Rows(halving) => Number::Of(halving.sum_type),
            Self::Sweeps(sweeps) => sweeps.sums,
        }
    }

    pub fn room(&self, shape: &[usize]) -> Result<Room> {
        Room::new(shape.iter().product(), self.sums(), matches!(self, Self::Sweeps(sweeps) if sweeps.counted))
    }
}

/// What a level is made of. Strides count cells, and like all lists here have an entry for each dim, outermost first.
#[derive(Clone)]
pub(super) struct Input {
    pub number: Number,
    pub strides: Vec<isize>,
    /// Whether these are cells, and not the sums of a level.
    pub is_source: bool,
    pub mask: Option<Vec<isize>>,
}

pub(super) struct Stage {
    /// That of the source.
    shape: Vec<usize>,
    input: Input,
    /// That of the level that it reads, and then those that it makes.
    kernels: Vec<Vec<usize>>,
    /// In cells of the source: whole windows of its last level.
    block: Vec<usize>,
    output: DType,
    pub method: Method,
}

/// One level of one block.
pub(super) struct Step {
    pub input: Input,
    /// The windows over its input, and the same windows over the source.
    pub windows: Vec<Axis>,
    pub over_source: Vec<Axis>,
    /// The strides of what it writes.
    pub results: Vec<isize>,
    pub sums: Vec<isize>,
}

/// Each step of a block, with its program if the method has one.
type Steps = Vec<(Step, Option<Program>)>;

/// What a thread keeps from block to block.
#[derive(Default)]
struct Worker {
    /// The steps of each shape of block that it has met.
    known: Vec<(Vec<usize>, Steps)>,
    /// The levels' sums take turns in these.
    rooms: Vec<Room>,
    scratch: Scratch,
    checkpoint: Checkpoint,
}

struct Run<'a> {
    input: Tally,
    mask: *const u8,
    levels: &'a [*mut u8],
    last_sums: Option<Tally>,
    in_range: AtomicBool,
}

// SAFETY: threads only read the input and the mask, and blocks write disjoint cells.
unsafe impl Sync for Run<'_> {}

impl Stage {
    pub fn new(shape: &[usize], input: Input, kernels: &[Vec<usize>], method: Method, output: DType) -> Self {
        let mut block = kernels[kernels.len() - 1].clone();
        let many_sums = kernels[1].iter().product::<usize>() < FEW;
        let budget = if many_sums { BLOCK / input.number.size() } else { usize::MAX };
        for dim in (0..shape.len()).rev() {
            let windows = (budget / block.iter().product::<usize>()).max(1);
            block[dim] = block[dim].saturating_mul(windows).min(shape[dim]);
        }
        Self { shape: shape.into(), input, kernels: kernels.into(), block, output, method }
    }

    pub fn levels(&self) -> usize {
        self.kernels.len() - 1
    }

    pub fn last_shape(&self) -> Vec<usize> {
        shrunk(&self.shape, &self.kernels[self.levels()])
    }

    /// The steps of a block of this shape. If the stage `hands_on` its last sums, they go into one dense array.
    fn steps(&self, shape: &[usize], hands_on: bool) -> Steps {
        let mut input = self.input.clone();
        let step = |level: usize| {
            let (before, kernel, dims) = (&self.kernels[level - 1], &self.kernels[level], 0..shape.len());
            let over_source = dims.clone().map(|dim| Axis::ragged(shape[dim], kernel[dim])).collect();
            let windows: Vec<Axis> =
                dims.map(|dim| Axis::between_levels(shape[dim], before[dim], kernel[dim])).collect();
            let results = dense_strides(&shrunk(&self.shape, kernel));
            let sums =
                if hands_on && level == self.levels() { results.clone() } else { dense_strides(&counts(&windows)) };
            let next = Input { number: self.method.sums(), strides: sums.clone(), is_source: false, mask: None };
            let step = Step { input: std::mem::replace(&mut input, next), windows, over_source, results, sums };
            let program = if let Method::Sweeps(sweeps) = &self.method { Some(sweeps.program(&step)) } else { None };
            (step, program)
        };
        (1..=self.levels()).map(step).collect()
    }

    /// Returns `false` if a sum may have overflowed.
    ///
    /// # Safety
    /// `input` and `mask` are valid for the stage's [`Input`], each of `levels` for its dense layout, and `last_sums`
    /// for the last of those. What is written overlaps nothing.
    pub unsafe fn run(
        &self,
        input: Tally,
        mask: *const u8,
        levels: &[*mut u8],
        last_sums: Option<Tally>,
    ) -> Result<bool> {
        let blocks = shrunk(&self.shape, &self.block).iter().product();
        let workers: Vec<Mutex<Worker>> = (0..useful_threads()?.min(blocks)).map(|_| Mutex::default()).collect();
        let (run, outcome) = (Run { input, mask, levels, last_sums, in_range: true.into() }, Mutex::new(Ok(())));
        for_each_tile(blocks, workers.len(), &|worker, block| {
            let worker = &mut workers[worker].lock().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: passed on, and each block is run once.
            let mut run_block = || unsafe { self.run_block(block, &run, worker) };
            // Threads share out the blocks, or else the tiles of the only one.
            if let Err(error) = if blocks > 1 { Team::ALONE.install(run_block) } else { run_block() } {
                *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
            }
        });
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner).map(|()| run.in_range.into_inner())
    }

    /// Where a block starts in the source, and its shape.
    fn locate(&self, mut block: usize) -> (Vec<usize>, Vec<usize>) {
        let (mut start, mut shape) = (self.block.clone(), self.block.clone());
        for dim in (0..self.shape.len()).rev() {
            let count = self.shape[dim].div_ceil(self.block[dim]);
            start[dim] *= block % count;
            shape[dim] = shape[dim].min(self.shape[dim] - start[dim]);
            block /= count;
        }
        (start, shape)
    }

    unsafe fn run_block(&self, block: usize, run: &Run<'_>, worker: &mut Worker) -> Result<()> {
        let (Worker { known, rooms, scratch, checkpoint }, (start, shape)) = (worker, self.locate(block));
        checkpoint.pass(shape.iter().product());
        for kernel in self.kernels[1..].iter().take(2).skip(rooms.len()) {
            rooms.push(self.method.room(&shrunk(&self.block, kernel))?);
        }
        let place = known.iter().position(|(other, _)| *other == shape).unwrap_or_else(|| {
            known.push((shape.clone(), self.steps(&shape, run.last_sums.is_some())));
            known.len() - 1
        });
        let offset = |level: usize, strides: &[isize]| -> isize {
            let dims = start.iter().zip(&self.kernels[level]).zip(strides);
            dims.map(|((start, kernel), stride)| (start / kernel) as isize * stride).sum()
        };
        let mut input = run.input.offset(offset(0, &self.input.strides), self.input.number);
        let mask = run.mask.wrapping_offset(self.input.mask.as_ref().map_or(0, |strides| offset(0, strides)));
        for ((step, program), level) in known[place].1.iter().zip(1..) {
            let results =
                run.levels[level - 1].wrapping_offset(offset(level, &step.results) * self.output.size() as isize);
            let sums = match run.last_sums.filter(|_| level == self.levels()) {
                Some(all) => all.offset(offset(level, &step.sums), self.method.sums()),
                None => rooms[(level - 1) % 2].tally(),
            };
            // SAFETY: the step was made for a block of this shape in these arrays, and no level outgrows its room.
            let in_range = unsafe {
                match (program, &self.method) {
                    (Some(program), _) => {
                        tile::run(program, &sweeps::arrays(input, mask, sums, results), 0, &[], scratch)?
                    }
                    (None, Method::Rows(halving)) => {
                        !overflows(|| rows::run(halving, step, self.output.size(), input.values, sums.values, results))
                    }
                    (None, Method::Sweeps(_)) => unreachable!("each step of sweeps has a program"),
                }
            };
            if !in_range {
                run.in_range.store(false, Relaxed);
            }
            input = sums;
        }
        Ok(())
    }
}

/// The shape of a level.
fn shrunk(shape: &[usize], kernel: &[usize]) -> Vec<usize> {
    shape.iter().zip(kernel).map(|(len, &kernel)| len.div_ceil(kernel)).collect()
}
