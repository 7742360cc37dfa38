//! Stencils that combine all their taps, with what happens to a cell before that and to the result after.

use crate::cpu::floats::HAS_FLAGS;
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::folding::{Combine, Folding, any_nan, check_nan, loses_nan};
use crate::cpu::kernel::loops::shuffled::{Column, GroupShape, LineReducer, permuted};
use crate::cpu::kernel::loops::stencil::{Setting, Tap, TapReducer, load, store};
use crate::cpu::kernel::loops::total::Total;
use crate::cpu::kernel::loops::unroll::each_vector;
use crate::cpu::kernel::numbers::real::Real;
use crate::cpu::simd::{Lane, Shuffle, Vector};
use std::hint::black_box;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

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

/// The root of the sum of squares, which reports sums near the limits of their type.
pub(crate) struct Norm<R>(PhantomData<R>);

impl<R: Real> Norm<R> {
    /// Where a total is outside the safe range, 0 included.
    #[inline(always)]
    fn outside<V: Vector<Lane = R>>(total: V) -> V::Mask {
        // SAFETY: there is a vector already.
        let (least, most) = unsafe { (V::splat(R::SAFE_RANGE.0), V::splat(R::SAFE_RANGE.1)) };
        V::either(least.exceeds(total), total.exceeds(most))
    }
}

impl<R: Real> Folding for Norm<R> {
    type Lane = R;
    const IDENTITY: R = R::ZERO;
    const IDEMPOTENT: bool = false;
    const ENTERS: bool = true;

    /// Off the fast path only 0 gives 0, so that a sum of 0 cannot have underflowed.
    #[inline(always)]
    fn enter<V: Vector<Lane = R>>(cell: V, _: V, fast: bool) -> V {
        if fast {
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
    fn needs_redo<V: Vector<Lane = R>>(totals: &[V]) -> bool {
        let mut outside = Self::outside(totals[0]);
        for &total in &totals[1..] {
            outside = V::either(outside, Self::outside(total));
        }
        V::any(outside)
    }

    #[inline(always)]
    fn finish<V: Vector<Lane = R>>(total: V, _: V, fast: bool, setting: &Setting) -> V {
        // SAFETY: there is a vector already, and the setting's flag outlives the call.
        unsafe {
            let one = V::splat(R::of(1u8));
            let finite = if HAS_FLAGS { total.select(V::splat(R::HIGHEST).exceeds(total), one) } else { total };
            if !fast && V::any(Self::outside(finite.select(total.exceeds(V::splat(R::ZERO)), one))) {
                (*setting.out_of_range).store(true, Relaxed);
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
pub(crate) struct FoldTaps<F>(PhantomData<F>);

impl<F: Folding> TapReducer for FoldTaps<F> {
    type Lane = F::Lane;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = F::Lane>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap and at the output.
        unsafe {
            let (fast, constant) = (U > 1, V::splat(Lane::with_bits(setting.constant)));
            let mut totals = [V::splat(F::IDENTITY); U];
            let mut sums = totals;
            if let [first, rest @ ..] = taps {
                each_vector!(index < U, {
                    sums[index] = load::<V, STRIDE>(at.src.offset(first.offset), index);
                    totals[index] = F::enter(sums[index], constant, fast);
                });
                for tap in rest {
                    each_vector!(index < U, {
                        let cell = load::<V, STRIDE>(at.src.offset(tap.offset), index);
                        check_nan(&mut sums[index], cell);
                        totals[index] = F::combine(totals[index], F::enter(cell, constant, fast), fast);
                    });
                }
            }
            for (index, &total) in totals.iter().enumerate() {
                store::<V, STRIDE>(F::finish(total, constant, fast, setting), at.dst, index);
            }
            !(fast && (const { loses_nan::<F, V>() } && any_nan(&sums) || F::needs_redo(&totals)))
        }
    }
}

impl<F: Folding> LineReducer for FoldTaps<F> {
    const SEPARABLE: bool = true;

    #[inline(always)]
    unsafe fn reduce_group<V: Shuffle<Lane = F::Lane>, const U: usize, const N: usize>(
        at: Cursor,
        along: &Loop,
        group: &GroupShape,
        columns: &[Column],
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for the group at each position and tap.
        unsafe {
            let (fast, identity, mut constant) =
                (U > 1, V::splat(F::IDENTITY), V::splat(Lane::with_bits(setting.constant)));
            let (mut lines, mut sums) = ([[identity; N]; U], [[identity; N]; U]);
            if let [first, rest @ ..] = taps {
                each_vector!(index < U, {
                    sums[index] = group.load(at.advanced(along, index).src.wrapping_offset(first.offset));
                    for half in 0..N {
                        lines[index][half] = F::enter(sums[index][half], constant, fast);
                    }
                });
                for tap in rest {
                    each_vector!(index < U, {
                        let cells: [V; N] = group.load(at.advanced(along, index).src.wrapping_offset(tap.offset));
                        for half in 0..N {
                            check_nan(&mut sums[index][half], cells[half]);
                            lines[index][half] =
                                F::combine(lines[index][half], F::enter(cells[half], constant, fast), fast);
                        }
                    });
                }
            }
            // Left to itself, the compiler makes these sums last, and spills the cells meanwhile.
            let lost_nan = fast && const { loses_nan::<F, V>() } && black_box(any_nan(sums.as_flattened()));
            let mut totals = [identity; U];
            if let [first, rest @ ..] = columns {
                each_vector!(index < U, {
                    totals[index] = permuted(lines[index], first.indices.load()).only(first.real, identity);
                });
                for column in rest {
                    each_vector!(index < U, {
                        let next = F::combine(totals[index], permuted(lines[index], column.indices.load()), fast);
                        totals[index] = if F::IDEMPOTENT { next } else { next.only(column.real, totals[index]) };
                    });
                }
            }
            if F::Lane::IS_FLOAT && setting.counted {
                constant = constant.mul(group.counts.load());
            }
            for (index, &total) in totals.iter().enumerate() {
                F::finish(total, constant, fast, setting).store_some(at.advanced(along, index).dst, group.results);
            }
            !(lost_nan || fast && F::needs_redo(&totals))
        }
    }
}

/// Sums any number of taps, with an error that does not grow with that.
pub(crate) struct CompensatedTaps<M>(PhantomData<M>);

impl<M: Combine> TapReducer for CompensatedTaps<M> {
    type Lane = M::Lane;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = M::Lane>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        _: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap and at the output.
        unsafe {
            let mut total = Total::<M, V, U>::new();
            for tap in taps {
                total.open();
                each_vector!(index < U, {
                    total.add(index, load::<V, STRIDE>(at.src.offset(tap.offset), index));
                });
            }
            each_vector!(index < U, {
                store::<V, STRIDE>(total.value(index), at.dst, index);
            });
        }
        true
    }
}
