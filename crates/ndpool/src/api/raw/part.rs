//! What it takes to share out an array that is too large to have whole, for [`Operator::part`](crate::op::Operator::part).

use super::plan::RawPlan;
use crate::array::Result;
use crate::cpu::renumbering::renumber;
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
    pub(super) fn renumber(&self, indices: &mut [i64]) -> Result<()> {
        let Problem { geometry, part, .. } = &self.problem;
        if geometry.is_extended() {
            let mut axes: Vec<_> = geometry.pooled.iter().zip(&geometry.extensions).collect();
            axes.sort_by_key(|((number, _), _)| *number);
            let sources = axes.into_iter().map(|((_, axis), &extension)| {
                // Without a mode, the axis is its own source.
                (axis.len, extension.unwrap_or(Extension { mode: PaddingMode::Edge, len: axis.len, start: 0 }))
            });
            renumber(self.machine.isa, indices, &sources.collect::<Vec<_>>())?;
        }
        let Some(part) = part else { return Ok(()) };
        let pooled = part.iter().filter(|axis| axis.pooled);
        self.renumber_in_whole(indices, pooled.map(|axis| (axis.cells(), axis.source_len())))
    }

    /// Turns indices into a box into indices into the whole array. `axes` has the box's cells and the array's length along
    /// each pooled axis. Cells past the end are those at the start.
    pub(super) fn renumber_in_whole(
        &self,
        indices: &mut [i64],
        axes: impl Iterator<Item = (Range<usize>, usize)>,
    ) -> Result<()> {
        let wrapping = |start: usize, len| Extension { mode: PaddingMode::Wrap, len, start: start as i64 };
        let sources = axes.map(|(cells, len)| (cells.len(), wrapping(cells.start, len)));
        renumber(self.machine.isa, indices, &sources.collect::<Vec<_>>())
    }
}
