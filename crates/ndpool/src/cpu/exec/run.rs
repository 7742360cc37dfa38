//! Runs a schedule's passes, and shares their tiles among threads.

use super::scratch::{Scratch, Workspace};
use super::tile::Tile;
use crate::array::Result;
use crate::cpu::schedule::Executable;
use crate::cpu::schedule::steps::{TiledPass, Totals};
use crate::cpu::simd::leaves_range;
use crate::cpu::threads::{for_each_tile, useful_threads};
use crate::ir::{Array, Detects};
use crate::op::ByOperand;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What a run works on. Each pointer is to the cell whose indices are all 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arrays<'a> {
    pub operands: ByOperand<*mut u8>,
    pub states_in: &'a [*mut u8],
    pub states_out: &'a [*mut u8],
    pub seed: u64,
    /// For each plane and pooled axis, where its fractional windows start.
    pub starts: &'a [usize],
}

/// What the threads of a run share.
pub(super) struct Shared<'a> {
    pub executable: &'a Executable,
    pub arrays: &'a Arrays<'a>,
    temporaries: &'a [*mut u8],
    pub out_of_range: AtomicBool,
}

// SAFETY: threads only read what they share, and tiles write disjoint cells.
unsafe impl Sync for Shared<'_> {}

impl Shared<'_> {
    pub fn start(&self, array: Array) -> *mut u8 {
        match array {
            Array::Operand(operand) => {
                self.arrays.operands[operand].expect("the run has the operands that it declares")
            }
            Array::StateIn(number) => self.arrays.states_in[number],
            Array::StateOut(number) => self.arrays.states_out[number],
            Array::Temporary(number) => self.temporaries[number],
        }
    }

    /// Runs one tile, or one group of tiles if the pass has totals.
    ///
    /// # Safety
    /// The arrays are as [`Executable::run`] needs them, and no other thread runs this job.
    unsafe fn run_job(&self, pass: &TiledPass, job: usize, workspace: &mut Workspace) {
        // SAFETY: each tile, and each copy of the totals, belongs to one job.
        unsafe {
            let Some(Totals { array, groups, bytes }) = pass.totals else {
                return Tile::run(pass, self, job, 0, workspace);
            };
            self.start(array).add(job * bytes).write_bytes(0, bytes);
            let (tiles, each) = (pass.tiling.len(), pass.tiling.len().div_ceil(groups));
            (job * each..tiles.min((job + 1) * each))
                .for_each(|tile| Tile::run(pass, self, tile, job * bytes, workspace));
        }
    }
}

impl Executable {
    /// Returns `false` if it has stopped early: because a float needs more range, or an index names no cell.
    ///
    /// # Safety
    /// Each array that the program declares is aligned, and valid for its cells. One that is written overlaps no other.
    pub unsafe fn run(&self, arrays: &Arrays<'_>, scratch: &mut Scratch) -> Result<bool> {
        let (threads, cycles_per_thread) = (useful_threads()?, self.tuning.memory.cycles_per_thread);
        let jobs = |pass: &TiledPass| pass.totals.map_or(pass.tiling.len(), |totals| totals.groups);
        let workers = |pass: &TiledPass| ((pass.cycles / cycles_per_thread) as usize).clamp(1, threads.min(jobs(pass)));
        // All that can fail comes before the first write.
        for pass in &self.passes {
            scratch.prepare(pass, workers(pass))?;
        }
        let bytes = self.arrays.temporaries().map(|array| (array.cells.end as usize).saturating_mul(array.ty.size()));
        let temporaries = &scratch.temporaries(bytes)?;
        let shared = Shared { executable: self, arrays, temporaries, out_of_range: AtomicBool::new(false) };
        for pass in &self.passes {
            for_each_tile(jobs(pass), workers(pass), &|worker, job| {
                // SAFETY: the arrays are this function's precondition, and `for_each_tile` hands out each job once.
                let run_job = || unsafe { shared.run_job(pass, job, &mut scratch.workspace(worker, pass)) };
                let Some(detects) = pass.detects else { return run_job() };
                if leaves_range(detects == Detects::OverflowAndUnderflow, run_job) {
                    shared.out_of_range.store(true, Relaxed);
                }
            });
            if shared.out_of_range.load(Relaxed) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
