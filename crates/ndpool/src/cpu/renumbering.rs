//! Turns indices into a padded array, or into a box of an array, into those of the cells that they stand for.

use crate::array::Result;
use crate::cpu::simd::{Compiled, Isa, Kernel, Preconditions, Vector};
use crate::cpu::threads::{for_each_tile, useful_threads};
use crate::geometry::Extension;
use std::sync::Mutex;

/// The indices of a thread's job, and of one turn of the kernel's loops.
const JOB: usize = 1 << 16;
const BATCH: usize = 64;
/// Adding this rounds a float to a whole number, which is then in its low bits. That is exact well below it.
const SHIFT: f64 = (3u64 << 51) as f64;

/// `axes` has each pooled axis's old length, and where its cells come from. The index of constant padding becomes -1.
pub(crate) fn renumber(isa: Isa, indices: &mut [i64], axes: &[(usize, Extension)]) -> Result<()> {
    let (kernel, jobs) = (Compiled::widest::<Renumber>(isa), indices.len().div_ceil(JOB));
    let pieces = Mutex::new(indices.chunks_mut(JOB));
    for_each_tile(jobs, useful_threads()?.min(jobs).max(1), &|_, _| {
        let indices = pieces.lock().ok().and_then(|mut pieces| pieces.next()).expect("each job has a piece");
        // SAFETY: both pointers are borrows.
        unsafe { kernel.call(&RenumberArgs { indices, axes }) }
    });
    Ok(())
}

/// The new index, unless it names no cell.
fn renumbered(index: i64, axes: &[(usize, Extension)]) -> Option<i64> {
    let start = (usize::try_from(index).ok()?, 0, 1);
    let (_, new, _) = axes.iter().rev().try_fold(start, |(old, new, stride), (from, to)| {
        Some((old / from, new + to.source(old % from)? * stride, stride * to.len))
    })?;
    Some(new as i64)
}

/// Valid if both slices are.
struct RenumberArgs {
    indices: *mut [i64],
    axes: *const [(usize, Extension)],
}

impl Preconditions for RenumberArgs {
    fn check(&self, _: usize) {
        assert!(self.indices.cast::<i64>().is_aligned());
    }
}

/// Most indices name a cell that is its own source. In floats, the compiler's vectors can divide those. Any other becomes NaN,
/// and is then [renumbered] by itself.
struct Renumber;

impl Kernel for Renumber {
    type Lane = u8;
    type Args = RenumberArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &RenumberArgs) {
        // SAFETY: the caller vouches for both.
        let (indices, axes) = unsafe { (&mut *args.indices, &*args.axes) };
        let exactly = |index: &mut i64| *index = renumbered(*index, axes).unwrap_or(-1);
        let fits = axes.iter().map(|(from, to)| *from.max(&to.len) as f64).product::<f64>() < SHIFT / 8.0;
        let (batches, rest) = if fits { indices.as_chunks_mut::<BATCH>() } else { (Default::default(), indices) };
        rest.iter_mut().for_each(exactly);
        for indices in batches {
            let (mut olds, mut news, mut stride) = ([0.0; BATCH], [0.0; BATCH], 1.0);
            for at in 0..BATCH {
                let old = f64::from_bits(SHIFT.to_bits().wrapping_add_signed(indices[at])) - SHIFT;
                olds[at] = if indices[at] < 0 { f64::NAN } else { old };
            }
            for &(from, Extension { len, start, .. }) in axes.iter().rev() {
                let (from, len, start) = (from as f64, len as f64, start as f64);
                let (reciprocal, middle) = (from.recip(), (from - 1.0) / 2.0);
                for at in 0..BATCH {
                    let outer = (olds[at] - middle) * reciprocal + SHIFT - SHIFT;
                    let cell = olds[at] - outer * from + start;
                    news[at] += if (cell >= 0.0) & (cell < len) { cell * stride } else { f64::NAN };
                    olds[at] = outer;
                }
                stride *= len;
            }
            let mut has_others = false;
            for at in 0..BATCH {
                let new = (news[at] + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()) as i64;
                indices[at] = if news[at].is_nan() { indices[at] } else { new };
                has_others |= news[at].is_nan();
            }
            if has_others {
                indices.iter_mut().zip(news).filter(|(_, new)| new.is_nan()).for_each(|(index, _)| exactly(index));
            }
        }
    }
}
