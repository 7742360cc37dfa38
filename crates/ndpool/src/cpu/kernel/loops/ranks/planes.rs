//! What the loops that take one plane of a tile at a time share.

use super::query::RankQuery;
use super::sides::{Comb, Outline, Places, Side};
use crate::cpu::kernel::numbers::order::Bits;
use crate::cpu::simd::Preconditions;
use crate::cpu::threads::Checkpoint;
use std::ops::Range;

/// Valid if the plane's cells and results are, and `room` has the bytes that the kernel needs, aligned to 16.
pub(crate) struct RanksArgs {
    pub src: *const u8,
    /// The results, and laid out like those the second results, if the query has any.
    pub dst: [*mut u8; 2],
    /// There is at least one. A histogram slides along the last.
    pub sides: *const [Side],
    /// That of the footprint, with room to list its places. A box has none.
    pub outline: Option<(*const Outline, *mut [Places; 3])>,
    pub query: RankQuery,
    pub room: *mut u8,
    pub checkpoint: *mut Checkpoint,
}

impl RanksArgs {
    /// # Safety
    /// The outline and its lists outlive the result, and nothing else uses the lists meanwhile.
    pub(super) unsafe fn outline<'a>(&self) -> Option<(&'a Outline, &'a mut [Places; 3])> {
        // SAFETY: the caller vouches for both pointers.
        self.outline.map(|(outline, lists)| unsafe { (&*outline, &mut *lists) })
    }

    /// Stores as many results of a window as the query has.
    ///
    /// # Safety
    /// `offset` is that of one of the plane's results.
    #[inline(always)]
    pub(super) unsafe fn store<K: Bits>(&self, offset: isize, keys: [K; 2]) {
        // SAFETY: that is the precondition.
        (0..self.query.results())
            .for_each(|result| unsafe { *self.dst[result].cast::<K>().offset(offset) = keys[result] });
    }
}

/// Moves a range forward, and returns what it has lost and gained.
#[inline(always)]
pub(super) fn advance(held: &mut Range<usize>, next: Range<usize>) -> (Range<usize>, Range<usize>) {
    let Range { start, end } = std::mem::replace(held, next.clone());
    (start..end.min(next.start), end.max(next.start)..next.end)
}

impl Preconditions for RanksArgs {
    fn check(&self, _: usize) {
        assert!(!self.sides.is_empty() && self.room.addr().is_multiple_of(16));
    }
}

/// From this many keys on, a sort or a selection takes long enough that it must stop when the call is interrupted.
const LONG_SORT: usize = 1 << 20;
/// About what it takes to compare, copy or count a key.
pub(super) const KEY_CYCLES: usize = 8;

/// Visits every sum of one offset from each comb but the last, with a piece of that.
pub(super) fn each_comb(combs: &[Comb], base: isize, checkpoint: &mut Checkpoint, visit: &mut impl FnMut(Comb)) {
    match *combs {
        [] => visit((base, 1, 0)),
        [(first, len, step)] => {
            for start in (0..len).step_by(LONG_SORT) {
                checkpoint.pass(LONG_SORT.min(len) * KEY_CYCLES);
                visit((base + first + start as isize * step, LONG_SORT.min(len - start), step));
            }
        }
        [(first, len, step), ref rest @ ..] => {
            (0..len as isize).for_each(|at| each_comb(rest, base + first + at * step, checkpoint, visit));
        }
    }
}

/// Visits every sum of one offset from each comb.
#[inline(always)]
pub(super) fn each_offset(combs: &[Comb], checkpoint: &mut Checkpoint, mut visit: impl FnMut(isize)) {
    each_comb(combs, 0, checkpoint, &mut |(first, len, step)| {
        (0..len as isize).for_each(|at| visit(first + at * step))
    });
}

/// Sorts items by a key.
pub(super) fn sort<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if items.len() < LONG_SORT { items.sort_unstable_by_key(key) } else { items.sort_unstable_by(checked_order(key)) }
}

/// The key that has `rank` others before it in order. Those after it end up behind it.
pub(super) fn select<K: Bits>(keys: &mut [K], rank: usize) -> K {
    if keys.len() < LONG_SORT {
        *keys.select_nth_unstable(rank).1
    } else {
        *keys.select_nth_unstable_by(rank, checked_order(|&key: &K| key)).1
    }
}

/// Compares items by a key, and passes a checkpoint each time.
fn checked_order<T, K: Ord>(key: impl Fn(&T) -> K) -> impl FnMut(&T, &T) -> std::cmp::Ordering {
    let mut checkpoint = Checkpoint::default();
    move |a, b| {
        checkpoint.pass(KEY_CYCLES);
        key(a).cmp(&key(b))
    }
}
