//! Windows as data: which cells each window of an axis has, and what they weigh.

use crate::array::{Result, make_room};
use std::ops::Range;

/// One cell of a window, with its weight there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WeightedCell {
    pub cell: usize,
    pub weight: f64,
}

/// A range of cells for each window. Either all windows of a table have weights, or none does.
///
/// A window with weights lists its *taps*, and its range is the smallest that holds those. They may leave gaps, as the
/// samples of a region do: a weight of 0 would take time, and turn an infinity into NaN.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WindowTable {
    ranges: Vec<Range<usize>>,
    taps: Vec<WeightedCell>,
    /// Where each window's taps end. They start where those of the window before end.
    ends: Vec<usize>,
}

impl From<Vec<Range<usize>>> for WindowTable {
    fn from(ranges: Vec<Range<usize>>) -> Self {
        Self { ranges, ..Self::default() }
    }
}

impl WindowTable {
    pub(crate) fn ranges(&self) -> &[Range<usize>] {
        &self.ranges
    }

    /// The taps of each of some windows that have weights.
    #[inline(always)]
    pub(crate) fn taps(&self, windows: Range<usize>) -> impl Iterator<Item = &[WeightedCell]> + Clone {
        let mut start = self.taps_before(windows.start);
        self.ends[windows].iter().map(move |&end| &self.taps[std::mem::replace(&mut start, end)..end])
    }

    /// How many taps the windows before this one have.
    #[inline(always)]
    pub(crate) fn taps_before(&self, window: usize) -> usize {
        self.ends[..window].last().map_or(0, |&end| end)
    }

    /// The smallest range that holds the cells of some windows.
    pub(crate) fn bounds(&self, windows: Range<usize>) -> Range<usize> {
        hull(self.ranges[windows].iter().filter(|range| !range.is_empty()).cloned())
    }

    /// Adds a window without weights.
    #[inline]
    pub(crate) fn push(&mut self, cells: Range<usize>) {
        self.ranges.push(cells);
    }

    /// Adds some windows without weights.
    #[inline]
    pub(crate) fn extend(&mut self, windows: impl Iterator<Item = Range<usize>>) {
        self.ranges.extend(windows);
    }

    /// Adds a window in which each of some cells has a weight.
    #[inline]
    pub(crate) fn push_weighted(&mut self, cells: Range<usize>, weight: impl Fn(usize) -> f64) {
        self.taps.extend(cells.clone().map(|cell| WeightedCell { cell, weight: weight(cell) }));
        self.ends.push(self.taps.len());
        self.ranges.push(cells);
    }

    /// Adds a window whose taps `list` appends to those of all the others.
    #[inline]
    pub(crate) fn push_taps(&mut self, list: impl FnOnce(&mut Vec<WeightedCell>) -> Result<()>) -> Result<()> {
        let start = self.taps.len();
        list(&mut self.taps)?;
        self.end_window(start);
        Ok(())
    }

    /// Adds a window that has these taps, in this order.
    pub(crate) fn push_listed(&mut self, taps: impl IntoIterator<Item = WeightedCell>) {
        let start = self.taps.len();
        self.taps.extend(taps);
        self.end_window(start);
    }

    /// The taps of the last window, for putting them in another order.
    pub(crate) fn last_taps(&mut self) -> &mut [WeightedCell] {
        let start = self.taps_before(self.ends.len() - 1);
        &mut self.taps[start..]
    }

    /// Makes a window of the taps from this one on.
    #[inline]
    fn end_window(&mut self, start: usize) {
        let ranges = self.taps[start..].iter().map(|tap| tap.cell..tap.cell + 1);
        self.ranges.push(hull(ranges));
        self.ends.push(self.taps.len());
    }

    /// Keeps only the first windows, and all its memory.
    pub(crate) fn truncate(&mut self, windows: usize) {
        self.ranges.truncate(windows);
        self.ends.truncate(windows);
        self.taps.truncate(self.taps_before(self.ends.len()));
    }

    /// Makes room for so many windows with weights, and so many taps in all.
    pub(crate) fn make_room(&mut self, windows: usize, taps: usize) -> Result<()> {
        make_room(&mut self.ranges, windows)?;
        make_room(&mut self.ends, windows)?;
        make_room(&mut self.taps, taps)
    }

    /// The bytes that it has allocated.
    pub(crate) fn bytes(&self) -> usize {
        self.ranges.capacity() * size_of::<Range<usize>>()
            + self.taps.capacity() * size_of::<WeightedCell>()
            + self.ends.capacity() * size_of::<usize>()
    }
}

/// The smallest range that holds some others.
#[inline]
fn hull(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    ranges.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end)).unwrap_or(0..0)
}
