//! The stencil of a weighted sum.

use super::monoids::Sum;
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::shuffled::{Column, GroupShape, LineReducer, permuted};
use crate::cpu::kernel::loops::stencil::{Setting, Stencil, StencilArgs, Tap, TapReducer, load, load_in_order, store};
use crate::cpu::kernel::loops::total::Total;
use crate::cpu::kernel::loops::unroll::each_vector;
use crate::cpu::kernel::numbers::real::Real;
use crate::cpu::simd::{Kernel, Shuffle, Vector};
use std::marker::PhantomData;

/// A tap's index is the offset of its weight in the second operand, which is contiguous along the run or does not move.
pub(crate) struct Weigh<R>(PhantomData<R>);

/// The rows and vectors of a block of windows that load each weight once.
const ROWS: usize = 4;
const WIDTH: usize = 2;

impl<R: Real> Kernel for Weigh<R> {
    type Lane = R;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &StencilArgs) {
        let StencilArgs { at, planes, rows, run, .. } = *args;
        let contiguous = [run.src, run.src2] == [size_of::<R>() as isize; 2] && run.len >= WIDTH * V::LANES;
        let shares = V::LANES > 1 && contiguous && rows.src2 == 0 && args.taps.len() <= WEIGHTS_CHAIN;
        let blocked = if shares { rows.len - rows.len % ROWS } else { 0 };
        // SAFETY: the blocks and the rest make up the rows, and a block is moved back until it fits in the run.
        unsafe {
            for plane in 0..if blocked > 0 { planes.len } else { 0 } {
                for row in (0..blocked).step_by(ROWS) {
                    for x in (0..run.len).step_by(WIDTH * V::LANES) {
                        let at = at.advanced(&planes, plane).advanced(&rows, row);
                        block::<R, V>(at.advanced(&run, x.min(run.len - WIDTH * V::LANES)), &rows, &*args.taps);
                        (*args.prefetcher).tick(ROWS * WIDTH * (args.taps.len() + 1));
                    }
                }
            }
            let rest = Loop { len: rows.len - blocked, ..rows };
            Stencil::<Self>::run::<V>(&StencilArgs { at: at.advanced(&rows, blocked), rows: rest, ..*args });
        }
    }
}

/// # Safety
/// The processor has `V`. A block of vectors is valid at each tap and at the output, and so are its weights.
#[inline(always)]
unsafe fn block<R: Real, V: Vector<Lane = R>>(at: Cursor, rows: &Loop, taps: &[Tap]) {
    // SAFETY: the caller vouches for the block at each tap and at the output, and for its weights.
    unsafe {
        let mut sums = [[V::splat(R::ZERO); WIDTH]; ROWS];
        for tap in taps {
            for index in 0..WIDTH {
                let weights = load::<V, 1>(at.src2.offset(tap.tap_index as isize), index);
                for row in 0..ROWS {
                    let cells = load::<V, 1>(at.advanced(rows, row).src.offset(tap.offset), index);
                    sums[row][index] = sums[row][index].add_product(weights, cells);
                }
            }
        }
        for row in 0..ROWS {
            for index in 0..WIDTH {
                store::<V, 1>(sums[row][index], at.advanced(rows, row).dst, index);
            }
        }
    }
}

impl<R: Real> TapReducer for Weigh<R> {
    type Lane = R;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = R>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        run: &Loop,
        taps: &[Tap],
        _: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for the vectors, and weights that stand still are shared.
        unsafe {
            if run.src2 == 0 {
                weigh::<R, V, U, STRIDE, true>(at, taps)
            } else {
                weigh::<R, V, U, STRIDE, false>(at, taps)
            }
        }
        true
    }
}

/// For a line that has no edges and one channel, so that a column has the same tap index, and weight, in every lane.
impl<R: Real> LineReducer for Weigh<R> {
    #[inline(always)]
    unsafe fn reduce_group<V: Shuffle<Lane = R>, const U: usize, const N: usize>(
        at: Cursor,
        along: &Loop,
        group: &GroupShape,
        columns: &[Column],
        taps: &[Tap],
        _: &Setting,
    ) -> bool {
        each_vector!(index < U, {
            // SAFETY: the caller vouches for the group at each position and tap, and for the weight that each tap index names.
            unsafe {
                let (at, mut sum) = (at.advanced(along, index), V::splat(R::ZERO));
                for tap in taps {
                    let line: [V; N] = group.load(at.src.wrapping_offset(tap.offset));
                    for column in columns {
                        let weight = at
                            .src2
                            .offset((tap.tap_index + column.tap_indices.first::<R>().bits()) as isize)
                            .cast::<R>();
                        sum = sum.add_product(V::splat(*weight), permuted(line, column.indices.load()));
                    }
                }
                sum.store_some(at.dst, group.results);
            }
        });
        true
    }
}

/// The products that are summed in one chain.
pub(crate) const WEIGHTS_CHAIN: usize = 16;

/// # Safety
/// `U` vectors are valid at each tap and at the output, and so are their weights: one for all lanes if `SHARED`.
#[inline(always)]
unsafe fn weigh<R: Real, V: Vector<Lane = R>, const U: usize, const STRIDE: usize, const SHARED: bool>(
    at: Cursor,
    taps: &[Tap],
) {
    // SAFETY: each chain has some of the taps, and the output has `U` vectors.
    unsafe {
        let (first, rest) = taps.split_at(taps.len().min(WEIGHTS_CHAIN));
        let mut sums = chain::<R, V, U, STRIDE, SHARED>(at, first);
        if !rest.is_empty() {
            let mut total = Total::<Sum<R>, V, U>::new();
            for taps in rest.chunks(WEIGHTS_CHAIN) {
                total.open();
                for (index, sum) in chain::<R, V, U, STRIDE, SHARED>(at, taps).into_iter().enumerate() {
                    total.add(index, sum);
                }
            }
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add(total.value(index));
            }
        }
        for (index, &sum) in sums.iter().enumerate() {
            if SHARED { store::<V, STRIDE>(sum, at.dst, index) } else { store::<V, 1>(sum, at.dst, index) }
        }
    }
}

/// # Safety
/// As for [`weigh`].
#[inline(always)]
unsafe fn chain<R: Real, V: Vector<Lane = R>, const U: usize, const STRIDE: usize, const SHARED: bool>(
    at: Cursor,
    taps: &[Tap],
) -> [V; U] {
    // SAFETY: the caller vouches for `U` vectors at each tap, and for their weights.
    unsafe {
        let mut sums = [V::splat(R::ZERO); U];
        for tap in taps {
            let (cells, weights) = (at.src.offset(tap.offset), at.src2.offset(tap.tap_index as isize));
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = if SHARED {
                    sum.add_product(V::splat(weights.cast::<R>().read()), load::<V, STRIDE>(cells, index))
                } else {
                    sum.add_product(load::<V, 1>(weights, index), load_in_order::<V, STRIDE>(cells, index))
                };
            }
        }
        sums
    }
}
