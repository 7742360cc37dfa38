//! Runs a program's sweeps, and shares their tiles among threads.

use super::scratch::Scratch;
use super::{Arrays, Tile};
use crate::error::Result;
use crate::plan::builder::Program;
use crate::plan::step::{Sweep, Totals};
use crate::simd::overflows;
use crate::threads::{for_each_tile, useful_threads};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The least work that is worth waking a thread for.
const CYCLES_PER_THREAD: f32 = 20_000.0;

/// What the steps of a run share, beside its arrays.
pub(super) struct Shared<'a> {
    pub seed: u64,
    /// For each plane and pooled axis, where its fractional windows start.
    pub starts: &'a [usize],
    pub temporaries: &'a [*mut u8],
    pub doubted: AtomicBool,
}

// SAFETY: threads only read what they share, and tiles write disjoint cells.
unsafe impl Sync for Shared<'_> {}

/// Returns `false` if the next attempt is needed: having stopped early, because a sum of powers needs more range or an
/// index is astray, or having run to the end, because a sum that the program watches has overflowed.
///
/// # Safety
/// `arrays` and `starts` are valid for what the program was made for.
pub(crate) unsafe fn run(
    program: &Program,
    arrays: &Arrays,
    seed: u64,
    starts: &[usize],
    scratch: &mut Scratch,
) -> Result<bool> {
    let threads = useful_threads()?;
    let jobs = |sweep: &Sweep| sweep.totals.map_or(sweep.tiling.len(), |totals| totals.groups);
    let workers = |sweep: &Sweep| ((sweep.cycles / CYCLES_PER_THREAD) as usize).clamp(1, threads.min(jobs(sweep)));
    // All that can fail comes before the first write.
    for sweep in &program.sweeps {
        scratch.prepare(sweep, workers(sweep))?;
    }
    let temporaries = scratch.temporaries(&program.temporaries)?;
    let shared = Shared { seed, starts, temporaries: &temporaries, doubted: AtomicBool::new(false) };
    let overflowed = AtomicBool::new(false);
    for sweep in &program.sweeps {
        let run_job = |worker: usize, job: usize| {
            let workspace = &mut scratch.workspace(worker, sweep);
            // SAFETY: the caller vouches for the arrays, and each tile and each copy of the totals is in one job.
            unsafe {
                let Some(Totals { array, groups, bytes }) = sweep.totals else {
                    return Tile::run(sweep, arrays, &shared, job, 0, workspace);
                };
                arrays.start(array, &shared).add(job * bytes).write_bytes(0, bytes);
                let (tiles, each) = (sweep.tiling.len(), sweep.tiling.len().div_ceil(groups));
                (job * each..tiles.min((job + 1) * each))
                    .for_each(|tile| Tile::run(sweep, arrays, &shared, tile, job * bytes, workspace));
            }
        };
        for_each_tile(jobs(sweep), workers(sweep), &|worker, job| {
            if !program.watches_overflow {
                run_job(worker, job);
            } else if overflows(|| run_job(worker, job)) {
                overflowed.store(true, Relaxed);
            }
        });
        if shared.doubted.load(Relaxed) {
            return Ok(false);
        }
    }
    Ok(!overflowed.into_inner())
}
