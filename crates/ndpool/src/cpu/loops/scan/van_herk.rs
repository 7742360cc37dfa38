//! Van Herk's method, extended to windows of different sizes.
//!
//! Overlapping windows are taken in groups that all reach one *pivot*, the end of the group's first window. A walk
//! back from the pivot gives every window its part before it, and a walk forward its part after. So a cell is read
//! about twice however large the windows are, and nothing is ever subtracted.

use crate::cpu::tile::prefetch::Prefetcher;
use std::ops::Range;

/// A running total of a few vectors, and the totals of a group's windows. Those count from the group's first.
///
/// # Safety
/// For all methods, the cells are those of the group's windows, and the windows are the group's.
pub(crate) trait Totals {
    /// The ticks of the prefetcher for each cell.
    const TICKS: usize;

    /// Empties the running total.
    unsafe fn restart(&mut self);
    /// Merges at least one cell into the running total.
    unsafe fn take(&mut self, cells: Range<usize>);
    /// Makes the running total that of a window.
    unsafe fn set(&mut self, window: usize);
    /// Merges the running total into that of a window, which has been set.
    unsafe fn merge_into(&mut self, window: usize);
}

/// Gives each window of a group its total.
///
/// # Safety
/// [`group_len`] has found the group, and `totals` is for it and has taken no cell yet.
#[inline(always)]
pub(crate) unsafe fn walk_group<T: Totals>(group: &[Range<usize>], totals: &mut T, prefetcher: &mut Prefetcher) {
    let pivot = group[0].end;
    // SAFETY: both walks stay between the pivot and an end of one of the windows, which all reach the pivot.
    unsafe {
        let mut at = pivot;
        for (place, window) in group.iter().enumerate().rev() {
            if at > window.start {
                totals.take(window.start..at);
                prefetcher.tick(T::TICKS * (at - window.start));
                at = window.start;
            }
            totals.set(place);
        }
        totals.restart();
        at = pivot;
        for (place, window) in group.iter().enumerate().skip(1) {
            if at < window.end {
                totals.take(at..window.end);
                at = window.end;
            }
            totals.merge_into(place);
        }
    }
}

/// How many windows, from the first, move only forward and start before the first one ends.
#[inline(always)]
pub(crate) fn group_len(windows: &[Range<usize>]) -> usize {
    // Sharing a few cells saves less than writing each result twice costs.
    let pivot = windows[0].end;
    if windows
        .get(1)
        .is_none_or(|next| next.len() <= 3 && windows[0].len() <= 3 || next.start + 2 >= pivot && next.end > pivot)
    {
        return 1;
    }
    let joins = |pair: &[Range<usize>]| (pair[0].start..pivot).contains(&pair[1].start) && pair[0].end <= pair[1].end;
    1 + windows.windows(2).take_while(|pair| joins(pair)).count()
}
