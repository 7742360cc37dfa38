//! Stencils that combine all their taps, with what happens to a cell before that and to the result after.

use super::monoid::Monoid;
use super::real::Real;
use super::shuffled::{Column, LineReducer, Shape, permuted};
use super::stencil::{Setting, Tap, TapReducer, load, store};
use super::{Cursor, Loop};
use crate::simd::{Lane, Shuffle, Vector};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

/// The steps of a fold. They have the setting's constant in every lane, and may cut corners if they are `hasty`.
pub(crate) trait Folding {
    type Lane: Lane;
    const IDENTITY: Self::Lane;
    /// Whether taking a cell twice changes nothing.
    const IDEMPOTENT: bool;
    /// Whether it changes cells as they [`enter`](Self::enter).
    const ENTERS: bool = false;

    #[inline(always)]
    fn enter<V: Vector<Lane = Self::Lane>>(cell: V, _constant: V, _hasty: bool) -> V {
        cell
    }

    fn combine<V: Vector<Lane = Self::Lane>>(so_far: V, next: V, hasty: bool) -> V;

    /// Whether haste may have spoilt these totals. `sums` are of the cells that went into them.
    #[inline(always)]
    fn suspects<V: Vector<Lane = Self::Lane>>(_totals: &[V], _sums: &[V]) -> bool {
        false
    }

    #[inline(always)]
    fn finish<V: Vector<Lane = Self::Lane>>(total: V, _constant: V, _hasty: bool, _setting: &Setting) -> V {
        total
    }
}

/// Whether a NaN went into any of these sums, or else infinities of both signs did.
///
/// Keeping a NaN in a maximum doubles its instructions, on the ports that it needs itself. A sum runs beside it.
#[inline(always)]
pub(super) fn any_nan<V: Vector>(sums: &[V]) -> bool {
    let mut total = sums[0];
    for &sum in &sums[1..] {
        total = total.add(sum);
    }
    V::any(total.is_nan())
}

impl<M: Monoid> Folding for M {
    type Lane = M::Lane;
    const IDENTITY: M::Lane = M::IDENTITY;
    const IDEMPOTENT: bool = M::IDEMPOTENT;

    #[inline(always)]
    fn combine<V: Vector<Lane = M::Lane>>(so_far: V, next: V, hasty: bool) -> V {
        if hasty && M::Lane::IS_FLOAT { M::combine_hastily(so_far, next) } else { M::combine(so_far, next) }
    }

    #[inline(always)]
    fn suspects<V: Vector<Lane = M::Lane>>(_: &[V], sums: &[V]) -> bool {
        M::Lane::IS_FLOAT && M::IDEMPOTENT && !V::KEEPS_NAN && any_nan(sums)
    }
}

/// The sum over the constant.
pub(crate) struct Mean<R>(PhantomData<R>);

impl<R: Real> Folding for Mean<R> {
    type Lane = R;
    const IDENTITY: R = R::ZERO;
    const IDEMPOTENT: bool = false;

    #[inline(always)]
    fn combine<V: Vector<Lane = R>>(so_far: V, next: V, _: bool) -> V {
        so_far.add(next)
    }

    #[inline(always)]
    fn finish<V: Vector<Lane = R>>(total: V, divisor: V, _: bool, _: &Setting) -> V {
        total.div(divisor)
    }
}

/// The root of the sum of squares, which it [doubts](super::real::Accumulator::is_doubtful) near the ends of the range.
pub(crate) struct Norm<R>(PhantomData<R>);

impl<R: Real> Norm<R> {
    /// Where a total is outside the trusted range, 0 included.
    #[inline(always)]
    fn outside<V: Vector<Lane = R>>(total: V) -> V::Mask {
        // SAFETY: there is a vector already.
        let (least, most) = unsafe { (V::splat(R::TRUSTED.0), V::splat(R::TRUSTED.1)) };
        V::either(least.exceeds(total), total.exceeds(most))
    }
}

impl<R: Real> Folding for Norm<R> {
    type Lane = R;
    const IDENTITY: R = R::ZERO;
    const IDEMPOTENT: bool = false;
    const ENTERS: bool = true;

    /// With care, only 0 gives 0, so that a sum of 0 is beyond doubt.
    #[inline(always)]
    fn enter<V: Vector<Lane = R>>(cell: V, _: V, hasty: bool) -> V {
        if hasty {
            return cell.mul(cell);
        }
        // SAFETY: there is a vector already.
        let (zero, tiny) = unsafe { (V::splat(R::ZERO), V::splat(R::ZERO.kept_positive())) };
        tiny.select(V::either(cell.exceeds(zero), zero.exceeds(cell)), zero).max(cell.mul(cell))
    }

    #[inline(always)]
    fn combine<V: Vector<Lane = R>>(so_far: V, next: V, _: bool) -> V {
        so_far.add(next)
    }

    #[inline(always)]
    fn suspects<V: Vector<Lane = R>>(totals: &[V], _: &[V]) -> bool {
        let mut outside = Self::outside(totals[0]);
        for &total in &totals[1..] {
            outside = V::either(outside, Self::outside(total));
        }
        V::any(outside)
    }

    #[inline(always)]
    fn finish<V: Vector<Lane = R>>(total: V, _: V, hasty: bool, setting: &Setting) -> V {
        // SAFETY: there is a vector already, and the setting's flag outlives the call.
        unsafe {
            if !hasty && V::any(Self::outside(total.select(total.exceeds(V::splat(R::ZERO)), V::splat(R::of(1u8))))) {
                (*setting.doubted).store(true, Relaxed);
            }
        }
        total.sqrt()
    }
}

/// The maximum of half floats. The constant is the number of negative NaNs, which it wraps round to the top.
pub(crate) struct HalfMax;

impl Folding for HalfMax {
    type Lane = i16;
    const IDENTITY: i16 = i16::MIN;
    const IDEMPOTENT: bool = true;
    const ENTERS: bool = true;

    #[inline(always)]
    fn enter<V: Vector<Lane = i16>>(cell: V, nans: V, _: bool) -> V {
        cell.flip_negative().sub(nans)
    }

    #[inline(always)]
    fn combine<V: Vector<Lane = i16>>(so_far: V, next: V, _: bool) -> V {
        so_far.max(next)
    }

    #[inline(always)]
    fn finish<V: Vector<Lane = i16>>(rank: V, nans: V, _: bool, _: &Setting) -> V {
        rank.add(nans).flip_negative()
    }
}

/// Combines the taps in order.
pub(crate) struct Fold<F>(PhantomData<F>);

/// Adds a cell to the sum that tells of NaNs. It costs nothing unless that is looked at.
#[inline(always)]
pub(super) fn watch<V: Vector>(sum: &mut V, cell: V) {
    if V::Lane::IS_FLOAT {
        *sum = sum.add(cell);
    }
}

impl<F: Folding> TapReducer for Fold<F> {
    type Lane = F::Lane;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = F::Lane>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap and at the output.
        unsafe {
            let (hasty, constant) = (U > 1, V::splat(Lane::with_bits(setting.constant)));
            let mut totals = [V::splat(F::IDENTITY); U];
            let mut sums = totals;
            if let [first, rest @ ..] = taps {
                for index in 0..U {
                    sums[index] = load::<V, STEP>(at.from.offset(first.offset), index);
                    totals[index] = F::enter(sums[index], constant, hasty);
                }
                for tap in rest {
                    for index in 0..U {
                        let cell = load::<V, STEP>(at.from.offset(tap.offset), index);
                        watch(&mut sums[index], cell);
                        totals[index] = F::combine(totals[index], F::enter(cell, constant, hasty), hasty);
                    }
                }
            }
            for (index, &total) in totals.iter().enumerate() {
                store::<V, STEP>(F::finish(total, constant, hasty, setting), at.to, index);
            }
            !(hasty && F::suspects(&totals, &sums))
        }
    }
}

impl<F: Folding> LineReducer for Fold<F> {
    const SEPARABLE: bool = true;

    #[inline(always)]
    unsafe fn reduce_group<V: Shuffle<Lane = F::Lane>, const U: usize, const N: usize>(
        at: Cursor,
        along: &Loop,
        group: &Shape,
        columns: &[Column],
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for the group at each place and tap.
        unsafe {
            let (hasty, identity, mut constant) =
                (U > 1, V::splat(F::IDENTITY), V::splat(Lane::with_bits(setting.constant)));
            let (mut lines, mut sums) = ([[identity; N]; U], [[identity; N]; U]);
            if let [first, rest @ ..] = taps {
                for index in 0..U {
                    sums[index] = group.load(at.advanced(along, index).from.wrapping_offset(first.offset));
                    for half in 0..N {
                        lines[index][half] = F::enter(sums[index][half], constant, hasty);
                    }
                }
                for tap in rest {
                    for index in 0..U {
                        let cells: [V; N] = group.load(at.advanced(along, index).from.wrapping_offset(tap.offset));
                        for half in 0..N {
                            watch(&mut sums[index][half], cells[half]);
                            lines[index][half] =
                                F::combine(lines[index][half], F::enter(cells[half], constant, hasty), hasty);
                        }
                    }
                }
            }
            let mut totals = [identity; U];
            if let [first, rest @ ..] = columns {
                for index in 0..U {
                    totals[index] = permuted(lines[index], first.indices.load()).only(first.real, identity);
                }
                for column in rest {
                    for index in 0..U {
                        let next = F::combine(totals[index], permuted(lines[index], column.indices.load()), hasty);
                        totals[index] = if F::IDEMPOTENT { next } else { next.only(column.real, totals[index]) };
                    }
                }
            }
            if F::Lane::IS_FLOAT && setting.counted {
                constant = constant.mul(group.counts.load());
            }
            for (index, &total) in totals.iter().enumerate() {
                F::finish(total, constant, hasty, setting).store_some(at.advanced(along, index).to, group.results);
            }
            !(hasty && F::suspects(&totals, sums.as_flattened()))
        }
    }
}
