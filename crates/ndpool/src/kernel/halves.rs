//! Sums of half floats that convert them in registers. Through a buffer, that takes longer than the sum.

use super::convert::Cell;
use super::stencil::{Setting, StencilArgs, Tap, TapReducer, walk};
use super::{Cursor, Loop};
use crate::simd::{Kernel, Lane, Vector};
use half::{bf16, f16};
use std::marker::PhantomData;

/// A cell that a loop can read and write as a lane `L`.
///
/// # Safety
/// For both methods, the processor has `V`, and there is a cell for each of its lanes.
pub(crate) trait Stored<L> {
    unsafe fn load<V: Vector<Lane = L>>(from: *const u8) -> V;
    unsafe fn store<V: Vector<Lane = L>>(vector: V, to: *mut u8);
}

impl<L: Lane> Stored<L> for L {
    #[inline(always)]
    unsafe fn load<V: Vector<Lane = L>>(from: *const u8) -> V {
        // SAFETY: passed on.
        unsafe { V::load(from) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector<Lane = L>>(vector: V, to: *mut u8) {
        // SAFETY: passed on.
        unsafe { vector.store(to) }
    }
}

macro_rules! halves {
    ($($type:ident $may_have_instruction:literal),*) => {$(
        impl Stored<f32> for $type {
            #[inline(always)]
            unsafe fn load<V: Vector<Lane = f32>>(from: *const u8) -> V {
                let mut lanes = [0.0; 16];
                // SAFETY: passed on, and no vector has more lanes.
                unsafe {
                    if !($may_have_instruction && V::convert_halves::<false>(from, lanes.as_mut_ptr().cast())) {
                        for lane in 0..V::LANES {
                            lanes[lane] = Cell::to_f32(*from.cast::<Self>().add(lane));
                        }
                    }
                    V::load(lanes.as_ptr().cast())
                }
            }

            #[inline(always)]
            unsafe fn store<V: Vector<Lane = f32>>(vector: V, to: *mut u8) {
                let mut lanes = [0.0f32; 16];
                // SAFETY: passed on, and no vector has more lanes.
                unsafe {
                    vector.store(lanes.as_mut_ptr().cast());
                    if !($may_have_instruction && V::convert_halves::<true>(lanes.as_ptr().cast(), to)) {
                        for lane in 0..V::LANES {
                            to.cast::<Self>().add(lane).write(Cell::from_real(lanes[lane]));
                        }
                    }
                }
            }
        }
    )*};
}

halves!(f16 true, bf16 false);

/// A stencil adds its taps in one chain, whose error this bounds.
pub(crate) const MAX_TAPS: usize = 36;

/// The sum of the taps over the constant, or over their number if that is 0.
pub(crate) struct HalfMean<C>(PhantomData<C>);

impl<C: Stored<f32>> Kernel for HalfMean<C> {
    type Lane = f32;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = f32>>(args: &StencilArgs) {
        // SAFETY: passed on. One lane takes any strides.
        unsafe {
            if V::LANES == 1 {
                walk::<Self, V, 1, 1>(args, &*args.taps)
            } else if args.run.from == size_of::<C>() as isize {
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
    unsafe fn reduce<V: Vector<Lane = f32>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap and at the output.
        unsafe {
            let mut sums = [V::splat(0.0); U];
            for tap in taps {
                for index in 0..U {
                    sums[index] =
                        sums[index].add(C::load(at.from.offset(tap.offset).add(index * V::LANES * Self::CELL)));
                }
            }
            let divisor = V::splat(if setting.constant == 0 { taps.len() as f32 } else { setting.constant as f32 });
            for index in 0..U {
                C::store(sums[index].div(divisor), at.to.add(index * V::LANES * Self::CELL));
            }
        }
        true
    }
}
