//! Stops a long call early, as Ctrl-C in Python must.
//!
//! Only the calling thread can find out whether to stop, so it asks at intervals and sets a flag for the others. Each
//! thread looks at the flag at its [`Checkpoint`]s, and leaves by unwinding. That way no loop has a result to pass on,
//! and even a sort can stop.

use super::Job;
use super::pool::pause;
use crate::cpu::floats::Environment;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The time between two questions. Python's answer can take 5 ms, if another thread has the GIL.
const INTERVAL: Duration = Duration::from_millis(50);

/// What a thread knows of the interruptible call that it works for.
struct Watch {
    stopped: Arc<AtomicBool>,
    /// Only the calling thread has one.
    asker: Option<Asker>,
}

struct Asker {
    should_stop: Box<dyn FnMut() -> bool>,
    /// When to ask next. A short call never reads the clock.
    due: Option<Instant>,
}

thread_local!(static WATCH: Cell<Option<Watch>> = const { Cell::new(None) });

/// What a stopped call unwinds with.
struct Interrupted;

/// Calls `run`, and while that pools calls `should_stop` on this thread every 50 ms. Returns `None` if it said so.
///
/// No thread is then still at work, and the outputs hold unspecified values. It needs `panic = "unwind"`.
pub fn interruptible<R>(should_stop: impl FnMut() -> bool + 'static, run: impl FnOnce() -> R) -> Option<R> {
    let asker = Some(Asker { should_stop: Box::new(should_stop), due: None });
    let outer = swap(Some(Watch { stopped: Arc::default(), asker }));
    let outcome = catch_unwind(AssertUnwindSafe(run));
    swap(outer);
    unless_interrupted(outcome)
}

/// Counts work, and every so often unwinds if the call has been stopped.
#[derive(Default)]
pub(crate) struct Checkpoint {
    cycles: usize,
}

impl Checkpoint {
    /// The work between two looks. It is long beside reading the clock, and short even if the estimate is 100 times low.
    pub const CYCLES: usize = 1 << 20;

    /// Notes about how many cycles some work takes. All state must be fit for the next call, since this may unwind.
    #[inline(always)]
    pub fn pass(&mut self, cycles: usize) {
        self.cycles = self.cycles.saturating_add(cycles);
        if self.cycles >= Self::CYCLES {
            self.cycles = 0;
            unwind_if_stopped();
        }
    }
}

/// Calls `run(workers, job)`, so that the workers stop when the call that this thread works for does.
pub(super) fn on_workers(run: fn(usize, Job<'_>), workers: usize, job: Job<'_>) {
    let Some(stopped) = with_watch(|watch| Arc::clone(&watch.stopped)) else { return run(workers, job) };
    let busy = AtomicUsize::new(0);
    run(workers, &|worker| {
        let is_caller = with_watch(|watch| Arc::ptr_eq(&watch.stopped, &stopped)) == Some(true);
        let outer = (!is_caller).then(|| swap(Some(Watch { stopped: Arc::clone(&stopped), asker: None })));
        busy.fetch_add(1, Relaxed);
        // Nothing may unwind into another library's threads.
        let outcome = catch_unwind(AssertUnwindSafe(|| job(worker)));
        busy.fetch_sub(1, Relaxed);
        outer.map(swap);
        // The caller waits here and not in `run`, where it could not go on asking.
        while is_caller && busy.load(Relaxed) > 0 && !is_stopped() {
            pause(|| busy.load(Relaxed) == 0);
        }
        unless_interrupted(outcome);
    });
    if stopped.load(Relaxed) {
        resume_unwind(Box::new(Interrupted));
    }
}

#[cold]
#[inline(never)]
fn unwind_if_stopped() {
    if is_stopped() {
        // Unlike a panic, this prints nothing.
        resume_unwind(Box::new(Interrupted));
    }
}

fn is_stopped() -> bool {
    let look = |Watch { stopped, asker }: &mut Watch| {
        if let Some(Asker { should_stop, due }) = asker
            && !stopped.load(Relaxed)
            && Instant::now() >= *due.get_or_insert_with(|| Instant::now() + INTERVAL)
        {
            // The question may run any code, in the middle of a tile whose flags are being watched.
            stopped.store(Environment::current().enter(should_stop), Relaxed);
            *due = Some(Instant::now() + INTERVAL);
        }
        stopped.load(Relaxed)
    };
    with_watch(look) == Some(true)
}

/// Lets any other panic go on.
fn unless_interrupted<R>(outcome: std::thread::Result<R>) -> Option<R> {
    match outcome {
        Err(payload) if !payload.is::<Interrupted>() => resume_unwind(payload),
        outcome => outcome.ok(),
    }
}

/// The watch is taken out meanwhile, because a signal handler may itself pool.
fn with_watch<R>(look: impl FnOnce(&mut Watch) -> R) -> Option<R> {
    let mut watch = swap(None)?;
    let seen = look(&mut watch);
    swap(Some(watch));
    Some(seen)
}

/// A thread that is shutting down has no watch.
fn swap(watch: Option<Watch>) -> Option<Watch> {
    WATCH.try_with(|current| current.replace(watch)).ok().flatten()
}
