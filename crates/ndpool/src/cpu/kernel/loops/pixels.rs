//! A [stencil](super::stencil) for pixels whose channels do not fill a vector, as those of an RGB image.
//!
//! ```text
//! for each plane, for each pixel of a line:
//!     dst[pixel][0..LANES] = reduce(src[pixel * stride + tap][0..LANES] for tap in taps)
//! ```
//!
//! The spare lanes spill into the next pixels, which overwrite them.

use super::stencil::{StencilArgs, Tap, TapReducer};
use crate::cpu::simd::{Kernel, Vector};
use std::marker::PhantomData;

/// Its rows are the pixels, in order, and its run is one vector.
pub(crate) struct Pixels<R>(PhantomData<R>);

impl<R: TapReducer> Kernel for Pixels<R> {
    type Lane = R::Lane;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R::Lane>>(args: &StencilArgs) {
        // SAFETY: every arm has the same taps.
        unsafe {
            match *args.taps {
                [a, b] => walk::<R, V>(args, &[a, b]),
                [a, b, c] => walk::<R, V>(args, &[a, b, c]),
                ref taps => walk::<R, V>(args, taps),
            }
        }
    }
}

/// How many pixels share one turn of the loop.
const TOGETHER: usize = 4;

/// # Safety
/// As for [`Kernel::run`], and `taps` are those of `args`.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn walk<R: TapReducer, V: Vector<Lane = R::Lane>>(args: &StencilArgs, taps: &[Tap]) {
    let StencilArgs { at, planes, rows, run, setting, .. } = *args;
    for plane in 0..planes.len {
        let mut at = at.advanced(&planes, plane);
        // SAFETY: the caller vouches for a vector at each pixel.
        unsafe {
            for _ in 0..rows.len / TOGETHER {
                for _ in 0..TOGETHER {
                    R::reduce::<V, 1, 1>(at, &run, taps, &setting);
                    at = at.advanced(&rows, 1);
                }
                (*args.prefetcher).tick(2 * TOGETHER);
            }
            for _ in 0..rows.len % TOGETHER {
                R::reduce::<V, 1, 1>(at, &run, taps, &setting);
                at = at.advanced(&rows, 1);
            }
        }
    }
}
