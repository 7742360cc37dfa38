//! Stencils that pick along one axis and hand their tags on to the next, so that a 13x13 window takes 26 taps, not 169.
//!
//! Forward, the axis that counts least in an index goes first, which keeps the rule for ties. Backward it goes last.
//! That works because windows of the same columns that pick from one row all pick the same cell of it.

use super::fold::any_nan;
use super::picks::{Best, NOTHING, load_tags, store_tags};
use super::real::Real;
use super::stencil::{Setting, StencilArgs, Tap, TapReducer, load, store, walk};
use super::{Cursor, Loop};
use crate::simd::{Kernel, Vector};
use std::marker::PhantomData;

/// A stencil whose taps have tags of their own, and are contiguous along its run.
pub(crate) struct Relay<R>(PhantomData<R>);

impl<R: TapReducer> Kernel for Relay<R> {
    type Lane = R::Lane;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R::Lane>>(args: &StencilArgs) {
        // Each form of tag gets a loop that does not ask which it has.
        let with_bytes = |bytes| StencilArgs { setting: Setting { bytes, ..args.setting }, ..*args };
        // SAFETY: passed on.
        unsafe {
            match args.setting.bytes {
                _ if V::LANES == 1 => walk::<R, V, 1, 1>(args, &*args.taps),
                true => walk::<R, V, 4, 1>(&with_bytes(true), &*args.taps),
                false => walk::<R, V, 4, 1>(&with_bytes(false), &*args.taps),
            }
        }
    }
}

/// As [`Best`], among the best of earlier axes. A tap's tag is added to the one that it has from those.
pub(crate) struct BestOfBest<R, const LARGEST: bool>(PhantomData<R>);

impl<R: Real, const LARGEST: bool> TapReducer for BestOfBest<R, LARGEST> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap, at its tags and at both results.
        unsafe {
            macro_rules! tagged {
                ($tap:expr, $index:expr) => {{
                    let (from, tag) = (at.from.offset($tap.offset), V::splat(R::with_bits($tap.tag)));
                    [load::<V, 1>(from, $index), tag.add_bits(load_tags(at, from, $index, setting))]
                }};
            }
            let zero = V::splat(R::ZERO);
            let (mut best, mut sums) = ([[zero; 2]; U], [zero; U]);
            for index in 0..U {
                best[index] = tagged!(taps[0], index);
                sums[index] = best[index][0];
            }
            for tap in &taps[1..] {
                for index in 0..U {
                    let next = tagged!(tap, index);
                    (best[index], sums[index]) =
                        (Best::<R, LARGEST>::of(best[index], next, U > 1), sums[index].add(next[0]));
                }
            }
            for (index, &[cell, tag]) in best.iter().enumerate() {
                store::<V, 1>(cell, at.to, index);
                store_tags(tag, at.also, index, setting);
            }
            U == 1 || !any_nan(&sums)
        }
    }
}

/// As [`Collect`](super::picks::Collect), of the taps that picked any cell of this row. The constant is the number of
/// tags in a row, and the second result is the one that they picked.
pub(crate) struct CollectRow<R>(PhantomData<R>);

impl<R: Real> TapReducer for CollectRow<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap, at its tags and at both results.
        unsafe {
            let (zero, width) = (V::splat(R::ZERO), V::splat(R::with_bits(setting.constant)));
            let (mut sums, mut tags) = ([zero; U], [V::splat(R::with_bits(NOTHING)); U]);
            for tap in taps {
                let (from, less_row) = (at.from.offset(tap.offset), V::splat(R::with_bits(-tap.tag)));
                for index in 0..U {
                    let tag = less_row.add_bits(load_tags(at, from, index, setting));
                    let picked = tag.within(width);
                    sums[index] = sums[index].add(load::<V, 1>(from, index)).select(picked, sums[index]);
                    tags[index] = tag.select(picked, tags[index]);
                }
            }
            for index in 0..U {
                store::<V, 1>(sums[index], at.to, index);
                store_tags(tags[index], at.also, index, setting);
            }
        }
        true
    }
}
