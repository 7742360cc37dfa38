//! Moves cells between a strided block and positions that lists and indices name.
//!
//! ```text
//! for i, j, .. in the block:
//!     position = offsets[0][i] + offsets[1][j] + .. + decode(indices[i, j, ..])
//!     target[position] += block[i, j, ..]        or =, or the other way
//! ```
//!
//! The loop is scalar: it runs once for each output, not each tap, its target is in cache, and vector scatters are no
//! faster where they exist at all. A position outside the target is skipped, so no index can be unsafe.

use crate::cpu::bounds::Reach;
use crate::cpu::simd::Lane;
use crate::cpu::tile::prefetch::Prefetcher;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

/// The indices that a scatter decodes before it stores to any.
const SCATTER_BATCH: usize = 4;

/// One dim of the block.
#[derive(Clone, Debug)]
pub(crate) struct ScatterLevel {
    /// Its part of the offsets, which count cells of the target.
    pub offsets: Range<usize>,
    /// In bytes.
    pub cell_stride: isize,
    pub index_stride: isize,
}

/// How an index becomes an offset in the target.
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

    /// Takes an index apart as [`Digits`](Self::Digits) does.
    pub fn offset(axes: &[(u64, isize)], index: u64) -> isize {
        let digit = |(rest, offset), &(len, stride)| (rest / len, offset + (rest % len) as isize * stride);
        let (rest, offset) = axes.iter().fold((index, 0), digit);
        if rest == 0 { offset } else { Self::NOWHERE }
    }
}

/// Valid if every cell of the block and its indices is, and `len` cells at `target`, which overlap neither.
pub(crate) struct ScatterArgs<'a> {
    pub levels: &'a [ScatterLevel],
    pub offsets: &'a [isize],
    pub block: *mut u8,
    pub indices: *const u8,
    pub decoder: &'a Decoder,
    pub target: *mut u8,
    pub len: usize,
    pub prefetcher: *mut Prefetcher,
    /// Set if an index names no cell at all.
    pub strayed: Cell<bool>,
}

impl ScatterArgs<'_> {
    /// Asserts that its cells of `size` bytes, its indices and its target are the step's.
    fn check(&self, size: usize) {
        let reach = |start: *const u8, stride: fn(&ScatterLevel) -> isize| {
            self.levels.iter().fold(Reach::of(start), |reach, level| reach.along(level.offsets.len(), stride(level)))
        };
        reach(self.block, |level| level.cell_stride).assert_granted("a scatter's block");
        reach(self.indices, |level| level.index_stride).assert_granted("a scatter's indices");
        Reach::of(self.target).along(self.len, size as isize).assert_granted("a scatter's target");
    }
}

pub(crate) type ScatterKernel = unsafe fn(&ScatterArgs<'_>);

/// What is done with a cell of the block and a cell of the target.
pub(crate) trait Move {
    type Cell: Lane;
    /// # Safety
    /// Both point to valid cells.
    unsafe fn apply(block: *mut Self::Cell, target: *mut Self::Cell);
}

pub(crate) struct Add<T>(PhantomData<T>);
struct Put<T>(PhantomData<T>);
struct Get<T>(PhantomData<T>);

macro_rules! scatter {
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

scatter! {
    Add(block, target) *target = (*target).plus(*block);
    Put(block, target) *target = *block;
    Get(block, target) *block = *target;
}

/// The loops that write into the target, and that read from it, for cells of `size` bytes.
pub(crate) fn put_and_get(size: usize) -> (ScatterKernel, ScatterKernel) {
    match size {
        1 => (move_cells::<Put<u8>>, move_cells::<Get<u8>>),
        2 => (move_cells::<Put<i16>>, move_cells::<Get<i16>>),
        4 => (move_cells::<Put<i32>>, move_cells::<Get<i32>>),
        _ => (move_cells::<Put<i64>>, move_cells::<Get<i64>>),
    }
}

/// # Safety
/// The conditions of [`ScatterArgs`].
pub(crate) unsafe fn move_cells<M: Move>(args: &ScatterArgs<'_>) {
    if cfg!(debug_checks) {
        args.check(size_of::<M::Cell>());
    }
    let start = (args.block, args.indices, 0);
    // SAFETY: the decoder says what type the indices have, and `walk` passes only indices of the block.
    unsafe {
        match args.decoder {
            Decoder::Table(table) => walk::<M>(args, args.levels, start, |index| table[usize::from(*index)]),
            &Decoder::Scale(len, stride) => walk::<M>(args, args.levels, start, move |index| {
                let index = *index.cast::<u64>();
                if index < len { index as isize * stride } else { stray(args) }
            }),
            Decoder::Digits(axes) => {
                walk::<M>(args, args.levels, start, |index| match Decoder::offset(axes, *index.cast()) {
                    Decoder::NOWHERE => stray(args),
                    offset => offset,
                })
            }
        }
    }
}

#[cold]
#[inline(always)]
fn stray(args: &ScatterArgs<'_>) -> isize {
    args.strayed.set(true);
    Decoder::NOWHERE
}

/// # Safety
/// `cell` and `index` are valid at every position that `levels` lists, and the target has `args.len` cells.
unsafe fn walk<M: Move>(
    args: &ScatterArgs<'_>,
    levels: &[ScatterLevel],
    (mut cell, mut index, base): (*mut u8, *const u8, isize),
    decode: impl Fn(*const u8) -> isize + Copy,
) {
    let [ScatterLevel { offsets, cell_stride, index_stride }, inner @ ..] = levels else { return };
    let offsets = &args.offsets[offsets.clone()];
    let cell_stride = *cell_stride;
    let index_stride = *index_stride;
    let target = args.target.cast::<M::Cell>();
    let len = args.len;
    let mut elsewhere = [M::Cell::ZERO; SCATTER_BATCH];
    if !inner.is_empty() {
        for &offset in offsets {
            // SAFETY: the pointers have moved to one block of this level, for which the caller vouches.
            unsafe { walk::<M>(args, inner, (cell, index, base.wrapping_add(offset)), decode) };
            (cell, index) = (cell.wrapping_offset(cell_stride), index.wrapping_offset(index_stride));
        }
        return;
    }
    // Each place in a batch has its own cell to waste, or its sums would wait for each other. They are hidden, or the
    // compiler would see that nothing reads them, and branch after all.
    let elsewhere = std::hint::black_box(elsewhere.as_mut_ptr());
    let address = |place: usize, offset: isize, index| {
        let position = base.wrapping_add(offset).wrapping_add(decode(index)) as usize;
        // At the edge of a tile the indices fall in or out at random, which a branch could not predict.
        std::hint::select_unpredictable(position < len, target.wrapping_add(position), elsewhere.wrapping_add(place))
    };
    let (batches, rest) = offsets.as_chunks::<SCATTER_BATCH>();
    // SAFETY: `cell` stays in the block, and each address is in the target or on the stack.
    unsafe {
        let prefetcher = &mut *args.prefetcher;
        for batch in batches {
            // Addresses first: a processor may hold back each load until it knows where the stores before it go.
            let addresses: [_; SCATTER_BATCH] = std::array::from_fn(|next| {
                address(next, batch[next], index.wrapping_offset(next as isize * index_stride))
            });
            for address in addresses {
                M::apply(cell.cast(), address);
                cell = cell.wrapping_offset(cell_stride);
            }
            index = index.wrapping_offset(SCATTER_BATCH as isize * index_stride);
            prefetcher.tick(2 * SCATTER_BATCH);
        }
        for (place, &offset) in rest.iter().enumerate() {
            M::apply(cell.cast(), address(place, offset, index));
            (cell, index) = (cell.wrapping_offset(cell_stride), index.wrapping_offset(index_stride));
        }
    }
}
