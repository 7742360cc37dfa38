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
        // SAFETY: the caller vouches for `U` vectors at each tap and at the output, and for the weights of those.
        unsafe {
            let mut total = Total::<Sum<R>, V, U>::new();
            if run.with == 0 {
                for tap in taps {
                    let weight = V::splat(at.with.offset(tap.tag as isize).cast::<R>().read());
                    total.open();
                    for index in 0..U {
                        total.add(index, weight.mul(load::<V, STEP>(at.from.offset(tap.offset), index)));
                    }
                }
                for index in 0..U {
                    store::<V, STEP>(total.value(index), at.to, index);
                }
            } else {
                for tap in taps {
                    total.open();
                    for index in 0..U {
                        let weights = load::<V, 1>(at.with.offset(tap.tag as isize), index);
                        total.add(index, weights.mul(load_in_order::<V, STEP>(at.from.offset(tap.offset), index)));
                    }
                }
                total.store(at.to);
            }
        }
        true
    }
}
