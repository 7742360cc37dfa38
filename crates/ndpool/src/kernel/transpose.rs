//! Copies cells from one layout to another.
//!
//! ```text
//! for i in 0..read.len, for j in 0..write.len:
//!     to[i * read.to + j] = from[i + j * write.from]
//! ```
//!
//! Shuffles across a whole vector are slow or missing, so only 128-bit blocks are transposed in registers. The load or
//! store unit does the rest, by taking each block of a vector from, or to, another row.

use super::ahead::Ahead;
use super::{Cursor, Loop, with_bits};
use crate::simd::{Isa, Kernel, Lane, Vector, Widths, prefetch};
use std::marker::PhantomData;

/// Valid if every cell of the two loops is. With one lane, the loops may have any strides.
pub(crate) struct TransposeArgs {
    at: Cursor,
    /// The loop along which the input is contiguous.
    read: Loop,
    /// The loop along which the output is contiguous.
    write: Loop,
    ahead: *mut Ahead,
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
        let ahead = unsafe { &mut *args.ahead };
        let (read_step, write_step) = if GATHER { (V::BLOCK, V::LANES) } else { (V::LANES, V::BLOCK) };
        // Walk along the rows of the side where they are further apart, unless the input's are short and in a row.
        let streaming = GATHER
            && V::LANES > 1
            && write.from == (read.len * size_of::<T>()) as isize
            && write.from <= 1024
            && read.to.abs() <= 1024;
        let ((outer, outer_step), (inner, inner_step)) = if streaming || write.from.abs() >= read.to.abs() {
            ((write, write_step), (read, read_step))
        } else {
            ((read, read_step), (write, write_step))
        };
        // Reading many short rows at once hides from the hardware that they are one stream.
        let mut next = at.from.wrapping_offset(write.from.wrapping_mul(V::LANES as isize));
        let mut i = 0;
        while i < outer.len {
            let (row, mut j) = (at.advanced(&outer, i.min(outer.len - outer_step)), 0);
            while j < inner.len {
                let corner = row.advanced(&inner, j.min(inner.len - inner_step));
                // SAFETY: the patch is moved back from the ends of both loops until it fits.
                unsafe { patch::<V, GATHER>(corner, write.from, read.to) };
                if streaming {
                    for line in 0..V::LANES.div_ceil(4) {
                        prefetch::<true>(next.wrapping_add(64 * line));
                    }
                    next = next.wrapping_add(16 * V::LANES);
                }
                ahead.tick(if V::LANES > 1 { 3 * V::BLOCK } else { 0 });
                j += inner_step;
            }
            i += outer_step;
            next = at.from.wrapping_offset(write.from.wrapping_mul((i + V::LANES) as isize));
        }
    }
}

/// Transposes a vector by a block of cells.
#[inline(always)]
unsafe fn patch<V: Vector, const GATHER: bool>(at: Cursor, from_pitch: isize, to_pitch: isize) {
    let block = V::BLOCK as isize;
    // SAFETY: the caller vouches for the patch, and these are its rows on either side.
    unsafe {
        let mut rows = [V::splat(V::Lane::ZERO); 16];
        for (index, row) in rows[..V::BLOCK].iter_mut().enumerate() {
            let from = at.from.offset(index as isize * from_pitch);
            *row = if GATHER { V::load_blocks(from, block * from_pitch) } else { V::load(from) };
        }
        // Perfect shuffles, one for each bit of a lane's index, exchange it with the row's index.
        for _ in 0..V::BLOCK.ilog2() {
            let before = rows;
            for index in 0..V::BLOCK / 2 {
                [rows[2 * index], rows[2 * index + 1]] = before[index].zip(before[index + V::BLOCK / 2]);
            }
        }
        for (index, row) in rows[..V::BLOCK].iter().enumerate() {
            let to = at.to.offset(index as isize * to_pitch);
            if GATHER { row.store(to) } else { row.store_blocks(to, block * to_pitch) }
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
        with_bits!(size, T => Self::of::<T>(isa))
    }

    fn of<T: Lane>(isa: Isa) -> Self {
        let (gather, scatter) = (Widths::new::<Transpose<T, true>>(isa), Widths::new::<Transpose<T, false>>(isa));
        Self { size: size_of::<T>(), gather, scatter }
    }

    /// About how many cycles it takes to transpose `read` by `write` cells, and whether by gathering.
    pub fn estimate(&self, read: usize, write: usize) -> (f32, bool) {
        let block = 16 / self.size;
        if read.min(write) < block {
            return (1.5 * read as f32 * write as f32, true);
        }
        let gather = 3.0 * self.gather.vectors(write) as f32 * read.next_multiple_of(block) as f32;
        let scatter = 4.0 * self.scatter.vectors(read) as f32 * write.next_multiple_of(block) as f32;
        (gather.min(scatter), gather <= scatter)
    }

    /// Copies two loops of any strides, on vectors if the input is contiguous along `read` and the output along `write`.
    ///
    /// # Safety
    /// Every cell of the loops is valid, and the two sides do not overlap.
    pub unsafe fn copy(&self, at: Cursor, read: Loop, write: Loop, ahead: &mut Ahead) {
        let size = self.size as isize;
        let kernel = if read.from != size || write.to != size || read.len.min(write.len) < 16 / self.size {
            self.gather.fitting(1)
        } else if self.estimate(read.len, write.len).1 {
            self.gather.fitting(write.len)
        } else {
            self.scatter.fitting(read.len)
        };
        // SAFETY: the kernel was just chosen to fit the loops.
        unsafe { kernel.call(&TransposeArgs { at, read, write, ahead }) }
    }
}
