//! A stencil for the mean of a few bytes, as shrinking an image takes. It widens, sums and divides in registers.
//!
//! ```text
//! for each line, for each pixel, for each channel:
//!     dst[pixel][channel] = sum(src[pixel * stride + tap][channel] for tap in taps) / divisor
//! ```
//!
//! Each block of a vector takes a few pixels. One shuffle picks their channels out of the 16 bytes at a tap, and widens them.

use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::stencil::{StencilArgs, Tap};
use crate::cpu::kernel::numbers::byte_divisor::ByteDivisor;
use crate::cpu::simd::{Kernel, Vector};

/// The bytes of a block, and its lanes.
const BLOCK_BYTES: usize = 16;
pub(crate) const BLOCK_LANES: usize = 8;
/// The index by which a shuffle gives 0.
const NOTHING: u8 = 0x80;

/// How many pixels a block takes, if they have this many channels and are `stride` bytes apart. It may be none.
pub(crate) fn pixels_in_block(channels: usize, stride: usize) -> usize {
    let suits = channels <= BLOCK_LANES && (channels..=BLOCK_BYTES).contains(&stride);
    if suits { (BLOCK_LANES / channels).min((BLOCK_BYTES - channels) / stride + 1) } else { 0 }
}

/// Its cells are bytes, and it takes any run. The constant is the divisor, or 0 for the number of taps. Both must suit
/// a [`ByteDivisor`], or be 1.
pub(crate) struct ByteMean;

impl Kernel for ByteMean {
    type Lane = i16;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = i16>>(args: &StencilArgs) {
        // SAFETY: every arm has the same taps.
        unsafe {
            match *args.taps {
                [a, b, c, d] => lines::<V>(args, &[a, b, c, d]),
                ref taps => lines::<V>(args, taps),
            }
        }
    }
}

/// # Safety
/// As for [`Kernel::run`], and `taps` are those of `args`.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn lines<V: Vector<Lane = i16>>(args: &StencilArgs, taps: &[Tap]) {
    let StencilArgs { at, planes, rows, run, setting, .. } = *args;
    let is_pixel = run.len <= BLOCK_LANES && (run.src, run.dst) == (1, 1);
    let (lines, pixels, channels) = if is_pixel { (Loop::ONCE, rows, run.len) } else { (rows, run, 1) };
    let count = if setting.constant == 0 { taps.len() } else { setting.constant as usize };
    let divisor = ByteDivisor::new(count.max(2));
    let has_vectors = V::LANES > 1 && count > 1 && pixels.dst == channels as isize;
    let together = if has_vectors { pixels_in_block(channels, pixels.src as usize) } else { 0 };
    let (mut widening, mut narrowing) = ([NOTHING; BLOCK_BYTES], [NOTHING; BLOCK_BYTES]);
    for lane in 0..together * channels {
        widening[2 * lane] = (lane / channels * pixels.src as usize + lane % channels) as u8;
        narrowing[lane] = 2 * lane as u8;
    }
    // A block's load and store reach this many pixels on. What it stores for those, they overwrite.
    let (reach, step) = (BLOCK_BYTES.div_ceil(channels), together * (V::LANES / V::BLOCK));
    let vectors = (pixels.len + together).saturating_sub(reach).checked_div(step).unwrap_or(0);
    let [src_block, dst_block] = [pixels.src, pixels.dst].map(|stride| stride.wrapping_mul(together as isize));
    // SAFETY: each block ends within its line on both sides, by `reach`, and the other pixels go one by one.
    unsafe {
        let (widening, narrowing) = (V::load_blocks(widening.as_ptr(), 0), V::load_blocks(narrowing.as_ptr(), 0));
        for line in 0..planes.len * lines.len {
            let Cursor { mut src, mut dst, .. } =
                at.advanced(&planes, line / lines.len).advanced(&lines, line % lines.len);
            for vector in 0..vectors {
                let mut sums = V::splat(0);
                for tap in taps {
                    sums = sums.add(V::load_blocks(src.offset(tap.offset), src_block).shuffle_bytes(widening));
                }
                let mut lanes = [0u16; 32];
                sums.store(lanes.as_mut_ptr().cast());
                for lane in &mut lanes[..V::LANES] {
                    *lane = divisor.mean(*lane);
                }
                V::load(lanes.as_ptr().cast()).shuffle_bytes(narrowing).store_blocks(dst, dst_block);
                (src, dst) = (src.wrapping_offset(step as isize * pixels.src), dst.add(step * channels));
                if vector % 8 == 0 {
                    (*args.prefetcher).tick(16);
                }
            }
            for _ in vectors * step..pixels.len {
                for channel in 0..channels {
                    let sum = taps.iter().map(|tap| u16::from(*src.offset(tap.offset).add(channel))).sum();
                    *dst.add(channel) = if count > 1 { divisor.mean(sum) } else { sum } as u8;
                }
                (src, dst) = (src.wrapping_offset(pixels.src), dst.wrapping_offset(pixels.dst));
            }
        }
    }
}
