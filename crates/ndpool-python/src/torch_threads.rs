//! Runs tiles on PyTorch's threads. They spin after each operator, so threads of our own would only fight them.

use ndpool::raw::{Job, Team};
use pyo3::prelude::*;
use std::ffi::c_void;
use std::sync::OnceLock;

/// `torch_parallel_for`, of PyTorch's stable C interface: `(begin, end, grain, callback, context)`.
type ParallelFor = unsafe extern "C" fn(i64, i64, i64, unsafe extern "C" fn(i64, i64, *mut c_void), *mut c_void) -> i32;

static PARALLEL_FOR: OnceLock<ParallelFor> = OnceLock::new();

/// Takes the address of `torch_parallel_for`.
#[pyfunction]
pub fn use_torch_threads(address: std::num::NonZeroUsize) {
    let function = std::ptr::with_exposed_provenance::<c_void>(address.get());
    // SAFETY: the only caller is `ndpool.torch`, which has looked the symbol up in a library that stays loaded.
    PARALLEL_FOR.get_or_init(|| unsafe { std::mem::transmute::<*const c_void, ParallelFor>(function) });
}

/// Calls `work` on so many of PyTorch's threads, or on ndpool's if those were not found.
pub fn install<R>(threads: usize, work: impl FnOnce() -> R) -> R {
    if PARALLEL_FOR.get().is_some() { Team { threads, run }.install(work) } else { work() }
}

fn run(workers: usize, job: Job<'_>) {
    unsafe extern "C" fn work(first: i64, end: i64, job: *mut c_void) {
        // SAFETY: the context is the job below, which outlives the call that it is passed to.
        (first..end).for_each(|worker| unsafe { (*job.cast::<Job<'_>>())(worker as usize) });
    }
    // SAFETY: the function has this signature, and returns only once its callbacks have.
    let status =
        PARALLEL_FOR.get().map(|run| unsafe { run(0, workers as i64, 1, work, (&raw const job).cast_mut().cast()) });
    if status != Some(0) {
        // One worker takes whatever tiles are left.
        job(0);
    }
}
