//! Sums of half floats that convert them in registers. Through a buffer, that takes longer than the sum.

use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::stencil::{Setting, StencilArgs, Tap, TapReducer, walk};
use crate::cpu::kernel::loops::unroll::each_vector;
use crate::cpu::kernel::numbers::stored::Stored;
use crate::cpu::simd::{Kernel, Vector};
use std::marker::PhantomData;

/// A stencil adds its taps in one chain, whose error this bounds.
pub(crate) const MAX_HALF_TAPS: usize = 36;

/// The sum of the taps over the constant, or over their number if that is 0.
pub(crate) struct HalfMean<C>(PhantomData<C>);

impl<C: Stored<f32>> Kernel for HalfMean<C> {
    type Lane = f32;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = f32>>(args: &StencilArgs) {
        // SAFETY: `STRIDE` is the run's, and one lane takes any stride.
        unsafe {
            if V::LANES == 1 {
                walk::<Self, V, 1, 1>(args, &*args.taps)
            } else if args.run.src == size_of::<C>() as isize {
                walk::<Self, V, 4, 1>(args, &*args.taps)
            } else {
                Self::one_lane(args)
            }
        }
    }
}

impl<C: Stored<f32>> TapReducer for HalfMean<C> {
    type Lane = f32;
    const CELL: usize = size_of::<C>();

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = f32>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap and at the output.
        unsafe {
            let mut sums = [V::splat(0.0); U];
            for tap in taps {
                each_vector!(index < U, {
                    sums[index] =
                        sums[index].add(C::load(at.src.offset(tap.offset).add(index * V::LANES * Self::CELL)));
                });
            }
            let divisor = V::splat(if setting.constant == 0 { taps.len() as f32 } else { setting.constant as f32 });
            each_vector!(index < U, {
                C::store(sums[index].div(divisor), at.dst.add(index * V::LANES * Self::CELL));
            });
        }
        true
    }
}
