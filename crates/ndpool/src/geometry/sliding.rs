//! The arithmetic of sliding windows. Positions are `i64`, which holds a product of two arguments.

use super::axis::Span;
use std::ops::Range;

/// Window `i` has the taps `i * stride - before + j * dilation`, for `j` below `kernel`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sliding {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: i64,
    pub after: i64,
}

impl Sliding {
    /// The distance from a window's first tap to just past its last.
    pub fn extent(&self) -> usize {
        self.dilation.saturating_mul(self.kernel - 1).saturating_add(1)
    }

    /// The position of a tap, which is a real cell if it lies in `0..len`.
    pub fn position(&self, window: usize, tap: usize) -> i64 {
        window as i64 * self.stride as i64 - self.before + tap as i64 * self.dilation as i64
    }

    /// How many of a window's taps lie before `position`.
    fn taps_before(&self, window: usize, position: i64) -> usize {
        let distance = (position - self.position(window, 0)).max(0) as u64;
        let taps = if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation as u64) };
        taps.min(self.kernel as u64) as usize
    }

    /// How many windows have `tap` before `position`.
    pub(super) fn windows_before(&self, tap: usize, position: i64) -> usize {
        let distance = (position - self.position(0, tap)).max(0) as u64;
        let windows = if self.stride == 1 { distance } else { distance.div_ceil(self.stride as u64) };
        windows.try_into().unwrap_or(usize::MAX)
    }

    pub(super) fn real_taps(&self, window: usize, len: usize) -> Range<usize> {
        self.taps_before(window, 0)..self.taps_before(window, len as i64)
    }

    pub(super) fn span(&self, window: usize, len: usize) -> Span {
        let taps = self.real_taps(window, len);
        Span { first: self.position(window, taps.start).max(0) as usize, cells: taps.len() }
    }

    /// The taps on real cells or padding: all but those that `ceil_mode` added.
    pub(super) fn padded_cells(&self, window: usize, len: usize) -> usize {
        self.taps_before(window, len as i64 + self.after)
    }

    pub(super) fn cells_with_halo(&self, windows: &Range<usize>, len: usize) -> Range<usize> {
        let clip = |position: i64| position.clamp(0, len as i64) as usize;
        clip(self.position(windows.start, 0))..clip(self.position(windows.end - 1, self.kernel - 1) + 1)
    }

    pub(super) fn interior(&self, len: usize, count: usize) -> Range<usize> {
        let end = self.windows_before(self.kernel - 1, len as i64).min(count);
        self.windows_before(0, 0).min(end)..end
    }

    /// Divides `count` windows into rows in which the same taps are real, as `(windows, taps)`.
    pub(super) fn rows(&self, len: usize, count: usize) -> Vec<(Range<usize>, Range<usize>)> {
        let mut rows = Vec::new();
        let mut start = 0;
        while start < count {
            let taps = self.real_taps(start, len);
            let one_enters = if taps.start > 0 { self.windows_before(taps.start - 1, 0) } else { count };
            let one_leaves = if taps.end > 0 { self.windows_before(taps.end - 1, len as i64) } else { count };
            let end = count.min(one_enters).min(one_leaves);
            rows.push((start..end, taps));
            start = end;
        }
        rows
    }
}
