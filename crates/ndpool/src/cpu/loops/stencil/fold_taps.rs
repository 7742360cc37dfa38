//! Stencils that combine all their taps, with what happens to a cell before that and to the result after.

use super::kernel::{Tap, TapReducer, load, store};
use super::shuffled::{Column, GroupShape, LineReducer, permuted};
use crate::cpu::reducers::folding::{Combine, Folding, Setting, any_nan, check_nan, loses_nan};
use crate::cpu::reducers::total::Total;
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::simd::{Lane, Shuffle, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use std::hint::black_box;
use std::marker::PhantomData;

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
            let fast = U > 1;
            let constant = V::splat(Lane::with_bits(setting.constant));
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
            let fast = U > 1;
            let identity = V::splat(F::IDENTITY);
            let mut constant = V::splat(Lane::with_bits(setting.constant));
            let mut lines = [[identity; N]; U];
            let mut sums = [[identity; N]; U];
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
