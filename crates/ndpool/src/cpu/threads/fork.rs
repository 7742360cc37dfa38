//! Tells a forked child from its parent, without the system call that asking for the process's ID takes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static DEPTH: AtomicUsize = AtomicUsize::new(0);

/// A number that is larger in a forked child than in any of its ancestors that asked for it.
pub(super) fn depth() -> usize {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            DEPTH.fetch_add(1, Relaxed);
        }
        // Not a `Once`, which a child would wait on for ever if it was forked meanwhile. Counting twice is harmless.
        if DEPTH.load(Relaxed) == 0 {
            // SAFETY: the handler only adds to an atomic, which is allowed in the child of a threaded process.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            DEPTH.fetch_add(1, Relaxed);
        }
    }
    DEPTH.load(Relaxed)
}
