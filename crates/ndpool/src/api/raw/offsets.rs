//! Runs whose windows are an operand.
//!
//! Their plan knows only how many there are. Tiles must suit the windows' lengths, so each run schedules its own.

use super::operands::{RawArgs, RawArray};
use super::plan::RawPlan;
use crate::array::{DType, Error, Layout, Result, invalid, mismatch, require, reserve};
use crate::cpu::tile::scratch::Scratch;
use crate::geometry::{Axis, OrderedTable, Rule};
use crate::lower::Problem;
use crate::op::Operand;

impl RawPlan {
    /// Whether each run needs [offsets](Operand::Offsets).
    pub fn has_offsets(&self) -> bool {
        self.problem.has_offsets
    }

    /// Refuses offsets of a wrong shape.
    pub(super) fn expects_offsets(&self, shape: &[usize]) -> Result<(DType, Layout)> {
        if !self.has_offsets() {
            return Err(mismatch!("offsets were given, but the windows are not `Window::offsets`"));
        }
        let count = self.problem.geometry.pooled[0].1.count;
        let fits = shape == [count + 1] || shape == [count, 2];
        require!(
            fits,
            "offsets has shape {shape:?}, but for {count} windows must have [{}] or [{count}, 2]",
            count + 1
        );
        Ok((DType::I64, Layout::row_major(shape)))
    }

    /// # Safety
    /// As for [`run`](Self::run). The shape of the offsets has been checked.
    pub(super) unsafe fn run_by_offsets(
        &self,
        offsets: RawArray<'_>,
        args: &RawArgs<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let mut problem = Problem { has_offsets: false, ..self.problem.clone() };
        let (number, Axis { len, count, .. }) = problem.geometry.pooled[0];
        let entries = match offsets.shape.iter().product() {
            0 => &[],
            // SAFETY: the caller vouches for a dense array of this shape.
            entries => unsafe { std::slice::from_raw_parts(offsets.start.cast::<i64>(), entries) },
        };
        let step = offsets.shape.len();
        // Kernels see only this copy, which nobody can change once it is checked. A negative entry becomes too large.
        let cell = |entry: i64| usize::try_from(entry.cast_unsigned()).unwrap_or(usize::MAX);
        let mut room: Vec<std::ops::Range<usize>> = reserve(count)?;
        self.machine.advise_huge_pages_for(room.spare_capacity_mut());
        let table = match step {
            1 => OrderedTable::new(entries.windows(2).map(|pair| cell(pair[0])..cell(pair[1])), room),
            _ => OrderedTable::new(entries.as_chunks().0.iter().map(|&[start, stop]| cell(start)..cell(stop)), room),
        };
        let axis = Axis { len, count, rule: Rule::Table(table.into()) };
        if !axis.is_in_bounds() || entries.first().is_some_and(|&first| cell(first) > len) {
            return Err(refusal(entries, step, number, len));
        }
        problem.geometry.pooled[0].1 = axis;
        let plan = Self::new(problem, self.machine.clone()).saving_like(self);
        // SAFETY: it has the same layouts and types.
        unsafe { plan.run(&RawArgs { arrays: args.arrays.with(Operand::Offsets, None), ..*args }, scratch) }
    }
}

/// Names the first entry that is wrong. With a `step` of 2 they are pairs.
fn refusal(entries: &[i64], step: usize, axis: usize, len: usize) -> Error {
    let name =
        |at: usize| if step == 1 { format!("offsets[{at}]") } else { format!("offsets[{}, {}]", at / 2, at % 2) };
    for (at, &entry) in entries.iter().enumerate() {
        if !usize::try_from(entry).is_ok_and(|entry| entry <= len) {
            return invalid!("{} is {entry}, but must be 0 to {len}, the length of axis {axis}", name(at));
        }
        let floors = [at.checked_sub(step), (at % step == 1).then(|| at - 1)];
        if let Some(before) = floors.into_iter().flatten().find(|&before| entry < entries[before]) {
            return invalid!(
                "{} is {entry}, but cannot be below {}, which is {}",
                name(at),
                name(before),
                entries[before]
            );
        }
    }
    invalid!("offsets changed while they were being read")
}
