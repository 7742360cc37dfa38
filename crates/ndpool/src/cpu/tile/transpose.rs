//! Copies cells from one layout to another.
//!
//! ```text
//! for i in 0..read.len, for j in 0..write.len:
//!     dst[i * read.dst + j] = src[i + j * write.src]
//! ```
//!
//! Shuffles across a whole vector are slow or missing, so only 128-bit blocks are transposed in registers. The load or
//! store unit does the rest, by taking each block of a vector from, or to, another row.

use super::cursor::{Cursor, Loop};
use super::prefetch::Prefetcher;
use crate::cpu::bounds::Reach;
use crate::cpu::numbers::dispatch::with_size;
use crate::cpu::simd::{Isa, Kernel, Lane, Preconditions, Vector, Widths, prefetch_range};
use crate::cpu::tuning::Linear;
use std::marker::PhantomData;

/// A transpose follows its input if the rows on both sides are at most this many bytes apart.
const NEAR_ROWS: isize = 1024;
/// The cycles for each cell, where a side is too short for vectors.
const SCALAR_CELL: f32 = 1.3;
/// The cycles for each row of a patch, by the blocks of its vectors: if the loads gather them, and if the stores scatter them.
const GATHERED_ROW: Linear = Linear { each: 0.44, fixed: 1.4 };
const SCATTERED_ROW: Linear = Linear { each: 0.7, fixed: 1.0 };
/// What each round of shuffles adds to that.
const SHUFFLE: f32 = 1.0;

/// Valid if every cell of the two loops is. With one lane, the loops may have any strides.
pub(crate) struct TransposeArgs {
    at: Cursor,
    /// The loop along which the input is contiguous.
    read: Loop,
    /// The loop along which the output is contiguous.
    write: Loop,
    prefetcher: *mut Prefetcher,
}

impl Preconditions for TransposeArgs {
    fn check(&self, lanes: usize) {
        assert!(lanes == 1 || self.read.len.max(self.write.len) >= lanes, "neither side fills {lanes} lanes");
        let Self { at, read, write, .. } = *self;
        Reach::of(at.src).along(read.len, read.src).along(write.len, write.src).assert_granted("a copy's input");
        Reach::of(at.dst).along(read.len, read.dst).along(write.len, write.dst).assert_granted("a copy's result");
    }
}

/// With `GATHER`, `write` fills a vector and `read` a block. Without, the reverse.
struct Transpose<T, const GATHER: bool>(PhantomData<T>);

impl<T: Lane, const GATHER: bool> Kernel for Transpose<T, GATHER> {
    type Lane = T;
    type Args = TransposeArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = T>>(args: &TransposeArgs) {
        let TransposeArgs { at, read, write, .. } = *args;
        // SAFETY: the caller vouches for the pointer.
        let prefetcher = unsafe { &mut *args.prefetcher };
        let (read_step, write_step) = if GATHER { (V::BLOCK, V::LANES) } else { (V::LANES, V::BLOCK) };
        // Walk along the rows of the side where they are further apart, unless the input's are short and in a row.
        let streaming = GATHER
            && V::LANES > 1
            && write.src == (read.len * size_of::<T>()) as isize
            && write.src <= NEAR_ROWS
            && read.dst.abs() <= NEAR_ROWS;
        let ((outer, outer_step), (inner, inner_step)) = if streaming || write.src.abs() >= read.dst.abs() {
            ((write, write_step), (read, read_step))
        } else {
            ((read, read_step), (write, write_step))
        };
        // Reading many short rows at once hides from the hardware that they are one stream.
        let mut next = at.src.wrapping_offset(write.src.wrapping_mul(V::LANES as isize));
        let mut i = 0;
        while i < outer.len {
            let row = at.advanced(&outer, i.min(outer.len - outer_step));
            let mut j = 0;
            while j < inner.len {
                let corner = row.advanced(&inner, j.min(inner.len - inner_step));
                // SAFETY: the patch is moved back from the ends of both loops until it fits.
                unsafe { patch::<V, GATHER>(corner, write.src, read.dst) };
                if streaming {
                    prefetch_range::<true>(next, 16 * V::LANES);
                    next = next.wrapping_add(16 * V::LANES);
                }
                prefetcher.tick(if V::LANES > 1 { 3 * V::BLOCK } else { 0 });
                j += inner_step;
            }
            i += outer_step;
            next = at.src.wrapping_offset(write.src.wrapping_mul((i + V::LANES) as isize));
        }
    }
}

/// Transposes a *patch*: `V::LANES` by `V::BLOCK` cells. With `GATHER` the input has the many short rows, and without it
/// the output.
///
/// # Safety
/// The processor has `V`, and the patch is valid on both sides, whose rows are these many bytes apart.
#[inline(always)]
pub(crate) unsafe fn patch<V: Vector, const GATHER: bool>(at: Cursor, src_pitch: isize, dst_pitch: isize) {
    let block = V::BLOCK as isize;
    // SAFETY: the caller vouches for the patch, and these are its rows on either side.
    unsafe {
        let mut rows = [V::splat(V::Lane::ZERO); 16];
        for (index, row) in rows[..V::BLOCK].iter_mut().enumerate() {
            let src = at.src.offset(index as isize * src_pitch);
            *row = if GATHER { V::load_blocks(src, block * src_pitch) } else { V::load(src) };
        }
        // Perfect shuffles, one for each bit of a lane's index, exchange it with the row's index.
        for _ in 0..V::BLOCK.ilog2() {
            let before = rows;
            for index in 0..V::BLOCK / 2 {
                [rows[2 * index], rows[2 * index + 1]] = before[index].zip(before[index + V::BLOCK / 2]);
            }
        }
        for (index, row) in rows[..V::BLOCK].iter().enumerate() {
            let dst = at.dst.offset(index as isize * dst_pitch);
            if GATHER { row.store(dst) } else { row.store_blocks(dst, block * dst_pitch) }
        }
    }
}

/// The copying loops for cells of one size.
#[derive(Clone)]
pub(crate) struct Copier {
    pub size: usize,
    gather: Widths<TransposeArgs>,
    scatter: Widths<TransposeArgs>,
}

impl Copier {
    pub fn new(isa: Isa, size: usize) -> Self {
        with_size!(size, T => Self::of::<T>(isa))
    }

    fn of<T: Lane>(isa: Isa) -> Self {
        let gather = Widths::new::<Transpose<T, true>>(isa);
        let scatter = Widths::new::<Transpose<T, false>>(isa);
        Self { size: size_of::<T>(), gather, scatter }
    }

    /// About how many cycles it takes to transpose `read` by `write` cells, and whether by gathering.
    pub fn estimate(&self, read: usize, write: usize) -> (f32, bool) {
        let block = (16 / self.size).max(1);
        if read.min(write) < block {
            return (SCALAR_CELL * read as f32 * write as f32, true);
        }
        let cycles = |row: Linear, kernels: &Widths<TransposeArgs>, long: usize, short: usize| {
            let blocks = (kernels.fitting(long).lanes / block).max(1);
            let each = row.of(blocks as f32) + SHUFFLE * block.ilog2() as f32;
            each * kernels.vectors(long) as f32 * short.next_multiple_of(block) as f32
        };
        let gather = cycles(GATHERED_ROW, &self.gather, write, read);
        let scatter = cycles(SCATTERED_ROW, &self.scatter, read, write);
        (gather.min(scatter), gather <= scatter)
    }

    /// Copies two loops of any strides, on vectors if the input is contiguous along `read` and the output along `write`.
    ///
    /// # Safety
    /// Every cell of the loops is valid, and the two sides do not overlap.
    pub unsafe fn copy(&self, at: Cursor, read: Loop, write: Loop, prefetcher: &mut Prefetcher) {
        let size = self.size as isize;
        let kernel = if read.src != size || write.dst != size || read.len.min(write.len) < 16 / self.size {
            self.gather.fitting(1)
        } else if self.estimate(read.len, write.len).1 {
            self.gather.fitting(write.len)
        } else {
            self.scatter.fitting(read.len)
        };
        // SAFETY: the kernel was just chosen to fit the loops.
        unsafe { kernel.call(&TransposeArgs { at, read, write, prefetcher }) }
    }
}
