//! Stencils that pick one tap, whose value is the result and whose tag is the second result, and their gradient.

use super::fold::any_nan;
use super::map::cellwise;
use super::real::Real;
use super::shuffled::{Column, LineReducer, Shape, permuted};
use super::stencil::{Setting, Tap, TapReducer, load, load_in_order, store};
use super::{Cursor, Loop};
use crate::random;
use crate::simd::{Shuffle, Vector};
use std::marker::PhantomData;

/// The tag, and the index, of a window in which nothing was picked.
pub(super) const NOTHING: i64 = -1;

/// # Safety
/// The vector lies inside the run.
#[inline(always)]
pub(super) unsafe fn store_tags<V: Vector>(tags: V, run: *mut u8, index: usize, setting: &Setting) {
    // SAFETY: passed on.
    unsafe { if setting.bytes { tags.store_bytes(run.add(index * V::LANES)) } else { store::<V, 1>(tags, run, index) } }
}

/// The first of the largest or smallest taps, or the last NaN. There must be one.
pub(crate) struct Best<R, const LARGEST: bool>(PhantomData<R>);

impl<R: Real, const LARGEST: bool> Best<R, LARGEST> {
    /// The better of two cells, each with its tag. In haste a NaN never is.
    #[inline(always)]
    pub(super) fn of<V: Vector<Lane = R>>([best, best_tag]: [V; 2], [cell, tag]: [V; 2], hasty: bool) -> [V; 2] {
        let better = if LARGEST { cell.exceeds(best) } else { best.exceeds(cell) };
        if hasty {
            // The value then need not wait for the comparison.
            return [if LARGEST { best.hasty_max(cell) } else { best.hasty_min(cell) }, tag.select(better, best_tag)];
        }
        let wins = V::either(better, cell.is_nan());
        [cell.select(wins, best), tag.select(wins, best_tag)]
    }
}

impl<R: Real, const LARGEST: bool> TapReducer for Best<R, LARGEST> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap and at both results.
        unsafe {
            let first = V::splat(R::with_bits(taps[0].tag));
            let (mut best, mut sums) = ([[first; 2]; U], [first; U]);
            for index in 0..U {
                sums[index] = load::<V, STEP>(at.from.offset(taps[0].offset), index);
                best[index][0] = sums[index];
            }
            for tap in &taps[1..] {
                let tag = V::splat(R::with_bits(tap.tag));
                for index in 0..U {
                    let cell = load::<V, STEP>(at.from.offset(tap.offset), index);
                    (best[index], sums[index]) = (Self::of(best[index], [cell, tag], U > 1), sums[index].add(cell));
                }
            }
            for (index, &[cell, tag]) in best.iter().enumerate() {
                store::<V, STEP>(cell, at.to, index);
                store_tags(if STEP == 1 { tag } else { tag.unweave() }, at.also, index, setting);
            }
            U == 1 || !any_nan(&sums)
        }
    }
}

impl<R: Real, const LARGEST: bool> LineReducer for Best<R, LARGEST> {
    #[inline(always)]
    unsafe fn reduce_group<V: Shuffle<Lane = R>, const U: usize, const N: usize>(
        at: Cursor,
        along: &Loop,
        group: &Shape,
        columns: &[Column],
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for the group at each place and tap.
        unsafe {
            // If nothing beats the worst value, all cells have it, and the first is the best.
            let (zero, worst) = (V::splat(R::ZERO), V::splat(if LARGEST { R::LOWEST } else { R::HIGHEST }));
            let first = V::splat(R::with_bits(taps[0].tag)).add_bits(columns[0].tags.load());
            let (mut best, mut sums, mut lines) = ([[worst, first]; U], [zero; U], [[zero; N]; U]);
            for tap in taps {
                for index in 0..U {
                    lines[index] = group.load(at.advanced(along, index).from.wrapping_offset(tap.offset));
                    for half in lines[index] {
                        sums[index] = sums[index].add(half);
                    }
                }
                for column in columns {
                    let tag = V::splat(R::with_bits(tap.tag)).add_bits(column.tags.load());
                    for index in 0..U {
                        best[index] =
                            Self::of(best[index], [permuted(lines[index], column.indices.load()), tag], U > 1);
                    }
                }
            }
            for (index, &[cell, tag]) in best.iter().enumerate() {
                let at = at.advanced(along, index);
                cell.store_some(at.to, group.results);
                if setting.bytes {
                    tag.store_some_bytes(at.also, group.results)
                } else {
                    tag.store_some(at.also, group.results)
                }
            }
            U == 1 || !any_nan(&sums)
        }
    }
}

/// A positive tap, with a chance in proportion to its value. The second operand is a [`Uniform`] for each output.
pub(crate) struct Lottery<R>(PhantomData<R>);

impl<R: Real> TapReducer for Lottery<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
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
                store_tags(tag, at.also, index, setting);
            }
        }
        true
    }
}

/// The gradient of picking: sums the taps that picked this cell. The taps are windows, with contiguous cells.
pub(crate) struct Collect<R>(PhantomData<R>);

/// Where the tag that a window picked is. Tags are laid out like the windows, so the second operand need not move: it
/// is where the tag of a window at address 0 would be.
#[inline(always)]
fn picked<R>(at: Cursor, window: *const u8, setting: &Setting) -> *const u8 {
    at.with.wrapping_add(if setting.bytes { window.addr() / size_of::<R>() } else { window.addr() })
}

/// The tags of vector `index` of a run of windows.
///
/// # Safety
/// The vector lies inside the run, and the second operand has its tags.
#[inline(always)]
pub(super) unsafe fn load_tags<V: Vector>(at: Cursor, run: *const u8, index: usize, setting: &Setting) -> V {
    let tags = picked::<V::Lane>(at, run, setting);
    // SAFETY: passed on.
    unsafe { if setting.bytes { V::load_bytes(tags.add(index * V::LANES)) } else { load::<V, 1>(tags, index) } }
}

impl<R: Real> TapReducer for Collect<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap, at its tags and at the output.
        unsafe {
            let zero = V::splat(R::ZERO);
            let mut sums = [zero; U];
            for tap in taps.iter().take_while(|_| STEP == 1) {
                let (tag, from) = (V::splat(R::with_bits(tap.tag)), at.from.offset(tap.offset));
                for (index, sum) in sums.iter_mut().enumerate() {
                    let tags: V = load_tags(at, from, index, setting);
                    *sum = sum.add(load::<V, 1>(from, index).select(tags.equals(tag), zero));
                }
            }
            for (index, &sum) in sums.iter().enumerate() {
                store::<V, 1>(sum, at.to, index);
            }
        }
        true
    }
}

impl<R: Real> LineReducer for Collect<R> {
    #[inline(always)]
    unsafe fn reduce_group<V: Shuffle<Lane = R>, const U: usize, const N: usize>(
        at: Cursor,
        along: &Loop,
        group: &Shape,
        columns: &[Column],
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for the group at each place and tap, and for its tags.
        unsafe {
            let (zero, never) = (V::splat(R::ZERO), V::splat(R::with_bits(NOTHING - 1)));
            let (mut sums, mut lines, mut tags) = ([zero; U], [[zero; N]; U], [[zero; N]; U]);
            for tap in taps {
                let from = at.from.wrapping_offset(tap.offset);
                let picked = picked::<R>(at, from, setting);
                for index in 0..U {
                    lines[index] = group.load(from.wrapping_offset(index as isize * along.from));
                }
                if setting.bytes {
                    for index in 0..U {
                        let picked = picked.wrapping_offset(index as isize * (along.from >> size_of::<R>().ilog2()));
                        for half in 0..N {
                            tags[index][half] =
                                V::load_some_bytes(picked.wrapping_add(half * V::LANES), group.loads[half]);
                        }
                    }
                } else {
                    for index in 0..U {
                        tags[index] = group.load(picked.wrapping_offset(index as isize * along.from));
                    }
                }
                for column in columns {
                    let tag = V::splat(R::with_bits(tap.tag)).add_bits(column.tags.load()).only(column.real, never);
                    let indices = column.indices.load();
                    for index in 0..U {
                        let sum = sums[index].add(permuted(lines[index], indices));
                        sums[index] = sum.select(permuted(tags[index], indices).equals(tag), sums[index]);
                    }
                }
            }
            for (index, sum) in sums.iter().enumerate() {
                sum.store_some(at.advanced(along, index).to, group.results);
            }
        }
        true
    }
}

cellwise! {
    /// Takes off the index at which the window starts. A negative one belongs to no cell.
    IndexToTag<R: Real>(index: i64, origin: i64, constants) -> R {
        let tag = index.wrapping_sub(origin).wrapping_sub(constants.offset);
        R::with_bits(if index >= 0 && (0..=i32::MAX.into()).contains(&tag) { tag } else { NOTHING })
    }

    /// The random number in `(0, 1]` of an output's position, which counts from the integer constant.
    Uniform<R: Real>(position: i64, _: (), constants) -> R {
        let position = position.wrapping_add(constants.offset).wrapping_add(constants.integer as i64);
        R::of(1u8) - R::fraction(random::bits(constants.seed, position as u64))
    }

    /// Adds the index at which the window starts.
    TagToIndex<R: Real>(tag: R, origin: i64, constants) -> i64 {
        if tag.bits() == NOTHING { NOTHING } else { tag.bits().wrapping_add(origin).wrapping_add(constants.offset) }
    }
}
