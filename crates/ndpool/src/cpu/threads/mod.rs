//! Shares out tiles among threads.

mod affinity;
mod count;
mod fork;
mod interrupt;
mod pool;

pub use count::{num_threads, override_threads, set_num_threads};
pub(crate) use interrupt::Checkpoint;
pub use interrupt::interruptible;

use crate::array::Result;
use crate::cpu::floats::Environment;
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Another library's threads, to use instead of ours so that the two do not fight over the cores.
#[derive(Clone, Copy, Debug)]
pub struct Team {
    /// How many there are, the caller's included. Unlike [`num_threads`], it may exceed the cores.
    pub threads: usize,
    /// Calls a job with each number below the one given, and waits for those calls.
    pub run: fn(usize, Job<'_>),
}

/// What each worker does, given its number.
pub type Job<'a> = &'a (dyn Fn(usize) + Sync);

thread_local!(static TEAM: Cell<Option<Team>> = const { Cell::new(None) });

impl Team {
    /// The calling thread alone.
    pub(crate) const ALONE: Self = Self { threads: 1, run: |workers, job| (0..workers).for_each(job) };

    /// Calls `run`, whose pooling then uses this team.
    pub fn install<R>(self, run: impl FnOnce() -> R) -> R {
        struct Restore(Option<Team>);

        impl Drop for Restore {
            fn drop(&mut self) {
                TEAM.set(self.0);
            }
        }

        let _restore = Restore(TEAM.replace(Some(self)));
        run()
    }
}

/// The most workers that a call from this thread should have.
pub(crate) fn useful_threads() -> Result<usize> {
    TEAM.get().map_or_else(count::own_threads, |team| Ok(team.threads.max(1)))
}

/// Calls `work(worker, tile)` once for each tile. No two threads have the same `worker`, which is below `workers`.
pub(crate) fn for_each_tile(tiles: usize, workers: usize, work: &(dyn Fn(usize, usize) + Sync)) {
    if workers <= 1 {
        return (0..tiles).for_each(|tile| work(0, tile));
    }
    let edge = |worker: usize| (tiles as u128 * worker as u128 / workers as u128) as usize;
    let shares: Vec<Share> = (0..workers).map(|worker| Share::new(edge(worker)..edge(worker + 1))).collect();
    let run = TEAM.get().map_or(pool::together as _, |team| team.run);
    // Each worker streams through its own share of memory, and then helps the others with theirs.
    let work_through = |worker: usize| {
        for share in shares[worker..].iter().chain(&shares[..worker]) {
            while let Some(tile) = share.claim() {
                work(worker, tile);
            }
        }
    };
    // All round and flush as the caller does, so that it does not matter which of them gets a tile.
    let environment = Environment::current();
    interrupt::on_workers(run, workers, &|worker| environment.enter(|| work_through(worker)));
}

/// Tiles in a row, on a cache line of their own.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Share {
    fn new(tiles: Range<usize>) -> Self {
        Self { next: AtomicUsize::new(tiles.start), end: tiles.end }
    }

    fn claim(&self) -> Option<usize> {
        (self.next.load(Relaxed) < self.end).then(|| self.next.fetch_add(1, Relaxed)).filter(|&tile| tile < self.end)
    }
}

/// No call has this many workers on a small machine.
#[test]
fn many_workers_run_each_tile_once() {
    for tiles in [0, 3, 1000] {
        let runs: Vec<AtomicUsize> = (0..tiles).map(|_| AtomicUsize::new(0)).collect();
        let workspaces: [std::sync::Mutex<()>; 7] = Default::default();
        for_each_tile(tiles, workspaces.len(), &|worker, tile| {
            let _own = workspaces[worker].try_lock().unwrap();
            runs[tile].fetch_add(1, Relaxed);
            std::thread::yield_now();
        });
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
    }
}
