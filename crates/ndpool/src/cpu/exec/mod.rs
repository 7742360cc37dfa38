//! The executor: it runs a schedule's passes, and shares their tiles among threads. It chooses nothing.

mod pages;

use crate::array::Result;
use crate::cpu::floats::leaves_range;
use crate::cpu::schedule::Executable;
use crate::cpu::threads::{for_each_tile, useful_threads};
use crate::cpu::tile::Tile;
use crate::cpu::tile::arrays::{Arrays, Shared};
use crate::cpu::tile::pass::{TiledPass, Totals};
use crate::cpu::tile::scratch::{Scratch, Workspace};
use crate::cpu::tuning::TileTuning;
use crate::ir::Detects;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

impl Shared<'_> {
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
            let tiles = pass.tiling.len();
            let each = pass.tiling.len().div_ceil(groups);
            (job * each..tiles.min((job + 1) * each))
                .for_each(|tile| Tile::run(pass, self, tile, job * bytes, out_of_range, workspace));
        }
    }
}

/// Where a run has stopped: after a pass in some of whose jobs a number needs more range, or an index names no cell.
pub(crate) struct Stopped {
    pub pass: usize,
    /// The failed jobs in order, if they are few enough to repair. Otherwise the pass was left unfinished.
    pub jobs: Option<Vec<usize>>,
}

impl Executable {
    /// Returns `false` if it has [stopped](Stopped) early.
    ///
    /// # Safety
    /// As for [`attempt`](Self::attempt).
    pub unsafe fn run(&self, arrays: &Arrays<'_>, scratch: &mut Scratch) -> Result<bool> {
        // SAFETY: the caller vouches for the arrays.
        unsafe { self.attempt(arrays, scratch, false) }.map(|stopped| stopped.is_none())
    }

    /// Runs all passes, or says where it has stopped. If the caller `repairs`, a pass goes on while its failures are few.
    ///
    /// # Safety
    /// Each array that the program declares is aligned, and valid for its cells. One that is written overlaps no other.
    pub unsafe fn attempt(&self, arrays: &Arrays<'_>, scratch: &mut Scratch, repairs: bool) -> Result<Option<Stopped>> {
        let threads = useful_threads()?;
        let cycles_per_thread = self.tuning.memory.cycles_per_thread;
        let jobs = |pass: &TiledPass| pass.totals.map_or(pass.tiling.len(), |totals| totals.groups);
        let workers = |pass: &TiledPass| ((pass.cycles / cycles_per_thread) as usize).clamp(1, threads.min(jobs(pass)));
        arrays.assert_states_fit(&self.arrays);
        // All that can fail comes before the first write.
        for pass in &self.passes {
            scratch.prepare(pass, workers(pass))?;
        }
        let bytes = self.arrays.temporaries().map(|array| (array.cells.end as usize).saturating_mul(array.ty.size()));
        let temporaries = &scratch.temporaries(bytes)?;
        let shared = Shared { declarations: &self.arrays, tuning: &self.tuning, arrays, temporaries };
        for (number, pass) in self.passes.iter().enumerate() {
            let failed = Mutex::new(Vec::new());
            let hopeless = AtomicBool::new(false);
            for_each_tile(jobs(pass), workers(pass), &|worker, job| {
                if hopeless.load(Relaxed) {
                    return;
                }
                let out_of_range = AtomicBool::new(false);
                // SAFETY: the caller vouches for the declared arrays, and `for_each_tile` hands out each job once.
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
                    let mut failed = failed.lock().unwrap_or_else(PoisonError::into_inner);
                    let TileTuning { repaired_share, most_repaired, .. } = self.tuning.tiles;
                    failed.push(job);
                    let are_many = failed.len() > most_repaired.min((repaired_share * jobs(pass) as f32) as usize);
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
