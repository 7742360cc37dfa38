//! What the cells of an axis weigh in its area bins.
//!
//! A table for a whole axis could be several times as large as its array. So this holds only the rule, and writes the
//! [table](WindowTable) of one tile at a time.

use super::axis::{Axis, gcd};
use super::table::WindowTable;
use std::ops::Range;

/// Each cell weighs the length that it has in common with a window, as in area bins. Lengths are in the largest unit in
/// which all are whole, so that sums of integers stay exact.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AreaWeights {
    /// The length of a window, and so the sum of its weights.
    pub(crate) window: usize,
    /// The length of a cell, and so the weight of one that lies wholly in a window.
    pub(crate) cell: usize,
    /// From the start of the first cell to that of the first window.
    offset: i64,
}

/// A weighted sum in two steps: plain sums of the cells that weigh the same, and weighted sums of those.
pub(crate) struct TwoSums {
    pub plain: Axis,
    pub weighted: Axis,
    pub weights: Option<AreaWeights>,
}

impl AreaWeights {
    /// For bins of equal length that fill an axis.
    pub(super) fn of_area_bins(axis: &Axis) -> Self {
        let unit = gcd(axis.len, axis.count);
        Self { window: axis.len / unit, cell: axis.count / unit, offset: 0 }
    }

    /// From the start of a cell to that of a window. The products may wrap, but a window lies near its cells.
    #[inline]
    fn distance(&self, window: usize, cell: usize) -> i64 {
        let window_start = (window as i64).wrapping_mul(self.window as i64).wrapping_add(self.offset);
        window_start.wrapping_sub((cell as i64).wrapping_mul(self.cell as i64))
    }

    /// The same weights, counted from a later window and cell.
    pub(crate) fn part(&self, first_window: usize, first_cell: usize) -> Self {
        Self { offset: self.distance(first_window, first_cell), ..*self }
    }

    /// The weights of the [adjoint](Axis::adjoint): a cell has as much of a window as the window has of the cell.
    pub(crate) fn transposed(&self) -> Self {
        Self { window: self.cell, cell: self.window, offset: -self.offset }
    }

    /// Fills a table with some windows of an axis. Its cells count from `origin`.
    pub(crate) fn tabulate(&self, axis: &Axis, windows: Range<usize>, origin: usize, table: &mut WindowTable) {
        let own = self.part(windows.start, origin);
        table.truncate(0);
        for (window, span) in axis.spans(windows).enumerate() {
            let first = span.first - origin;
            table.push_weighted(first..first + span.cells, |cell| {
                let start = own.distance(window, cell);
                ((start + own.window as i64).min(own.cell as i64) - start.max(0)) as f64
            });
        }
    }

    /// Splits the sums over an axis whose windows have at least three whole cells' length.
    ///
    /// The first step merges all of a window's whole cells but one or two. That leaves windows of fewer than three cells'
    /// length, which cut the same cells at the same points.
    pub(crate) fn in_two_sums(&self, axis: &Axis) -> TwoSums {
        if self.cell == 1 {
            return TwoSums { plain: axis.clone(), weighted: Axis::identity(axis.count), weights: None };
        }
        let saved = self.window / self.cell - 2;
        let mut plain = Vec::new();
        let mut weighted = Vec::new();
        let mut next = 0;
        for (window, span) in axis.spans(0..axis.count).enumerate() {
            let first_whole = span.first + usize::from(self.distance(window, span.first) > 0);
            plain.extend((next..first_whole).map(|cell| cell..cell + 1));
            next = first_whole + 1 + saved;
            plain.push(first_whole..next);
            let first = span.first - window * saved;
            weighted.push(first..first + span.cells - saved);
        }
        plain.extend((next..axis.len).map(|cell| cell..cell + 1));
        TwoSums {
            weighted: Axis::of_table(plain.len(), weighted),
            plain: Axis::of_table(axis.len, plain),
            weights: Some(Self { window: self.window - saved * self.cell, ..*self }),
        }
    }
}
