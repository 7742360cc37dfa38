//! Moves cells between a strided block and positions that lists and picks name.
//!
//! ```text
//! for i, j, .. in the block:
//!     position = offsets[0][i] + offsets[1][j] + .. + decode(picks[i, j, ..])
//!     target[position] += block[i, j, ..]        or =, or the other way
//! ```
//!
//! The loop is scalar: it runs once for each output, not each tap, its target is in cache, and vector scatters are no
//! faster where they exist at all. A position outside the target is skipped, so no pick can be unsafe.

use super::ahead::Ahead;
use crate::simd::Lane;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

/// One dim of the block.
#[derive(Clone, Debug)]
pub(crate) struct Level {
    /// Its part of the offsets, which count cells of the target.
    pub offsets: Range<usize>,
    /// In bytes.
    pub cell_stride: isize,
    pub pick_stride: isize,
}

/// How a pick becomes an offset in the target.
#[derive(Clone, Debug)]
pub(crate) enum Decoder {
    /// A byte looks it up.
    Table(Box<[isize; 256]>),
    /// An index below the first number is multiplied by the second.
    Scale(u64, isize),
    /// An index is taken apart: the `(length, stride)` of each pooled axis, last first.
    Digits(Vec<(u64, isize)>),
}

impl Decoder {
    /// An offset that no sum of others brings back into any target.
    const NOWHERE: isize = isize::MIN / 2;

    /// Takes a pick apart as [`Digits`](Self::Digits) does.
    pub fn offset(axes: &[(u64, isize)], pick: u64) -> isize {
        let digit = |(rest, offset), &(len, stride)| (rest / len, offset + (rest % len) as isize * stride);
        let (rest, offset) = axes.iter().fold((pick, 0), digit);
        if rest == 0 { offset } else { Self::NOWHERE }
    }
}

/// Valid if every cell of the block and its picks is, and `len` cells at `target`, which overlap neither.
pub(crate) struct ListedArgs<'a> {
    pub levels: &'a [Level],
    pub offsets: &'a [isize],
    pub block: *mut u8,
    pub picks: *const u8,
    pub decoder: &'a Decoder,
    pub target: *mut u8,
    pub len: usize,
    pub ahead: *mut Ahead,
    /// Set if an index names no cell at all.
    pub strayed: Cell<bool>,
}

pub(crate) type ListedKernel = unsafe fn(&ListedArgs<'_>);

/// What is done with a cell of the block and a cell of the target.
pub(crate) trait Move {
    type Cell: Lane;
    unsafe fn apply(block: *mut Self::Cell, target: *mut Self::Cell);
}

pub(crate) struct Add<T>(PhantomData<T>);
struct Put<T>(PhantomData<T>);
struct Get<T>(PhantomData<T>);

macro_rules! moves {
    ($($name:ident($block:ident, $target:ident) $body:expr;)*) => {$(
        impl<T: Lane> Move for $name<T> {
            type Cell = T;

            #[inline(always)]
            unsafe fn apply($block: *mut T, $target: *mut T) {
                // SAFETY: the caller vouches for both cells.
                unsafe { $body }
            }
        }
    )*};
}

moves! {
    Add(block, target) *target = (*target).plus(*block);
    Put(block, target) *target = *block;
    Get(block, target) *block = *target;
}

/// The loops that write into the target, and that read from it, for cells of `size` bytes.
pub(crate) fn put_and_get(size: usize) -> (ListedKernel, ListedKernel) {
    match size {
        1 => (run::<Put<u8>>, run::<Get<u8>>),
        2 => (run::<Put<i16>>, run::<Get<i16>>),
        4 => (run::<Put<i32>>, run::<Get<i32>>),
        _ => (run::<Put<i64>>, run::<Get<i64>>),
    }
}

/// # Safety
/// The conditions of [`ListedArgs`].
pub(crate) unsafe fn run<M: Move>(args: &ListedArgs<'_>) {
    let start = (args.block, args.picks, 0);
    // SAFETY: the decoder says what type the picks have, and `walk` passes only picks of the block.
    unsafe {
        match args.decoder {
            Decoder::Table(table) => walk::<M>(args, args.levels, start, |pick| table[usize::from(*pick)]),
            &Decoder::Scale(len, stride) => walk::<M>(args, args.levels, start, move |pick| {
                let index = *pick.cast::<u64>();
                if index < len { index as isize * stride } else { stray(args) }
            }),
            Decoder::Digits(axes) => {
                walk::<M>(args, args.levels, start, |pick| match Decoder::offset(axes, *pick.cast()) {
                    Decoder::NOWHERE => stray(args),
                    offset => offset,
                })
            }
        }
    }
}

#[cold]
#[inline(always)]
fn stray(args: &ListedArgs<'_>) -> isize {
    args.strayed.set(true);
    Decoder::NOWHERE
}

unsafe fn walk<M: Move>(
    args: &ListedArgs<'_>,
    levels: &[Level],
    (mut cell, mut pick, base): (*mut u8, *const u8, isize),
    decode: impl Fn(*const u8) -> isize + Copy,
) {
    let [Level { offsets, cell_stride, pick_stride }, inner @ ..] = levels else { return };
    let (offsets, cell_stride, pick_stride) = (&args.offsets[offsets.clone()], *cell_stride, *pick_stride);
    let (target, len, mut elsewhere) = (args.target.cast::<M::Cell>(), args.len, M::Cell::ZERO);
    if !inner.is_empty() {
        for &offset in offsets {
            // SAFETY: passed on, one level in.
            unsafe { walk::<M>(args, inner, (cell, pick, base.wrapping_add(offset)), decode) };
            (cell, pick) = (cell.wrapping_offset(cell_stride), pick.wrapping_offset(pick_stride));
        }
        return;
    }
    // Hidden, or the compiler would see that nothing reads it, and branch after all.
    let elsewhere = std::hint::black_box(&raw mut elsewhere);
    let place = |offset: isize, pick| {
        let position = base.wrapping_add(offset).wrapping_add(decode(pick)) as usize;
        // At the edge of a tile the picks fall in or out at random, which a branch could not predict.
        std::hint::select_unpredictable(position < len, target.wrapping_add(position), elsewhere)
    };
    let (batches, rest) = offsets.as_chunks::<BATCH>();
    // SAFETY: `cell` stays in the block, and each place is in the target or on the stack.
    unsafe {
        let ahead = &mut *args.ahead;
        for batch in batches {
            // Places first: a processor may hold back each load until it knows where the stores before it go.
            let places: [_; BATCH] =
                std::array::from_fn(|index| place(batch[index], pick.wrapping_offset(index as isize * pick_stride)));
            for place in places {
                M::apply(cell.cast(), place);
                cell = cell.wrapping_offset(cell_stride);
            }
            pick = pick.wrapping_offset(BATCH as isize * pick_stride);
            ahead.tick(2 * BATCH);
        }
        for &offset in rest {
            M::apply(cell.cast(), place(offset, pick));
            (cell, pick) = (cell.wrapping_offset(cell_stride), pick.wrapping_offset(pick_stride));
        }
    }
}

const BATCH: usize = 4;
