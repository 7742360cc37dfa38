//! Finds out whether an array is in cache, by timing a few loads.
//!
//! Prefetching pays only if it is not, and its size does not tell: the cache is shared, and an allocator may hand out memory that has long been idle.

use super::prefetch::Stretches;
use crate::cpu::simd::await_loads;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

const PROBE_LOADS: usize = 8;
/// At most how many bytes a timed load is from one that has just found its page.
const PROBE_DISTANCE: usize = 1024;

/// Whether a load takes longer than `slow` on average.
///
/// # Safety
/// `start` is that of the stretches, which have a byte at least, and no other thread writes them meanwhile.
pub(crate) unsafe fn is_cold(start: *const u8, Stretches { run, pitch, runs, .. }: Stretches, slow: Duration) -> bool {
    // One short run has too few lines.
    let (apart, room) =
        if runs >= PROBE_LOADS { (pitch, run) } else { ((run / PROBE_LOADS) as isize, run / PROBE_LOADS) };
    // SAFETY: every load is inside a run, and a byte need not be initialised.
    let load = |index: usize, offset: usize| unsafe {
        start.offset(index as isize * apart).add(offset).cast::<MaybeUninit<u8>>().read_volatile()
    };
    // Neighbours first, so that finding their pages is not timed.
    (0..PROBE_LOADS).for_each(|index| _ = load(index, 0));
    await_loads();
    let before = Instant::now();
    let timed = Instant::now();
    for index in 0..PROBE_LOADS {
        load(index, (room / 2).min(PROBE_DISTANCE));
        await_loads();
    }
    timed.elapsed() > timed - before + slow * PROBE_LOADS as u32
}
