//! Plans for a part of an array that is too large to have whole: a box of the results, from the cells that it needs.
//!
//! Padding, bins, indices and draws are those of the whole array. Parts run only forward.

use super::{RawPicks, RawPlan};
use crate::error::{Result, invalid, require};
use crate::geometry::{Axis, Geometry, PartAxis, Placement};
use crate::layout::Layout;
use std::ops::Range;

impl RawPlan {
    fn part_axis(&self, axis: usize, windows: Range<usize>) -> Result<PartAxis> {
        let problem = &self.problem;
        let direct = matches!(problem.geometry.placement, Placement::Direct) && !self.unpools();
        require!(direct, "only sliding and adaptive windows can be pooled in parts");
        let len = *problem.input.shape().get(axis).ok_or_else(|| invalid!("the array has no axis {axis}"))?;
        let pooled = problem.windows_of(axis);
        let whole = pooled.cloned().unwrap_or_else(|| Axis::identity(len));
        let count = whole.count;
        require!(!windows.is_empty() && windows.end <= count, "axis {axis} has {count} windows, not {windows:?}");
        Ok(PartAxis { whole, pooled: pooled.is_some(), windows })
    }

    /// The cells of an axis that some of its windows need.
    pub fn reach(&self, axis: usize, windows: Range<usize>) -> Result<Range<usize>> {
        Ok(self.part_axis(axis, windows)?.cells())
    }

    /// How many windows of an axis it takes to advance by about `cells`: exactly, if the stride divides that.
    pub fn windows_in(&self, axis: usize, cells: usize) -> Result<usize> {
        let whole = self.part_axis(axis, 0..1)?.whole;
        let windows = match whole.sliding() {
            _ if cells >= whole.len => whole.count,
            Some(sliding) => cells / sliding.stride,
            None => (cells as u128 * whole.count as u128 / whole.len as u128) as usize,
        };
        Ok(windows.clamp(1, whole.count))
    }

    /// The plan for a range of windows on each axis, whose input has just the cells that they [reach](Self::reach).
    pub fn part(&self, windows: &[Range<usize>], input: Layout) -> Result<Self> {
        let problem = &self.problem;
        require!(windows.len() == problem.rank(), "a part has {} ranges for {} axes", windows.len(), problem.rank());
        let part = windows.iter().enumerate().map(|(axis, windows)| self.part_axis(axis, windows.clone()));
        let part = part.collect::<Result<Vec<_>>>()?;
        let shape: Vec<usize> = part.iter().map(|axis| axis.cells().len()).collect();
        input.check("input")?;
        require!(input.shape() == shape, "a part has shape {:?}, but its windows need {shape:?}", input.shape());
        let geometry = Geometry {
            pooled: problem.geometry.pooled.iter().map(|&(axis, _)| (axis, part[axis].local())).collect(),
            placement: Placement::Direct,
            output_shape: windows.iter().map(Range::len).collect(),
        };
        let mut plan = self.like(geometry, input, problem.input_type)?;
        plan.problem.part = Some(part);
        Ok(plan)
    }

    /// Turns indices into a part's cells into indices into the whole array's.
    ///
    /// # Safety
    /// Indices are those of a run that has ended.
    pub(super) unsafe fn renumber_in_whole(&self, picks: RawPicks) {
        let (Some(part), RawPicks::Indices(indices)) = (&self.problem.part, picks) else { return };
        let innermost_first: Vec<_> =
            part.iter().rev().filter(|axis| axis.pooled).map(|axis| (axis.cells(), axis.whole.len)).collect();
        // SAFETY: indices are dense, with one for each result.
        let indices = unsafe { std::slice::from_raw_parts_mut(indices, self.problem.output.len()) };
        for index in indices.iter_mut().filter(|index| **index >= 0) {
            let (mut local, mut whole, mut weight) = (*index as usize, 0, 1);
            for (cells, len) in &innermost_first {
                whole += (cells.start + local % cells.len()) * weight;
                (local, weight) = (local / cells.len(), weight * len);
            }
            *index = whole as i64;
        }
    }
}
