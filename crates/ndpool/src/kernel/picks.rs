//! Stencils that pick one tap. Its value is the result, and its tag the second result, as an integer of a lane's size.

use super::map::cellwise;
use super::real::Real;
use super::stencil::{Tap, TapReducer, load, load_in_order, store};
use super::{Cursor, Loop};
use crate::random;
use crate::simd::Vector;
use std::marker::PhantomData;

/// The tag, and the index, of a window in which nothing was picked.
const NOTHING: i64 = -1;

/// The first of the largest or smallest taps, or the last NaN. There must be one.
pub(crate) struct Best<R, const LARGEST: bool>(PhantomData<R>);

impl<R: Real, const LARGEST: bool> TapReducer for Best<R, LARGEST> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STEP: usize>(at: Cursor, _: &Loop, taps: &[Tap]) {
        // SAFETY: the caller vouches for `U` vectors at each tap and at both results.
        unsafe {
            let mut tags = [V::splat(R::with_bits(taps[0].tag)); U];
            let mut best = tags;
            for (index, best) in best.iter_mut().enumerate() {
                *best = load::<V, STEP>(at.from.offset(taps[0].offset), index);
            }
            for tap in &taps[1..] {
                let tag = V::splat(R::with_bits(tap.tag));
                for index in 0..U {
                    let cell = load::<V, STEP>(at.from.offset(tap.offset), index);
                    let better = if LARGEST { cell.exceeds(best[index]) } else { best[index].exceeds(cell) };
                    let wins = V::either(better, cell.is_nan());
                    (best[index], tags[index]) = (cell.select(wins, best[index]), tag.select(wins, tags[index]));
                }
            }
            for index in 0..U {
                store::<V, STEP>(best[index], at.to, index);
                store::<V, STEP>(tags[index], at.also, index);
            }
        }
    }
}

/// A positive tap, with a chance in proportion to its value. The second operand is a [`Uniform`] for each output.
pub(crate) struct Lottery<R>(PhantomData<R>);

impl<R: Real> TapReducer for Lottery<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STEP: usize>(at: Cursor, _: &Loop, taps: &[Tap]) {
        for index in 0..U {
            // SAFETY: the caller vouches for `U` vectors at each tap, at the draws and at both results.
            unsafe {
                let zero = V::splat(R::ZERO);
                let mut total = zero;
                for tap in taps {
                    total = total.add(zero.max(load_in_order::<V, STEP>(at.from.offset(tap.offset), index)));
                }
                // The last positive tap to start below the ticket wins, so rounding cannot leave a window without one.
                let ticket = V::splat(R::with_bits(1)).max(total.mul(load::<V, 1>(at.with, index)));
                let (mut below, mut value, mut tag) = (zero, zero, V::splat(R::with_bits(NOTHING)));
                for tap in taps {
                    let cell = load_in_order::<V, STEP>(at.from.offset(tap.offset), index);
                    let positive = cell.exceeds(zero);
                    let wins = ticket.select(positive, zero).exceeds(below);
                    (value, tag) = (cell.select(wins, value), V::splat(R::with_bits(tap.tag)).select(wins, tag));
                    below = below.add(cell.select(positive, zero));
                }
                store::<V, 1>(total.select(total.is_nan(), value), at.to, index);
                store::<V, 1>(tag, at.also, index);
            }
        }
    }
}

/// The gradient of picking: sums the taps that picked this cell. The taps are windows, and their picks are [`Label`]s
/// that lie as far from them as the second operand's address says.
pub(crate) struct Collect<R>(PhantomData<R>);

impl<R: Real> TapReducer for Collect<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STEP: usize>(at: Cursor, _: &Loop, taps: &[Tap]) {
        // SAFETY: the caller vouches for `U` vectors at each tap, at its labels and at the output.
        unsafe {
            let zero = V::splat(R::ZERO);
            let mut sums = [zero; U];
            for tap in taps {
                let (label, from) = (V::splat(label::<R>(tap.tag)), at.from.offset(tap.offset));
                for (index, sum) in sums.iter_mut().enumerate() {
                    let picked = load::<V, STEP>(from.wrapping_add(at.with.addr()), index).equals(label);
                    *sum = sum.add(load::<V, STEP>(from, index).select(picked, zero));
                }
            }
            for (index, &sum) in sums.iter().enumerate() {
                store::<V, STEP>(sum, at.to, index);
            }
        }
    }
}

/// The most that a tag can be, to have a label.
pub(crate) const LAST_LABEL: i64 = (1 << 23) - 1;

/// A tag as a normal float, which can be compared in a float's lanes.
#[inline(always)]
fn label<R: Real>(tag: i64) -> R {
    R::with_bits(R::of(1u8).bits().wrapping_add(tag))
}

cellwise! {
    Label<R: Real>(byte: u8, _: (), _) -> R { label(byte.into()) }
    /// Takes off the index at which the window starts. A negative one belongs to no cell.
    LabelIndex<R: Real>(index: i64, origin: i64, constants) -> R {
        let tag = index.wrapping_sub(origin).wrapping_sub(constants.offset);
        label(if index >= 0 && (0..=LAST_LABEL).contains(&tag) { tag } else { NOTHING })
    }

    /// The random number in `(0, 1]` of an output's position.
    Uniform<R: Real>(position: i64, _: (), constants) -> R {
        R::of(1u8) - R::fraction(random::bits(constants.seed, position.wrapping_add(constants.offset) as u64))
    }

    TagToByte<R: Real>(tag: R, _: (), _) -> u8 { tag.bits() as u8 }
    /// Adds the index at which the window starts.
    TagToIndex<R: Real>(tag: R, origin: i64, constants) -> i64 {
        if tag.bits() == NOTHING { NOTHING } else { tag.bits().wrapping_add(origin).wrapping_add(constants.offset) }
    }
}
