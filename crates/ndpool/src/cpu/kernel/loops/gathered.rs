//! A [stencil](super::stencil) for small windows of any stride along a contiguous line.
//!
//! ```text
//! for each plane, for each row, for x in 0..run.len:
//!     dst[x] = reduce(src[x * stride..][0..taps])
//! ```
//!
//! A block of cells is loaded from each of a vector's windows, and [transposed](super::transpose) into a vector for each tap.

use super::stencil::{StencilArgs, Tap, TapReducer};
use super::transpose::patch;
use crate::cpu::kernel::cursor::Cursor;
use crate::cpu::simd::{Kernel, Vector};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

pub(crate) const MAX_GATHERED: usize = 16;

/// It has up to [`MAX_GATHERED`] taps, which are contiguous. At least a block of cells is valid from each window's first,
/// and the results are contiguous.
pub(crate) struct Gathered<R>(PhantomData<R>);

impl<R: TapReducer> Kernel for Gathered<R> {
    type Lane = R::Lane;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R::Lane>>(args: &StencilArgs) {
        // SAFETY: each arm has the number of taps.
        unsafe {
            match args.taps.len() {
                3 => walk::<R, V>(args, 3),
                4 => walk::<R, V>(args, 4),
                taps => walk::<R, V>(args, taps),
            }
        }
    }
}

/// # Safety
/// As for [`Kernel::run`], and `args` has this many taps.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn walk<R: TapReducer, V: Vector<Lane = R::Lane>>(args: &StencilArgs, taps: usize) {
    let StencilArgs { at, planes, rows, run, setting, .. } = *args;
    let mut gathered = [Tap { offset: 0, tap_index: 0 }; MAX_GATHERED];
    for (place, tap) in gathered.iter_mut().enumerate() {
        tap.offset = (place * V::BYTES) as isize;
    }
    // SAFETY: the last vector and the last block are moved back until they fit, and the patches write each tap's vector.
    unsafe {
        let (offset, size) = ((*args.taps).first().map_or(0, |tap| tap.offset), size_of::<R::Lane>());
        for plane in 0..planes.len {
            for row in 0..rows.len {
                let at = at.advanced(&planes, plane).advanced(&rows, row);
                for vector in 0..run.len.div_ceil(V::LANES) {
                    let at = at.advanced(&run, (vector * V::LANES).min(run.len - V::LANES));
                    let mut room = [MaybeUninit::<V>::uninit(); MAX_GATHERED];
                    for block in 0..taps.div_ceil(V::BLOCK) {
                        let first = (block * V::BLOCK).min(taps.saturating_sub(V::BLOCK));
                        let src = at.src.offset(offset).add(first * size);
                        patch::<V, true>(
                            Cursor::new(src, room.as_mut_ptr().add(first).cast()),
                            run.src,
                            V::BYTES as isize,
                        );
                    }
                    R::reduce::<V, 1, 1>(Cursor { src: room.as_ptr().cast(), ..at }, &run, &gathered[..taps], &setting);
                    (*args.prefetcher).tick(2 * taps);
                }
            }
        }
    }
}
