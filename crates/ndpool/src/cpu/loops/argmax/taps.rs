//! Stencils that choose one tap of each window, and their gradient. The result is its cell, and the second result its
//! *tap index*: its index less that at which the window starts.

use crate::cpu::loops::stencil::kernel::store;
use crate::cpu::loops::stencil::kernel::{Tap, TapReducer, load, load_in_order};
use crate::cpu::loops::stencil::shuffled::{Column, GroupShape, LineReducer, permuted};
use crate::cpu::maps::indices::NOTHING;
use crate::cpu::numbers::real::Real;
use crate::cpu::reducers::folding::{Setting, any_nan};
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::simd::{Shuffle, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::op::SHRINK;
use std::marker::PhantomData;

/// # Safety
/// The vector lies inside the run.
#[inline(always)]
pub(crate) unsafe fn store_tap_indices<V: Vector>(tap_indices: V, run: *mut u8, index: usize, setting: &Setting) {
    // SAFETY: the vector lies inside the run, in either size of tap index.
    unsafe {
        if setting.bytes {
            tap_indices.store_bytes(run.add(index * V::LANES))
        } else {
            store::<V, 1>(tap_indices, run, index)
        }
    }
}

/// The first of the largest or smallest taps, or the last NaN. There must be one.
pub(crate) struct Argmax<R, const LARGEST: bool>(PhantomData<R>);

impl<R: Real, const LARGEST: bool> Argmax<R, LARGEST> {
    /// The better of two cells, each with its tap index. On the fast path a NaN never wins.
    #[inline(always)]
    pub(crate) fn of<V: Vector<Lane = R>>([best, best_index]: [V; 2], [cell, tap_index]: [V; 2], fast: bool) -> [V; 2] {
        let better = if LARGEST { cell.exceeds(best) } else { best.exceeds(cell) };
        if fast {
            // The value then need not wait for the comparison.
            return [
                if LARGEST { best.max_ignoring_nan(cell) } else { best.min_ignoring_nan(cell) },
                tap_index.select(better, best_index),
            ];
        }
        let wins = V::either(better, cell.is_nan());
        [cell.select(wins, best), tap_index.select(wins, best_index)]
    }
}

impl<R: Real, const LARGEST: bool> TapReducer for Argmax<R, LARGEST> {
    type Lane = R;
    const RESUMES: bool = true;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap and at both results.
        unsafe {
            let first = V::splat(R::with_bits(taps[0].tap_index));
            let mut best = [[first; 2]; U];
            let mut sums = [first; U];
            each_vector!(index < U, {
                sums[index] = load::<V, STRIDE>(at.src.offset(taps[0].offset), index);
                best[index][0] = sums[index];
                // Doing a vector twice changes nothing, also after the fast path has missed a NaN.
                if STRIDE == 1 && setting.constant == 1 {
                    let tap_indices = if setting.bytes {
                        V::load_bytes(at.dst2.add(index * V::LANES))
                    } else {
                        load::<V, 1>(at.dst2, index)
                    };
                    best[index] = Self::of([load::<V, 1>(at.dst, index), tap_indices], best[index], false);
                }
            });
            for tap in &taps[1..] {
                let tap_index = V::splat(R::with_bits(tap.tap_index));
                each_vector!(index < U, {
                    let cell = load::<V, STRIDE>(at.src.offset(tap.offset), index);
                    (best[index], sums[index]) =
                        (Self::of(best[index], [cell, tap_index], U > 1), sums[index].add(cell));
                });
            }
            each_vector!(index < U, {
                let [cell, tap_index] = best[index];
                store::<V, STRIDE>(cell, at.dst, index);
                store_tap_indices(
                    if STRIDE == 1 { tap_index } else { tap_index.deinterleave() },
                    at.dst2,
                    index,
                    setting,
                );
            });
            U == 1 || !any_nan(&sums)
        }
    }
}

impl<R: Real, const LARGEST: bool> LineReducer for Argmax<R, LARGEST> {
    #[inline(always)]
    unsafe fn reduce_group<V: Shuffle<Lane = R>, const U: usize, const N: usize>(
        at: Cursor,
        along: &Loop,
        group: &GroupShape,
        columns: &[Column],
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for the group at each position and tap.
        unsafe {
            // If nothing beats the worst value, all cells have it, and the first is the best.
            let zero = V::splat(R::ZERO);
            let worst = V::splat(if LARGEST { R::LOWEST } else { R::HIGHEST });
            let first = V::splat(R::with_bits(taps[0].tap_index)).add_bits(columns[0].tap_indices.load());
            let mut best = [[worst, first]; U];
            let mut sums = [zero; U];
            let mut lines = [[zero; N]; U];
            for tap in taps {
                each_vector!(index < U, {
                    lines[index] = group.load(at.advanced(along, index).src.wrapping_offset(tap.offset));
                    for half in lines[index] {
                        sums[index] = sums[index].add(half);
                    }
                });
                for column in columns {
                    let tap_index = V::splat(R::with_bits(tap.tap_index)).add_bits(column.tap_indices.load());
                    each_vector!(index < U, {
                        best[index] =
                            Self::of(best[index], [permuted(lines[index], column.indices.load()), tap_index], U > 1);
                    });
                }
            }
            for (index, &[cell, tap_index]) in best.iter().enumerate() {
                let at = at.advanced(along, index);
                cell.store_some(at.dst, group.results);
                if setting.bytes {
                    tap_index.store_some_bytes(at.dst2, group.results)
                } else {
                    tap_index.store_some(at.dst2, group.results)
                }
            }
            U == 1 || !any_nan(&sums)
        }
    }
}

/// A positive tap, with a chance in proportion to its value. The second operand is a [`Uniform`] for each output.
pub(crate) struct WeightedSampling<R>(PhantomData<R>);

impl<R: Real> TapReducer for WeightedSampling<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        each_vector!(index < U, {
            // SAFETY: the caller vouches for `U` vectors at each tap, at the draws and at both results.
            unsafe {
                let zero = V::splat(R::ZERO);
                let mut total = zero;
                for tap in taps {
                    total = total.add(zero.max(load_in_order::<V, STRIDE>(at.src.offset(tap.offset), index)));
                }
                // Where the total overflows, all chances are scaled down alike.
                let mut scale = V::splat(R::of(1u8));
                let overflows = total.exceeds(V::splat(R::LIMITS.0));
                if V::any(overflows) {
                    scale = V::splat(R::of(SHRINK)).select(overflows, scale);
                    total = zero;
                    for tap in taps {
                        let cell = load_in_order::<V, STRIDE>(at.src.offset(tap.offset), index);
                        total = total.add_product(zero.max(cell), scale);
                    }
                }
                // The last positive tap to start below the ticket wins, so rounding cannot leave a window without one.
                let ticket = V::splat(R::with_bits(1)).max(total.mul(load::<V, 1>(at.src2, index)));
                let mut below = zero;
                let mut value = zero;
                let mut tap_index = V::splat(R::with_bits(NOTHING));
                for tap in taps {
                    let cell = load_in_order::<V, STRIDE>(at.src.offset(tap.offset), index);
                    let positive = cell.exceeds(zero);
                    let wins = ticket.select(positive, zero).exceeds(below);
                    (value, tap_index) =
                        (cell.select(wins, value), V::splat(R::with_bits(tap.tap_index)).select(wins, tap_index));
                    below = below.add_product(cell.select(positive, zero), scale);
                }
                store::<V, 1>(total.select(total.is_nan(), value), at.dst, index);
                store_tap_indices(tap_index, at.dst2, index, setting);
            }
        });
        true
    }
}

/// The gradient of an argmax. Its taps are the windows that hold a cell, and it sums those that chose that cell.
pub(crate) struct Collect<R>(PhantomData<R>);

/// Where a window's tap index is. Those are laid out like the windows, so the second operand need not move: it is where
/// the tap index of a window at address 0 would be.
#[inline(always)]
fn chosen<R>(at: Cursor, window: *const u8, setting: &Setting) -> *const u8 {
    at.src2.wrapping_add(if setting.bytes { window.addr() / size_of::<R>() } else { window.addr() })
}

/// The tap indices of vector `index` of a run of windows.
///
/// # Safety
/// The vector lies inside the run, and the second operand has its tap indices.
#[inline(always)]
pub(crate) unsafe fn load_tap_indices<V: Vector>(at: Cursor, run: *const u8, index: usize, setting: &Setting) -> V {
    let tap_indices = chosen::<V::Lane>(at, run, setting);
    // SAFETY: the vector lies inside the run, in either size of tap index.
    unsafe {
        if setting.bytes { V::load_bytes(tap_indices.add(index * V::LANES)) } else { load::<V, 1>(tap_indices, index) }
    }
}

impl<R: Real> TapReducer for Collect<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap, at its tap indices and at the output.
        unsafe {
            let zero = V::splat(R::ZERO);
            let mut sums = [zero; U];
            for tap in taps.iter().take_while(|_| STRIDE == 1) {
                let tap_index = V::splat(R::with_bits(tap.tap_index));
                let src = at.src.offset(tap.offset);
                for (index, sum) in sums.iter_mut().enumerate() {
                    let tap_indices: V = load_tap_indices(at, src, index, setting);
                    *sum = sum.add(load::<V, 1>(src, index).select(tap_indices.equals(tap_index), zero));
                }
            }
            for (index, &sum) in sums.iter().enumerate() {
                store::<V, 1>(sum, at.dst, index);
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
        group: &GroupShape,
        columns: &[Column],
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for the group at each position and tap, and for its tap indices.
        unsafe {
            let zero = V::splat(R::ZERO);
            let never = V::splat(R::with_bits(NOTHING - 1));
            let mut sums = [zero; U];
            let mut lines = [[zero; N]; U];
            let mut tap_indices = [[zero; N]; U];
            for tap in taps {
                let src = at.src.wrapping_offset(tap.offset);
                let chosen = chosen::<R>(at, src, setting);
                each_vector!(index < U, {
                    lines[index] = group.load(src.wrapping_offset(index as isize * along.src));
                });
                if setting.bytes {
                    each_vector!(index < U, {
                        let chosen = chosen.wrapping_offset(index as isize * (along.src >> size_of::<R>().ilog2()));
                        for half in 0..N {
                            tap_indices[index][half] =
                                V::load_some_bytes(chosen.wrapping_add(half * V::LANES), group.loads[half]);
                        }
                    });
                } else {
                    each_vector!(index < U, {
                        tap_indices[index] = group.load(chosen.wrapping_offset(index as isize * along.src));
                    });
                }
                for column in columns {
                    let tap_index = V::splat(R::with_bits(tap.tap_index))
                        .add_bits(column.tap_indices.load())
                        .only(column.real, never);
                    let indices = column.indices.load();
                    each_vector!(index < U, {
                        let sum = sums[index].add(permuted(lines[index], indices));
                        sums[index] = sum.select(permuted(tap_indices[index], indices).equals(tap_index), sums[index]);
                    });
                }
            }
            for (index, sum) in sums.iter().enumerate() {
                sum.store_some(at.advanced(along, index).dst, group.results);
            }
        }
        true
    }
}
