//! The stencil of a weighted sum.

use super::monoid::Sum;
use super::real::Real;
use super::stencil::{Setting, Tap, TapReducer, load, load_in_order, store};
use super::total::Total;
use super::{Cursor, Loop};
use crate::simd::Vector;
use std::marker::PhantomData;

/// A tap's tag is the offset of its weight in the second operand, which is contiguous along the run or does not move.
pub(crate) struct Weigh<R>(PhantomData<R>);

impl<R: Real> TapReducer for Weigh<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STEP: usize>(
        at: Cursor,
        run: &Loop,
        taps: &[Tap],
        _: &Setting,
    ) -> bool {
        // SAFETY: passed on.
        unsafe {
            if run.with == 0 { weigh::<R, V, U, STEP, true>(at, taps) } else { weigh::<R, V, U, STEP, false>(at, taps) }
        }
        true
    }
}

/// The products that are summed in one chain.
const CHAIN: usize = 16;

/// # Safety
/// `U` vectors are valid at each tap and at the output, and so are their weights: one for all lanes if `SHARED`.
#[inline(always)]
unsafe fn weigh<R: Real, V: Vector<Lane = R>, const U: usize, const STEP: usize, const SHARED: bool>(
    at: Cursor,
    taps: &[Tap],
) {
    // SAFETY: passed on.
    unsafe {
        let (first, rest) = taps.split_at(taps.len().min(CHAIN));
        let mut sums = chain::<R, V, U, STEP, SHARED>(at, first);
        if !rest.is_empty() {
            let mut total = Total::<Sum<R>, V, U>::new();
            for taps in rest.chunks(CHAIN) {
                total.open();
                for (index, sum) in chain::<R, V, U, STEP, SHARED>(at, taps).into_iter().enumerate() {
                    total.add(index, sum);
                }
            }
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add(total.value(index));
            }
        }
        for (index, &sum) in sums.iter().enumerate() {
            if SHARED { store::<V, STEP>(sum, at.to, index) } else { store::<V, 1>(sum, at.to, index) }
        }
    }
}

#[inline(always)]
unsafe fn chain<R: Real, V: Vector<Lane = R>, const U: usize, const STEP: usize, const SHARED: bool>(
    at: Cursor,
    taps: &[Tap],
) -> [V; U] {
    // SAFETY: passed on.
    unsafe {
        let mut sums = [V::splat(R::ZERO); U];
        for tap in taps {
            let (cells, weights) = (at.from.offset(tap.offset), at.with.offset(tap.tag as isize));
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = if SHARED {
                    sum.add_product(V::splat(weights.cast::<R>().read()), load::<V, STEP>(cells, index))
                } else {
                    sum.add_product(load::<V, 1>(weights, index), load_in_order::<V, STEP>(cells, index))
                };
            }
        }
        sums
    }
}
