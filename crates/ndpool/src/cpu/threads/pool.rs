//! The library's own helper threads.
//!
//! The caller works too, and waits only for helpers that have already begun. A helper that wakes late, or never,
//! therefore costs nothing, where rayon's `scope` would wait for it.

use super::{Job, affinity, fork};
use rayon_core::{ThreadPool, ThreadPoolBuilder, Yield};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// How long a helper thread stays awake after its job. Calls often follow each other, and waking takes as long as
/// pooling a few megabytes does.
const HELPER_LINGER: std::time::Duration = std::time::Duration::from_micros(200);

/// Lets helpers into a job until the caller closes it.
#[derive(Default)]
struct Latch {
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
pub(super) fn together(workers: usize, job: Job<'_>) {
    let Some(pool) = pool(workers - 1) else { return job(0) };
    // SAFETY: a helper follows the pointer only while it is counted inside an open latch, and this function neither
    // returns nor unwinds before it has closed the latch and seen nobody inside.
    let job = Lent(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) });
    let enter = |latch: &Latch, job: Lent, worker: usize| {
        latch.inside.fetch_add(1, SeqCst);
        // SAFETY: the latch is open and counts this thread, so the job is alive.
        if !latch.closed.load(SeqCst) && catch_unwind(AssertUnwindSafe(|| unsafe { (*job.0)(worker) })).is_err() {
            latch.panicked.store(true, SeqCst);
        }
        latch.inside.fetch_sub(1, SeqCst);
    };
    let latch = Arc::new(Latch::default());
    for worker in 1..workers {
        let latch = Arc::clone(&latch);
        pool.spawn(move || {
            enter(&latch, job, worker);
            linger();
        });
    }
    enter(&latch, job, 0);
    latch.closed.store(true, SeqCst);
    while latch.inside.load(SeqCst) > 0 {
        pause(|| latch.inside.load(SeqCst) == 0);
    }
    assert!(!latch.panicked.load(SeqCst), "a pooling thread panicked");
}

/// Asks `done` for a microsecond or so, and failing that gives way to any thread that wants this core.
pub(super) fn pause(done: impl Fn() -> bool) {
    if !(0..32).inspect(|_| std::hint::spin_loop()).any(|_| done()) {
        std::thread::yield_now();
    }
}

/// Keeps a helper awake for a moment after its job, in case another call follows.
fn linger() {
    thread_local!(static UNTIL: Cell<Option<Instant>> = const { Cell::new(None) });
    // A job that was run from the loop below only puts off its end.
    if UNTIL.replace(Some(Instant::now() + HELPER_LINGER)).is_none() {
        while UNTIL.get().is_some_and(|until| Instant::now() < until) {
            pause(|| rayon_core::yield_now() == Some(Yield::Executed));
        }
        UNTIL.set(None);
    }
}

/// A pool of at least `helpers` threads, unless none can be had just now.
fn pool(helpers: usize) -> Option<Arc<ThreadPool>> {
    static POOL: Mutex<Option<(usize, Arc<ThreadPool>)>> = Mutex::new(None);
    // Never wait for the lock: after a fork, its holder may not exist.
    let mut current = POOL.try_lock().ok()?;
    let process = fork::depth();
    // A forked child has the pool but not its threads, so it can neither use it nor shut it down.
    std::mem::forget(current.take_if(|(owner, _)| *owner != process));
    if current.as_ref().is_none_or(|(_, pool)| pool.current_num_threads() < helpers) {
        let builder = ThreadPoolBuilder::new().num_threads(helpers).thread_name(|index| format!("ndpool-{index}"));
        *current = Some((process, Arc::new(builder.start_handler(|_| affinity::unpin()).build().ok()?)));
    }
    current.as_ref().map(|(_, pool)| Arc::clone(pool))
}
