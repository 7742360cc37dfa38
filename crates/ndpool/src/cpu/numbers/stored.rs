//! Cells that are converted in registers, as a loop loads and stores them.

use super::cell::Cell;
use crate::cpu::simd::{Lane, Vector};
use half::{bf16, f16};

/// A cell that a loop can read and write as a lane `L`.
///
/// # Safety
/// For both methods, the processor has `V`, and there is a cell for each of its lanes.
pub(crate) trait Stored<L> {
    unsafe fn load<V: Vector<Lane = L>>(src: *const u8) -> V;
    unsafe fn store<V: Vector<Lane = L>>(vector: V, dst: *mut u8);
}

impl<L: Lane> Stored<L> for L {
    #[inline(always)]
    unsafe fn load<V: Vector<Lane = L>>(src: *const u8) -> V {
        // SAFETY: a cell is a lane, and there is one for each.
        unsafe { V::load(src) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector<Lane = L>>(vector: V, dst: *mut u8) {
        // SAFETY: a cell is a lane, and there is room for each.
        unsafe { vector.store(dst) }
    }
}

macro_rules! halves {
    ($($type:ident $may_have_instruction:literal),*) => {$(
        impl Stored<f32> for $type {
            #[inline(always)]
            unsafe fn load<V: Vector<Lane = f32>>(src: *const u8) -> V {
                let mut lanes = [0.0; 16];
                // SAFETY: there is a cell for each lane, and no vector has more than 16.
                unsafe {
                    if !($may_have_instruction && V::convert_halves::<false>(src, lanes.as_mut_ptr().cast())) {
                        for lane in 0..V::LANES {
                            lanes[lane] = Cell::to_f32(*src.cast::<Self>().add(lane));
                        }
                    }
                    V::load(lanes.as_ptr().cast())
                }
            }

            #[inline(always)]
            unsafe fn store<V: Vector<Lane = f32>>(vector: V, dst: *mut u8) {
                let mut lanes = [0.0f32; 16];
                // SAFETY: there is room for each lane, and no vector has more than 16.
                unsafe {
                    vector.store(lanes.as_mut_ptr().cast());
                    if !($may_have_instruction && V::convert_halves::<true>(lanes.as_ptr().cast(), dst)) {
                        for lane in 0..V::LANES {
                            dst.cast::<Self>().add(lane).write(Cell::from_real(lanes[lane]));
                        }
                    }
                }
            }
        }
    )*};
}

halves!(f16 true, bf16 false);
