//! Shares out tiles among threads.
//!
//! The caller works too, and waits only for helpers that have already begun. A helper that wakes late, or never,
//! therefore costs nothing, where rayon's `scope` would wait for it.

use crate::error::{Result, invalid, require};
use rayon_core::{ThreadPool, ThreadPoolBuilder, Yield};
use std::cell::Cell;
use std::fmt;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 1024;

/// 0 until it is first set or asked for.
static THREADS: AtomicUsize = AtomicUsize::new(0);
/// 0 until they are counted, which reads files and so is too slow for every call.
static CORES: AtomicUsize = AtomicUsize::new(0);
const UNKNOWN: usize = usize::MAX;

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
    if THREADS.swap(threads, Relaxed) != threads {
        CORES.store(0, Relaxed);
    }
    Ok(())
}

/// How many threads a call may use: as set, or else `NDPOOL_NUM_THREADS`, or else one for each available core.
///
/// It is an error, here and in every pooling call, if that variable holds something else than a thread count.
pub fn num_threads() -> Result<usize> {
    if let Some(threads) = OVERRIDE.get() {
        return Ok(threads.get().min(MAX_THREADS));
    }
    if THREADS.load(Relaxed) == 0 {
        let threads = match std::env::var("NDPOOL_NUM_THREADS").unwrap_or_default().trim() {
            "" => cores().unwrap_or(1).min(MAX_THREADS),
            text => (text.parse().ok().filter(|threads| (1..=MAX_THREADS).contains(threads)))
                .ok_or_else(|| invalid!("NDPOOL_NUM_THREADS is {text:?}, but must be 1 to {MAX_THREADS}"))?,
        };
        // Losing this race to `set_num_threads` is right.
        let _ = THREADS.compare_exchange(0, threads, Relaxed, Relaxed);
    }
    Ok(THREADS.load(Relaxed))
}

/// [`num_threads`], as far as each has a core. Waking more would cost a short call half as much again.
pub(crate) fn useful_threads() -> Result<usize> {
    Ok(num_threads()?.min(cores().unwrap_or(MAX_THREADS)))
}

/// The available cores, if the system tells.
fn cores() -> Option<usize> {
    let mut cores = CORES.load(Relaxed);
    if cores == 0 {
        cores = std::thread::available_parallelism().map_or(UNKNOWN, NonZeroUsize::get);
        CORES.store(cores, Relaxed);
    }
    (cores != UNKNOWN).then_some(cores)
}

/// Another library's threads, to use instead of ours so that the two do not fight over the cores.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    /// How many there are, the caller's included.
    pub threads: usize,
    /// Calls a job with each number below the one given, and waits for those calls.
    pub run: &'a (dyn Fn(usize, Job<'_>) + Sync),
}

impl fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").field("threads", &self.threads).finish_non_exhaustive()
    }
}

/// What each worker does, given its number.
pub type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Calls `work(worker, tile)` once for each tile. No two threads have the same `worker`, which is below `workers`.
pub(crate) fn for_each_tile(
    tiles: usize,
    workers: usize,
    team: Option<Team<'_>>,
    work: &(dyn Fn(usize, usize) + Sync),
) {
    if workers <= 1 {
        return (0..tiles).for_each(|tile| work(0, tile));
    }
    let edge = |worker: usize| (tiles as u128 * worker as u128 / workers as u128) as usize;
    let shares: Vec<Share> = (0..workers).map(|worker| Share::new(edge(worker)..edge(worker + 1))).collect();
    // Each worker streams through its own share of memory, and then helps the others with theirs.
    team.map_or(&together as _, |team| team.run)(workers, &|worker| {
        for share in shares[worker..].iter().chain(&shares[..worker]) {
            while let Some(tile) = share.claim() {
                work(worker, tile);
            }
        }
    });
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

/// Lets helpers into a job until the caller closes it.
#[derive(Default)]
struct Door {
    inside: AtomicUsize,
    closed: AtomicBool,
    panicked: AtomicBool,
}

/// A job as helpers hold it: a pointer, because one that wakes late outlives it.
#[derive(Clone, Copy)]
struct Lent(*const (dyn Fn(usize) + Sync));

// SAFETY: it stands for a reference to something `Sync`.
unsafe impl Send for Lent {}

/// Runs `job(0)` here, and `job(1)` to `job(workers - 1)` on those helpers that arrive before it ends.
fn together(workers: usize, job: Job<'_>) {
    let Some(pool) = pool(workers - 1) else { return job(0) };
    // SAFETY: a helper follows the pointer only while it is counted inside an open door, and this function neither
    // returns nor unwinds before it has closed the door and seen nobody inside.
    let job = Lent(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) });
    let enter = |door: &Door, job: Lent, worker: usize| {
        door.inside.fetch_add(1, SeqCst);
        // SAFETY: the door is open and counts this thread, so the job is alive.
        if !door.closed.load(SeqCst) && catch_unwind(AssertUnwindSafe(|| unsafe { (*job.0)(worker) })).is_err() {
            door.panicked.store(true, SeqCst);
        }
        door.inside.fetch_sub(1, SeqCst);
    };
    let door = Arc::new(Door::default());
    for worker in 1..workers {
        let door = Arc::clone(&door);
        pool.spawn(move || {
            enter(&door, job, worker);
            linger();
        });
    }
    enter(&door, job, 0);
    door.closed.store(true, SeqCst);
    while door.inside.load(SeqCst) > 0 {
        pause(|| door.inside.load(SeqCst) == 0);
    }
    assert!(!door.panicked.load(SeqCst), "a pooling thread panicked");
}

/// Asks `done` for a microsecond or so, and failing that gives way to any thread that wants this core.
fn pause(done: impl Fn() -> bool) {
    if !(0..32).inspect(|_| std::hint::spin_loop()).any(|_| done()) {
        std::thread::yield_now();
    }
}

/// Keeps a helper awake for a moment after its job, since calls often follow each other and waking takes as long as
/// pooling a few megabytes does.
fn linger() {
    const MOMENT: Duration = Duration::from_micros(200);
    thread_local!(static UNTIL: Cell<Option<Instant>> = const { Cell::new(None) });
    // A job that was run from the loop below only puts off its end.
    if UNTIL.replace(Some(Instant::now() + MOMENT)).is_none() {
        while UNTIL.get().is_some_and(|until| Instant::now() < until) {
            pause(|| rayon_core::yield_now() == Some(Yield::Executed));
        }
        UNTIL.set(None);
    }
}

/// A pool of at least `helpers` threads, unless none can be had just now.
fn pool(helpers: usize) -> Option<Arc<ThreadPool>> {
    static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    // Never wait for the lock: after a fork, its holder may not exist.
    let mut current = POOL.try_lock().ok()?;
    let process = std::process::id();
    // A forked child has the pool but not its threads, so it can neither use it nor shut it down.
    std::mem::forget(current.take_if(|(owner, _)| *owner != process));
    if current.as_ref().is_none_or(|(_, pool)| pool.current_num_threads() < helpers) {
        let builder = ThreadPoolBuilder::new().num_threads(helpers).thread_name(|index| format!("ndpool-{index}"));
        *current = Some((process, Arc::new(builder.build().ok()?)));
    }
    current.as_ref().map(|(_, pool)| Arc::clone(pool))
}

#[test]
fn threads_beyond_the_cores_are_not_used() {
    let cores = std::thread::available_parallelism().unwrap().get();
    for (asked, used) in [(1, 1), (cores, cores), (8 * cores, cores)] {
        override_threads(NonZeroUsize::new(asked));
        assert_eq!(useful_threads().unwrap(), used);
    }
}

/// No call has this many workers on a small machine.
#[test]
fn many_workers_run_each_tile_once() {
    for tiles in [0, 3, 1000] {
        let runs: Vec<AtomicUsize> = (0..tiles).map(|_| AtomicUsize::new(0)).collect();
        let workspaces: [Mutex<()>; 7] = Default::default();
        for_each_tile(tiles, workspaces.len(), None, &|worker, tile| {
            let _own = workspaces[worker].try_lock().unwrap();
            runs[tile].fetch_add(1, Relaxed);
            std::thread::yield_now();
        });
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
    }
}
