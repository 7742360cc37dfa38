//! Shares out tiles among threads.
//!
//! The caller works too, and waits only for helpers that have already begun. A helper that wakes late, or never,
//! therefore costs nothing, where rayon's `scope` would wait for it.

use crate::error::{Result, invalid, require};
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex};

const MAX_THREADS: usize = 1024;

/// 0 until it is first set or asked for.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// Sets how many threads a call may use, the caller's included. Results do not depend on it.
pub fn set_num_threads(threads: usize) -> Result<()> {
    require!(
        (1..=MAX_THREADS).contains(&threads),
        "the number of threads is {threads}, but must be 1 to {MAX_THREADS}"
    );
    THREADS.store(threads, Relaxed);
    Ok(())
}

/// How many threads a call may use: as set, or else `NDPOOL_NUM_THREADS`, or else one for each available core.
///
/// It is an error, here and in every pooling call, if that variable holds something else than a thread count.
pub fn num_threads() -> Result<usize> {
    if THREADS.load(Relaxed) == 0 {
        let threads = match std::env::var("NDPOOL_NUM_THREADS").unwrap_or_default().trim() {
            "" => std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS)),
            text => (text.parse().ok().filter(|threads| (1..=MAX_THREADS).contains(threads)))
                .ok_or_else(|| invalid!("NDPOOL_NUM_THREADS is {text:?}, but must be 1 to {MAX_THREADS}"))?,
        };
        // Losing this race to `set_num_threads` is right.
        let _ = THREADS.compare_exchange(0, threads, Relaxed, Relaxed);
    }
    Ok(THREADS.load(Relaxed))
}

/// Calls `work(worker, tile)` once for each tile. No two threads have the same `worker`, which is below `workers`.
pub(crate) fn for_each_tile(tiles: usize, workers: usize, work: &(dyn Fn(usize, usize) + Sync)) {
    if workers <= 1 {
        return (0..tiles).for_each(|tile| work(0, tile));
    }
    let edge = |worker: usize| (tiles as u128 * worker as u128 / workers as u128) as usize;
    let shares: Vec<Share> = (0..workers).map(|worker| Share::new(edge(worker)..edge(worker + 1))).collect();
    // Each worker streams through its own share of memory, and then helps the others with theirs.
    together(workers, &|worker| {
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

/// Runs `job(0)` here, and `job(1)` to `job(workers - 1)` on those helpers that arrive before it ends.
fn together(workers: usize, job: &(dyn Fn(usize) + Sync)) {
    let Some(pool) = pool(workers - 1) else { return job(0) };
    // SAFETY: a helper touches `job` only while it is counted inside an open door, and this function neither returns
    // nor unwinds before it has closed the door and seen nobody inside.
    let job: &'static (dyn Fn(usize) + Sync) = unsafe { std::mem::transmute(job) };
    let job = std::ptr::from_ref(job);
    struct Job(*const (dyn Fn(usize) + Sync));
    // SAFETY: it stands for a reference to something `Sync`, and is a pointer only because it may outlive that.
    unsafe impl Send for Job {}

    let enter = |door: &Door, job: Job, worker: usize| {
        door.inside.fetch_add(1, SeqCst);
        // SAFETY: the door is open and counts this thread, so the job is alive.
        if !door.closed.load(SeqCst) && catch_unwind(AssertUnwindSafe(|| unsafe { (*job.0)(worker) })).is_err() {
            door.panicked.store(true, SeqCst);
        }
        door.inside.fetch_sub(1, SeqCst);
    };
    let door = Arc::new(Door::default());
    for worker in 1..workers {
        let (door, job) = (Arc::clone(&door), Job(job));
        pool.spawn(move || enter(&door, job, worker));
    }
    enter(&door, Job(job), 0);
    door.closed.store(true, SeqCst);
    while door.inside.load(SeqCst) > 0 {
        std::thread::yield_now();
    }
    assert!(!door.panicked.load(SeqCst), "a pooling thread panicked");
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
