//! What it takes to share out an array that is too large to have whole, for [`Operator::part`](crate::op::Operator::part).

use super::plan::RawPlan;
use crate::array::Result;
use crate::lower::Problem;
use std::ops::Range;

impl RawPlan {
    /// The cells of an axis that some of its windows need. If it wraps, they may go on past its end into its start.
    pub fn cells_with_halo(&self, axis: usize, windows: Range<usize>) -> Result<Range<usize>> {
        Ok(self.problem.part_axis(axis, windows)?.cells())
    }

    /// How many windows of an axis it takes to advance by about `cells`: exactly, if the stride divides that.
    pub fn windows_in(&self, axis: usize, cells: usize) -> Result<usize> {
        let part = self.problem.part_axis(axis, 0..1)?;
        let whole = &part.whole;
        let windows = match whole.sliding() {
            _ if cells >= part.source_len() => whole.count,
            Some(sliding) => cells / sliding.stride,
            None => (cells as u128 * whole.count as u128 / whole.len as u128) as usize,
        };
        Ok(windows.clamp(1, whole.count))
    }

    /// Turns the indices that a program has written into those of the input's cells, or of the whole array's.
    pub(super) fn renumber(&self, indices: &mut [i64]) {
        let Problem { geometry, part, .. } = &self.problem;
        if geometry.is_extended() {
            let mut axes: Vec<_> = geometry.pooled.iter().zip(&geometry.extensions).collect();
            axes.sort_by_key(|((number, _), _)| *number);
            renumber(
                indices,
                axes.into_iter().map(|((_, axis), &extension)| {
                    let source = move |at| extension.map_or(Some(at), |extension| extension.run(at).source);
                    (axis.len, extension.map_or(axis.len, |extension| extension.len), source)
                }),
            );
        }
        if let Some(part) = part {
            renumber_in_whole(
                indices,
                part.iter().filter(|axis| axis.pooled).map(|axis| (axis.cells(), axis.source_len())),
            );
        }
    }
}

/// Turns indices into a box into indices into the whole array. `axes` has the box's cells and the array's length along
/// each pooled axis. Cells past the end are those at the start.
pub(super) fn renumber_in_whole(indices: &mut [i64], axes: impl DoubleEndedIterator<Item = (Range<usize>, usize)>) {
    let in_whole =
        |start: usize, len: usize| move |at: usize| Some(if start + at < len { start + at } else { start + at - len });
    renumber(indices, axes.map(|(cells, len)| (cells.len(), len, in_whole(cells.start, len))));
}

/// `axes` has each pooled axis's old and new length, and the new position of each old one, if it has any.
fn renumber(
    indices: &mut [i64],
    axes: impl DoubleEndedIterator<Item = (usize, usize, impl Fn(usize) -> Option<usize>)>,
) {
    let innermost_first: Vec<_> = axes.rev().collect();
    for index in indices.iter_mut().filter(|index| **index >= 0) {
        let digits =
            innermost_first.iter().try_fold((*index as usize, 0, 1), |(old, new, stride), (from, to, position)| {
                Some((old / from, new + position(old % from)? * stride, stride * to))
            });
        *index = digits.map_or(-1, |(_, new, _)| new as i64);
    }
}
