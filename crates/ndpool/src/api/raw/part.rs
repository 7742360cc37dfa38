//! What it takes to share out an array that is too large to have whole, for [`Operator::part`](crate::op::Operator::part).

use super::plan::RawPlan;
use crate::array::Result;
use std::ops::Range;

impl RawPlan {
    /// The cells of an axis that some of its windows need.
    pub fn cells_with_halo(&self, axis: usize, windows: Range<usize>) -> Result<Range<usize>> {
        Ok(self.problem.part_axis(axis, windows)?.cells())
    }

    /// How many windows of an axis it takes to advance by about `cells`: exactly, if the stride divides that.
    pub fn windows_in(&self, axis: usize, cells: usize) -> Result<usize> {
        let whole = self.problem.part_axis(axis, 0..1)?.whole;
        let windows = match whole.sliding() {
            _ if cells >= whole.len => whole.count,
            Some(sliding) => cells / sliding.stride,
            None => (cells as u128 * whole.count as u128 / whole.len as u128) as usize,
        };
        Ok(windows.clamp(1, whole.count))
    }
}

/// Turns indices into a box into indices into the whole array. `axes` has the box's cells and the array's length along
/// each pooled axis.
pub(super) fn renumber_in_whole(indices: &mut [i64], axes: impl DoubleEndedIterator<Item = (Range<usize>, usize)>) {
    let innermost_first: Vec<_> = axes.rev().collect();
    for index in indices.iter_mut().filter(|index| **index >= 0) {
        let (mut local, mut whole, mut stride) = (*index as usize, 0, 1);
        for (cells, len) in &innermost_first {
            whole += (cells.start + local % cells.len()) * stride;
            (local, stride) = (local / cells.len(), stride * len);
        }
        *index = whole as i64;
    }
}
