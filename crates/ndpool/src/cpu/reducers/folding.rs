//! What the loops that merge cells are generic over.
//!
//! Some have a *fast path* that ignores NaN, or the ends of a float's range. A cheap check tells afterwards whether that
//! mattered, and those few vectors are then done again with care.

use super::query::RankQuery;
use crate::cpu::simd::{Lane, Vector};
use std::sync::atomic::AtomicBool;

/// A way to merge two lanes that allows any grouping, and so one axis at a time.
pub(crate) trait Combine {
    type Lane: Lane;
    const IDENTITY: Self::Lane;
    /// Whether combining loses digits, so that long chains need care.
    const ROUNDS: bool = false;
    /// Whether taking a cell twice changes nothing.
    const IDEMPOTENT: bool = true;

    fn combine<V: Vector<Lane = Self::Lane>>(so_far: V, next: V) -> V;

    /// The fast path for floats, on which a maximum or minimum may lose a NaN.
    #[inline(always)]
    fn combine_ignoring_nan<V: Vector<Lane = Self::Lane>>(so_far: V, next: V) -> V {
        Self::combine(so_far, next)
    }
}

/// A [`Combine`] with a step before it and one after. Each gets the setting's constant in every lane, and whether it is
/// on the fast path.
pub(crate) trait Folding {
    type Lane: Lane;
    const IDENTITY: Self::Lane;
    /// Whether taking a cell twice changes nothing.
    const IDEMPOTENT: bool;
    /// Whether it changes cells as they [`enter`](Self::enter).
    const ENTERS: bool = false;

    #[inline(always)]
    fn enter<V: Vector<Lane = Self::Lane>>(cell: V, _constant: V, _fast: bool) -> V {
        cell
    }

    fn combine<V: Vector<Lane = Self::Lane>>(so_far: V, next: V, fast: bool) -> V;

    /// Whether the fast path may have got these totals wrong, other than by losing a NaN.
    #[inline(always)]
    fn needs_redo<V: Vector<Lane = Self::Lane>>(_totals: &[V]) -> bool {
        false
    }

    #[inline(always)]
    fn finish<V: Vector<Lane = Self::Lane>>(total: V, _constant: V, _fast: bool, _setting: &Setting) -> V {
        total
    }
}

/// The NaN check: whether a NaN went into any of these sums, or else infinities of both signs did.
///
/// A maximum that keeps NaN takes twice the instructions, on the same ports. A sum runs on others, almost for free.
#[inline(always)]
pub(crate) fn any_nan<V: Vector>(sums: &[V]) -> bool {
    let mut total = sums[0];
    for &sum in &sums[1..] {
        total = total.add(sum);
    }
    V::any(total.is_nan())
}

impl<M: Combine> Folding for M {
    type Lane = M::Lane;
    const IDENTITY: M::Lane = M::IDENTITY;
    const IDEMPOTENT: bool = M::IDEMPOTENT;

    #[inline(always)]
    fn combine<V: Vector<Lane = M::Lane>>(so_far: V, next: V, fast: bool) -> V {
        if fast && M::Lane::IS_FLOAT { M::combine_ignoring_nan(so_far, next) } else { M::combine(so_far, next) }
    }
}

/// Whether this fold has a fast path that needs the NaN check.
pub(crate) const fn loses_nan<F: Folding, V: Vector>() -> bool {
    F::IDEMPOTENT && F::Lane::IS_FLOAT && !V::KEEPS_NAN
}

/// Adds a cell to a NaN check. The compiler drops this unless the check is read.
#[inline(always)]
pub(crate) fn check_nan<V: Vector>(sum: &mut V, cell: V) {
    if V::Lane::IS_FLOAT {
        *sum = sum.add(cell);
    }
}

/// Runs `$work` on the fast path if `$fold` has one, and again with care if that reports a NaN.
macro_rules! fast_path_first {
    ($fold:ty, $fast:ident => $work:expr) => {
        let mut done = false;
        if const { $crate::cpu::reducers::folding::loses_nan::<$fold, V>() } {
            let $fast = true;
            done = !$work;
        }
        if !done {
            let $fast = false;
            $work;
        }
    };
}

pub(crate) use fast_path_first;

/// What is the same for every output of a call. Each reducer says what it makes of it.
#[derive(Clone, Copy)]
pub(crate) struct Setting {
    /// The bits of a lane.
    pub constant: i64,
    /// Whether a shuffled stencil multiplies the constant by the cells that a window has along its line.
    pub counted: bool,
    /// Whether tap indices are stored as bytes, and not as integers of a lane's size.
    pub bytes: bool,
    /// Set if the run should be done again in a type with more range.
    pub out_of_range: *const AtomicBool,
    /// For a stencil of ranks.
    pub query: RankQuery,
}
