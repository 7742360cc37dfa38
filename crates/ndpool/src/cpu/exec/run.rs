//! Runs a schedule's passes, and shares their tiles among threads.

use super::scratch::{Scratch, Workspace};
use super::tile::Tile;
use crate::array::Result;
use crate::cpu::floats::leaves_range;
use crate::cpu::schedule::Executable;
use crate::cpu::schedule::steps::{TiledPass, Totals};
use crate::cpu::threads::{for_each_tile, useful_threads};
use crate::ir::{Array, Detects};
use crate::op::ByOperand;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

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
    unsafe fn run_job(&self, pass: &TiledPass, job: usize, out_of_range: &AtomicBool, workspace: &mut Workspace) {
        // SAFETY: each tile, and each copy of the totals, belongs to one job.
        unsafe {
            let Some(Totals { array, groups, bytes }) = pass.totals else {
                return Tile::run(pass, self, job, 0, out_of_range, workspace);
            };
            self.start(array).add(job * bytes).write_bytes(0, bytes);
            let (tiles, each) = (pass.tiling.len(), pass.tiling.len().div_ceil(groups));
            (job * each..tiles.min((job + 1) * each))
                .for_each(|tile| Tile::run(pass, self, tile, job * bytes, out_of_range, workspace));
        }
    }
}

/// Where a run has stopped: after a pass in some of whose jobs a number needs more range, or an index names no cell.
pub(crate) struct Stopped {
    pub pass: usize,
    /// Those jobs in order, if they are few enough to repair. Otherwise the pass was left unfinished.
    pub jobs: Option<Vec<usize>>,
}

impl Executable {
    /// Returns `false` if it has [stopped](Stopped) early.
    ///
    /// # Safety
    /// As for [`attempt`](Self::attempt).
    pub unsafe fn run(&self, arrays: &Arrays<'_>, scratch: &mut Scratch) -> Result<bool> {
        // SAFETY: that is the precondition.
        unsafe { self.attempt(arrays, scratch, false) }.map(|stopped| stopped.is_none())
    }

    /// Runs all passes, or says where it has stopped. If the caller `repairs`, a pass goes on while its failures are few.
    ///
    /// # Safety
    /// Each array that the program declares is aligned, and valid for its cells. One that is written overlaps no other.
    pub unsafe fn attempt(&self, arrays: &Arrays<'_>, scratch: &mut Scratch, repairs: bool) -> Result<Option<Stopped>> {
        let (threads, cycles_per_thread) = (useful_threads()?, self.tuning.memory.cycles_per_thread);
        let jobs = |pass: &TiledPass| pass.totals.map_or(pass.tiling.len(), |totals| totals.groups);
        let workers = |pass: &TiledPass| ((pass.cycles / cycles_per_thread) as usize).clamp(1, threads.min(jobs(pass)));
        // All that can fail comes before the first write.
        for pass in &self.passes {
            scratch.prepare(pass, workers(pass))?;
        }
        let bytes = self.arrays.temporaries().map(|array| (array.cells.end as usize).saturating_mul(array.ty.size()));
        let temporaries = &scratch.temporaries(bytes)?;
        let shared = Shared { executable: self, arrays, temporaries };
        for (number, pass) in self.passes.iter().enumerate() {
            let (failed, hopeless) = (Mutex::new(Vec::new()), AtomicBool::new(false));
            for_each_tile(jobs(pass), workers(pass), &|worker, job| {
                if hopeless.load(Relaxed) {
                    return;
                }
                let out_of_range = AtomicBool::new(false);
                // SAFETY: the arrays are this function's precondition, and `for_each_tile` hands out each job once.
                let run_job =
                    || unsafe { shared.run_job(pass, job, &out_of_range, &mut scratch.workspace(worker, pass)) };
                let detected = match pass.detects {
                    Some(detects) => leaves_range(detects == Detects::OverflowAndUnderflow, run_job),
                    None => {
                        run_job();
                        false
                    }
                };
                if detected || out_of_range.load(Relaxed) {
                    let (mut failed, (share, most)) =
                        (failed.lock().unwrap_or_else(PoisonError::into_inner), self.tuning.limits.repaired_tiles);
                    failed.push(job);
                    let are_many = failed.len() > most.min((share * jobs(pass) as f32) as usize);
                    hopeless.store(!repairs || pass.refusal.is_some() || are_many, Relaxed);
                }
            });
            let mut jobs = failed.into_inner().unwrap_or_else(PoisonError::into_inner);
            if let Some(refusal) = pass.refusal.as_ref().filter(|_| !jobs.is_empty()) {
                return Err(refusal.clone());
            }
            if !jobs.is_empty() {
                jobs.sort_unstable();
                return Ok(Some(Stopped { pass: number, jobs: Some(jobs).filter(|_| !hopeless.into_inner()) }));
            }
        }
        Ok(None)
    }
}
