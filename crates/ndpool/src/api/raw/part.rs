//! What it takes to share out an array that is too large to have whole, for [`Operator::part`](crate::op::Operator::part).

use super::plan::RawPlan;
use crate::array::Result;
use crate::geometry::Extension;
use crate::lower::Problem;
use crate::op::PaddingMode;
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
            let sources = axes.into_iter().map(|((_, axis), &extension)| {
                // Without a mode, the axis is its own source.
                (axis.len, extension.unwrap_or(Extension { mode: PaddingMode::Edge, len: axis.len, start: 0 }))
            });
            renumber(indices, sources);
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
    let wrapping = |start: usize, len| Extension { mode: PaddingMode::Wrap, len, start: start as i64 };
    renumber(indices, axes.map(|(cells, len)| (cells.len(), wrapping(cells.start, len))));
}

/// `axes` has each pooled axis's old length, and where its cells come from.
fn renumber(indices: &mut [i64], axes: impl DoubleEndedIterator<Item = (usize, Extension)>) {
    const BATCH: usize = 256;
    /// Adding this rounds a float to a whole number, which is then in its low bits. That is exact well below it.
    const SHIFT: f64 = (3u64 << 51) as f64;
    let innermost_first: Vec<_> = axes.rev().collect();
    let exactly = |index: i64| {
        let digits =
            innermost_first.iter().try_fold((usize::try_from(index).ok()?, 0, 1), |(old, new, stride), (from, to)| {
                Some((old / from, new + to.source(old % from)? * stride, stride * to.len))
            });
        digits.map(|(_, new, _)| new as i64)
    };
    let fits = innermost_first.iter().map(|(from, to)| *from.max(&to.len) as f64).product::<f64>() < SHIFT / 8.0;
    for indices in indices.chunks_mut(BATCH) {
        // Most indices name a cell that is its own source. In floats, vectors can divide those. Any other becomes NaN.
        let (mut olds, mut news, mut stride) = ([0.0; BATCH], [if fits { 0.0 } else { f64::NAN }; BATCH], 1.0);
        for (old, &index) in olds.iter_mut().zip(&*indices) {
            *old = f64::from_bits(SHIFT.to_bits().wrapping_add_signed(index)) - SHIFT;
        }
        for &(from, Extension { len, start, .. }) in &innermost_first {
            let (from, len, start) = (from as f64, len as f64, start as f64);
            let (reciprocal, middle) = (from.recip(), (from - 1.0) / 2.0);
            for (old, new) in olds.iter_mut().zip(&mut news).take(indices.len()) {
                let outer = (*old - middle) * reciprocal + SHIFT - SHIFT;
                let at = *old - outer * from + start;
                (*old, *new) = (outer, *new + if (at >= 0.0) & (at < len) { at * stride } else { f64::NAN });
            }
            stride *= len;
        }
        for (index, new) in indices.iter_mut().zip(news) {
            let is_plain = *index >= 0 && !new.is_nan();
            *index = if is_plain {
                ((new + SHIFT).to_bits() - SHIFT.to_bits()) as i64
            } else {
                exactly(*index).unwrap_or(-1)
            };
        }
    }
}
