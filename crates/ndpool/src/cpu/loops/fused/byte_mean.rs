//! A stencil for the mean of a few bytes, as shrinking an image takes. It widens, sums and divides in registers.
//!
//! ```text
//! for each line, for each pixel, for each channel:
//!     dst[pixel][channel] = sum(src[pixel * stride + tap][channel] for tap in taps) / divisor
//! ```
//!
//! Each block of a vector takes a few pixels. One shuffle picks their channels out of the 16 bytes at a tap, and widens them.

use super::narrow_sum::{byte_divisor, summed_bytes};
use crate::array::DType;
use crate::cpu::loops::fold::stages::{Stage, Stages};
use crate::cpu::loops::stencil::Stencils;
use crate::cpu::loops::stencil::kernel::{StencilArgs, Tap};
use crate::cpu::loops::stencil::plain::PlainLoop;
use crate::cpu::loops::stencil::step::Constant;
use crate::cpu::numbers::byte_divisor::ByteDivisor;
use crate::cpu::schedule::patterns::{only_reader, single_fold};
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::{Compiled, Kernel, SimdLevel, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::Location;
use crate::cpu::tuning::{Choice, Cost, Linear};
use crate::geometry::{Axis, cell_shape, dense_strides, product, window_shape};
use crate::ir::{Leaf, Pass};
use crate::op::Tree;

const BYTE_MEAN: Choice = Choice("ByteMean");

/// By taps: for a vector, and for a byte that is summed alone.
const EACH_VECTOR: Linear = Linear { each: 2.5, fixed: 3.0 };
const EACH_BYTE: Linear = Linear { each: 1.0, fixed: 2.1 };
/// For each row of results.
const ROW_START: f32 = 10.0;

pub(crate) const METHOD: Method = Method { choices: &[BYTE_MEAN], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let bytes = summed_bytes(pass)?;
    let (.., stored) = single_fold(pass)?;
    let axes = &pass.axes;
    let dims: Vec<usize> = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect();
    let last = *dims.last().filter(|_| axes.iter().all(|axis| axis.sliding().is_some()))?;
    let (divisor, mean) = only_reader(&stored, &|expr| byte_divisor(expr, axes))?;

    // Elsewhere the kernel takes a byte at a time.
    let channels = product(cell_shape(&axes[last + 1..]));
    let strides = dense_strides(&cell_shape(&axes[last..]));
    let has_vectors = scheduler.isa.level() != SimdLevel::Baseline
        && !matches!(bytes, Tree::Leaf(Leaf::Load(view)) if view.strides[last..] != strides);
    let stride = axes[last].sliding()?.stride.saturating_mul(channels);
    let together = if has_vectors { pixels_in_block(channels, stride) } else { 0 };
    let kernel = Compiled::widest::<ByteMean>(scheduler.isa);
    let step = together * kernel.lanes / BLOCK_LANES;
    let vectors = whole_vectors(axes[last].interior().len(), channels, together, step);
    let alone = (axes[last].count - vectors * step) * channels;
    let taps = product(axes.iter().map(Axis::max_cells)) as f32;
    let row_cycles = ROW_START + vectors as f32 * EACH_VECTOR.of(taps) + alone as f32 * EACH_BYTE.of(taps);
    let cycles = product(window_shape(&axes[..last])) as f32 * row_cycles;
    let stages =
        Stages { transposed_at: 0, list: vec![Stage::new(&PlainLoop, &dims)], cost: Cost { penalty: 0, cycles } };
    let stencils = Stencils::of_kernels(1, kernel.for_any_run().into());

    let sinks = scheduler.sinks(pass, &|expr| (*expr == mean).then(|| Leaf::State(0, DType::U8.into()).into()));
    let cells = scheduler.compile(bytes);
    let mut writer = scheduler.writer(axes, &scheduler.demands(axes, &stages, cells.is_in_place(), 1, 1, &sinks));
    let cells = writer.load(&cells, Location::CELLS, 1);
    let means = writer.fold_taps(cells, &stages.list[0], 0, &stencils, Constant::Bits(divisor as i64));
    scheduler.rules.push(BYTE_MEAN);
    scheduler.push(writer.finish(vec![means], &sinks));
    Some(())
}

/// The bytes of a block, and its lanes.
const BLOCK_BYTES: usize = 16;
const BLOCK_LANES: usize = 8;
/// The index by which a shuffle gives 0.
const NOTHING: u8 = 0x80;

/// How many pixels a block takes, if they have this many channels and are `stride` bytes apart. It may be none.
fn pixels_in_block(channels: usize, stride: usize) -> usize {
    let suits = channels <= BLOCK_LANES && (channels..=BLOCK_BYTES).contains(&stride);
    if suits { (BLOCK_LANES / channels).min((BLOCK_BYTES - channels) / stride + 1) } else { 0 }
}

/// How many vectors of `step` pixels a line has, if a block takes `together` of them.
#[inline(always)]
fn whole_vectors(pixels: usize, channels: usize, together: usize, step: usize) -> usize {
    // A block's load and store reach this many pixels on. What it stores for those, they overwrite.
    let reach = BLOCK_BYTES.div_ceil(channels);
    (pixels + together).saturating_sub(reach).checked_div(step).unwrap_or(0)
}

/// Its cells are bytes, and it takes any run. The constant is the divisor, or 0 for the number of taps. Both must suit
/// a [`ByteDivisor`], or be 1.
struct ByteMean;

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
    let mut widening = [NOTHING; BLOCK_BYTES];
    let mut narrowing = [NOTHING; BLOCK_BYTES];
    for lane in 0..together * channels {
        widening[2 * lane] = (lane / channels * pixels.src as usize + lane % channels) as u8;
        narrowing[lane] = 2 * lane as u8;
    }
    let step = together * (V::LANES / V::BLOCK);
    let vectors = whole_vectors(pixels.len, channels, together, step);
    let [src_block, dst_block] = [pixels.src, pixels.dst].map(|stride| stride.wrapping_mul(together as isize));
    // SAFETY: each block ends within its line on both sides, by `whole_vectors`, and the other pixels go one by one.
    unsafe {
        let widening = V::load_blocks(widening.as_ptr(), 0);
        let narrowing = V::load_blocks(narrowing.as_ptr(), 0);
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
