//! How many threads a call may use.

use super::{affinity, fork};
use crate::array::{Result, invalid, require};
use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAX_THREADS: usize = 1024;

/// What [`set_num_threads`] was given, or 0.
static SETTING: AtomicUsize = AtomicUsize::new(0);
/// Finding these two reads files and the environment, which is too slow for every call.
static DEFAULT: PerProcess = PerProcess::new();
static CORES: PerProcess = PerProcess::new();

thread_local!(static OVERRIDE: Cell<Option<NonZeroUsize>> = const { Cell::new(None) });

/// Gives the calls of this thread a [`num_threads`] of their own, or with `None` takes it away. Returns what they had.
pub fn override_threads(threads: Option<NonZeroUsize>) -> Option<NonZeroUsize> {
    OVERRIDE.replace(threads)
}

/// Sets how many threads a call may use, the caller's included. Results do not depend on it.
///
/// A call takes no more threads than there are available cores, which are counted afresh when this setting changes.
pub fn set_num_threads(threads: usize) -> Result<()> {
    require!(
        (1..=MAX_THREADS).contains(&threads),
        "the number of threads is {threads}, but must be 1 to {MAX_THREADS}"
    );
    if SETTING.swap(threads, Relaxed) != threads {
        CORES.forget();
    }
    Ok(())
}

/// How many threads a call may use: as set, or else `NDPOOL_NUM_THREADS`, or else `OMP_NUM_THREADS`, or else one for
/// each available core. A forked child keeps what was set, and looks up the rest for itself.
///
/// It is an error, here and in every pooling call, if `NDPOOL_NUM_THREADS` holds something else than a thread count.
pub fn num_threads() -> Result<usize> {
    match OVERRIDE.get().map_or_else(|| SETTING.load(Relaxed), NonZeroUsize::get) {
        0 => DEFAULT.get_or_find(default_threads),
        threads => Ok(threads.min(MAX_THREADS)),
    }
}

fn default_threads() -> Result<usize> {
    let variable = |name: &str| std::env::var(name).unwrap_or_default();
    // OpenMP's is a list for nested loops, outermost first. It is not ours to refuse, so a bad one is ignored.
    let openmp = || variable("OMP_NUM_THREADS").split(',').next()?.trim().parse().ok().map(NonZeroUsize::get);
    match variable("NDPOOL_NUM_THREADS").trim() {
        "" => Ok(openmp().or_else(affinity::available_cores).unwrap_or(1).min(MAX_THREADS)),
        text => (text.parse().ok().filter(|threads| (1..=MAX_THREADS).contains(threads)))
            .ok_or_else(|| invalid!("NDPOOL_NUM_THREADS is {text:?}, but must be 1 to {MAX_THREADS}")),
    }
}

/// [`num_threads`], as far as each has a core. Waking more would cost a short call half as much again.
pub(super) fn own_threads() -> Result<usize> {
    Ok(num_threads()?.min(CORES.get_or_find(|| Ok(affinity::available_cores().unwrap_or(MAX_THREADS)))?))
}

/// A number above 0 that each process finds for itself, on first use.
struct PerProcess {
    /// 0 until it is found.
    number: AtomicUsize,
    /// The [`fork::depth`] of the process that found it.
    owner: AtomicUsize,
}

impl PerProcess {
    const fn new() -> Self {
        Self { number: AtomicUsize::new(0), owner: AtomicUsize::new(0) }
    }

    fn forget(&self) {
        self.number.store(0, Relaxed);
    }

    fn get_or_find(&self, find: impl FnOnce() -> Result<usize>) -> Result<usize> {
        let mut number = self.number.load(Relaxed);
        let process = fork::depth();
        if number == 0 || self.owner.load(Relaxed) != process {
            number = find()?;
            self.number.store(number, Relaxed);
            self.owner.store(process, Relaxed);
        }
        Ok(number)
    }
}

#[test]
fn threads_beyond_the_cores_are_not_used() {
    let cores = std::thread::available_parallelism().unwrap().get();
    for (asked, used) in [(1, 1), (cores, cores), (8 * cores, cores)] {
        override_threads(NonZeroUsize::new(asked));
        assert_eq!(own_threads().unwrap(), used);
    }
}
