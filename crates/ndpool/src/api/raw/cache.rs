//! The one cache of plans. Programs make the same few calls again and again, and making a plan takes longer than pooling
//! a small array.
//!
//! Each thread has its own, so that a call takes no lock, which a fork could leave held.

use super::plan::RawPlan;
use crate::array::{DType, Layout, Result};
use crate::cpu::schedule::Machine;
use crate::cpu::simd::{Isa, SimdLevel, simd_level};
use crate::cpu::tuning::Tuning;
use crate::lower::Problem;
use crate::op::Operator;
use std::cell::RefCell;
use std::sync::Arc;

/// The plans that a thread keeps: enough for the distinct pooling calls of a large network.
const KEPT_PLANS: usize = 64;
/// The bytes that those may hold. Only large footprints come near it, and pooling by one takes far longer than planning.
const KEPT_PLAN_BYTES: usize = 16 << 20;

/// The type of the input, and that of the result if it is not the reduction's own.
type Types = (DType, Option<DType>);

struct Entry {
    operator: Operator,
    level: Option<SimdLevel>,
    types: Types,
    plan: Arc<RawPlan>,
}

thread_local!(static LATEST_FIRST: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) });

/// Makes this thread's later plans with another tuning, or with `None` the default one. It is for tests and A/B runs.
pub fn override_tuning(tuning: Option<Tuning>) {
    Tuning::set_override(tuning);
    LATEST_FIRST.take();
}

/// The schedules of all runs of the plans that this thread keeps, as [`RawPlan::explain`] writes them.
pub fn explain_kept_plans() -> String {
    LATEST_FIRST.with_borrow(|entries| {
        entries.iter().rev().flat_map(|entry| entry.plan.executables()).map(ToString::to_string).collect()
    })
}

impl Operator {
    /// The plan for an input with this shape, these strides in cells, and this type. A result's type may be asked for.
    pub fn plan(
        &self,
        shape: &[usize],
        strides: impl Iterator<Item = isize> + Clone,
        types: Types,
    ) -> Result<Arc<RawPlan>> {
        let fits = |layout: &Layout| {
            layout.shape() == shape && layout.offset() == 0 && strides.clone().eq(layout.strides().iter().copied())
        };
        self.cached(None, types, &fits, &|| Layout::new(shape, &strides.clone().collect::<Vec<_>>(), 0))
    }

    /// The plan for a layout, and perhaps another instruction set than [`simd_level`].
    pub(crate) fn plan_at(&self, level: Option<SimdLevel>, layout: &Layout, types: Types) -> Result<Arc<RawPlan>> {
        self.cached(level, types, &|known| known == layout, &|| layout.clone())
    }

    fn cached(
        &self,
        level: Option<SimdLevel>,
        types: Types,
        fits: &dyn Fn(&Layout) -> bool,
        layout: &dyn Fn() -> Layout,
    ) -> Result<Arc<RawPlan>> {
        let find = |entries: &RefCell<Vec<Entry>>| {
            let mut entries = entries.borrow_mut();
            let is_ours = |entry: &Entry| {
                (entry.types, entry.level) == (types, level)
                    && fits(entry.plan.input_layout())
                    && entry.operator == *self
            };
            let position = entries.iter().position(is_ours)?;
            entries[..=position].rotate_right(1);
            Some(Arc::clone(&entries[0].plan))
        };
        // A thread that is shutting down has no cache.
        if let Ok(Some(plan)) = LATEST_FIRST.try_with(find) {
            return Ok(plan);
        }
        let problem = Problem::new(self, layout(), types.0, types.1)?;
        let machine = Machine::new(Isa::new(level.map_or_else(simd_level, Ok)?)?);
        let plan = Arc::new(RawPlan::new(problem, machine));
        let _ = LATEST_FIRST.try_with(|entries| {
            let mut entries = entries.borrow_mut();
            entries.truncate(KEPT_PLANS - 1);
            entries.insert(0, Entry { operator: self.clone(), level, types, plan: Arc::clone(&plan) });
        });
        trim();
        Ok(plan)
    }
}

/// Drops the plans that were used longest ago, until the rest fit in their bytes. A plan grows with each kind of run.
pub(super) fn trim() {
    let _ = LATEST_FIRST.try_with(|entries| {
        let mut room = KEPT_PLAN_BYTES;
        entries.borrow_mut().retain(|Entry { operator, plan, .. }| {
            // Besides the operator's footprint, a plan may hold it in another order and mirrored.
            let footprint = 3 * operator.window.footprint.as_deref().map_or(0, size_of_val);
            room.checked_sub(footprint + plan.schedule_bytes()).map(|left| room = left).is_some()
        });
    });
}
