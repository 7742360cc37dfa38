//! An argmax an axis at a time, so that a 13x13 window takes 26 taps, not 169. Each stencil hands on its tap indices.
//!
//! Forward, the axis that counts least in an index goes first, which keeps the rule for ties. Backward it goes last.
//! That works because windows of the same columns whose argmax is in one row all have the same cell of it.

use super::taps::{Argmax, load_tap_indices, store_tap_indices};
use crate::cpu::loops::stencil::kernel::store;
use crate::cpu::loops::stencil::kernel::{StencilArgs, Tap, TapReducer, load, walk};
use crate::cpu::maps::indices::NOTHING;
use crate::cpu::numbers::real::Real;
use crate::cpu::reducers::folding::{Setting, any_nan};
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::simd::{Kernel, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use std::marker::PhantomData;

/// A stencil whose taps have tap indices of their own, and are contiguous along its run.
pub(crate) struct Separable<R>(PhantomData<R>);

impl<R: TapReducer> Kernel for Separable<R> {
    type Lane = R::Lane;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R::Lane>>(args: &StencilArgs) {
        // Each size of tap index gets a loop that does not ask which it has.
        let with_bytes = |bytes| StencilArgs { setting: Setting { bytes, ..args.setting }, ..*args };
        // SAFETY: the run is contiguous, and each arm's setting is that of `args`.
        unsafe {
            match args.setting.bytes {
                _ if V::LANES == 1 => walk::<R, V, 1, 1>(args, &*args.taps),
                true => walk::<R, V, 4, 1>(&with_bytes(true), &*args.taps),
                false => walk::<R, V, 4, 1>(&with_bytes(false), &*args.taps),
            }
        }
    }
}

/// As [`Argmax`], among the results of earlier axes. A tap's index is added to the one that it has from those.
pub(crate) struct ArgmaxOfArgmax<R, const LARGEST: bool>(PhantomData<R>);

impl<R: Real, const LARGEST: bool> TapReducer for ArgmaxOfArgmax<R, LARGEST> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap, at its tap indices and at both results.
        unsafe {
            macro_rules! with_index {
                ($tap:expr, $index:expr) => {{
                    let src = at.src.offset($tap.offset);
                    let tap_index = V::splat(R::with_bits($tap.tap_index));
                    [load::<V, 1>(src, $index), tap_index.add_bits(load_tap_indices(at, src, $index, setting))]
                }};
            }
            let zero = V::splat(R::ZERO);
            let mut best = [[zero; 2]; U];
            let mut sums = [zero; U];
            each_vector!(index < U, {
                best[index] = with_index!(taps[0], index);
                sums[index] = best[index][0];
            });
            for tap in &taps[1..] {
                each_vector!(index < U, {
                    let next = with_index!(tap, index);
                    (best[index], sums[index]) =
                        (Argmax::<R, LARGEST>::of(best[index], next, U > 1), sums[index].add(next[0]));
                });
            }
            for (index, &[cell, tap_index]) in best.iter().enumerate() {
                store::<V, 1>(cell, at.dst, index);
                store_tap_indices(tap_index, at.dst2, index, setting);
            }
            U == 1 || !any_nan(&sums)
        }
    }
}

/// As [`Collect`](super::taps::Collect), of the taps that chose any cell of this row. The constant is the number of
/// tap indices in a row, and the second result is the one that they chose.
pub(crate) struct CollectRow<R>(PhantomData<R>);

impl<R: Real> TapReducer for CollectRow<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap, at its tap indices and at both results.
        unsafe {
            let zero = V::splat(R::ZERO);
            let width = V::splat(R::with_bits(setting.constant));
            let mut sums = [zero; U];
            let mut tap_indices = [V::splat(R::with_bits(NOTHING)); U];
            for tap in taps {
                let src = at.src.offset(tap.offset);
                let less_row = V::splat(R::with_bits(-tap.tap_index));
                each_vector!(index < U, {
                    let tap_index = less_row.add_bits(load_tap_indices(at, src, index, setting));
                    let chosen = tap_index.within(width);
                    sums[index] = sums[index].add(load::<V, 1>(src, index)).select(chosen, sums[index]);
                    tap_indices[index] = tap_index.select(chosen, tap_indices[index]);
                });
            }
            each_vector!(index < U, {
                store::<V, 1>(sums[index], at.dst, index);
                store_tap_indices(tap_indices[index], at.dst2, index, setting);
            });
        }
        true
    }
}
