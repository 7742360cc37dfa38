//! Finds out whether an array is in cache, by timing a few loads.
//!
//! Fetching ahead can make a sweep several times as fast if it is not, and costs up to half as much again if it is.
//! Its size does not tell: the cache is shared, and an allocator may hand out memory that has long been idle.

use crate::kernel::ahead::Stretches;
use crate::simd::await_loads;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

const LOADS: usize = 8;
/// A load from the last cache takes 10 to 30 ns, and one from memory 100 or more.
const SLOW: Duration = Duration::from_nanos(55 * LOADS as u64);

/// # Safety
/// `start` is that of the stretches, which have a byte at least, and no other thread writes them meanwhile.
pub(super) unsafe fn is_cold(start: *const u8, Stretches { run, pitch, runs, .. }: Stretches) -> bool {
    // One short run has too few lines.
    let (apart, room) = if runs >= LOADS { (pitch, run) } else { ((run / LOADS) as isize, run / LOADS) };
    // SAFETY: every load is inside a run, and a byte need not be initialised.
    let load = |index: usize, offset: usize| unsafe {
        start.offset(index as isize * apart).add(offset).cast::<MaybeUninit<u8>>().read_volatile()
    };
    // Neighbours first, so that finding their pages is not timed.
    (0..LOADS).for_each(|index| _ = load(index, 0));
    await_loads();
    let (before, timed) = (Instant::now(), Instant::now());
    for index in 0..LOADS {
        load(index, (room / 2).min(1024));
        await_loads();
    }
    timed.elapsed() > timed - before + SLOW
}
