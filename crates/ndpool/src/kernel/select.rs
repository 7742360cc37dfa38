//! Copies the results of fractional windows out of those of all the windows of stride 1.
//!
//! ```text
//! for row in rows, for cell in cells:
//!     to[row.to + cell.to] = from[row.from + cell.from]        in the planes that both name
//! ```
//!
//! Each plane has windows of its own, but the same window of any two starts within a cell or so. Where planes lie side
//! by side, a few masked copies therefore serve a vector of them.

use super::ahead::Ahead;
use super::shuffled::first_lanes;
use super::{Cursor, with_bits};
use crate::simd::{Compiled, Isa, Lane, Shuffle, ShuffleKernel};
use std::marker::PhantomData;

/// A window along one axis: where it starts and where its result goes, in bytes, and a bit for each plane that has it.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub from: isize,
    pub to: isize,
    pub planes: u64,
}

impl Hop {
    pub const NONE: Self = Self { from: 0, to: 0, planes: u64::MAX };

    #[inline(always)]
    pub fn then(&self, other: &Self) -> Self {
        Self { from: self.from + other.from, to: self.to + other.to, planes: self.planes & other.planes }
    }
}

/// Valid if every cell that the loop above names is, after the hop `outer`.
pub(crate) struct SelectArgs {
    pub at: Cursor,
    pub outer: Hop,
    pub rows: *const [Hop],
    pub cells: *const [Hop],
    pub ahead: *mut Ahead,
}

impl SelectArgs {
    /// Calls `copy` with each row's two starts and its planes.
    #[inline(always)]
    unsafe fn each_row(&self, work: usize, mut copy: impl FnMut(*const u8, *mut u8, u64)) {
        let (at, outer) = (self.at, self.outer);
        // SAFETY: the caller vouches for both pointers.
        let (rows, ahead) = unsafe { (&*self.rows, &mut *self.ahead) };
        for row in rows {
            let row = outer.then(row);
            copy(at.from.wrapping_offset(row.from), at.to.wrapping_offset(row.to), row.planes);
            ahead.tick(work);
        }
    }
}

/// The loops for cells of one size.
pub(crate) struct Selector {
    /// For one plane.
    pub scalar: Compiled<SelectArgs>,
    /// For one plane whose last pooled axis is contiguous on both sides.
    pub along: Option<Compiled<SelectArgs>>,
    /// For as many contiguous planes as it has lanes.
    pub across: Option<Compiled<SelectArgs>>,
}

impl Selector {
    pub fn new(isa: Isa, size: usize) -> Self {
        with_bits!(size, T => Self {
            scalar: Compiled::scalar(scalar::<T>),
            along: Compiled::shuffling::<Along<T>>(isa),
            across: Compiled::shuffling::<Across<T>>(isa),
        }; 1 u8, 2 i16, 4 i32, 8 i64)
    }
}

unsafe fn scalar<T: Lane>(args: &SelectArgs) {
    // SAFETY: the conditions of `SelectArgs`.
    unsafe {
        let cells = &*args.cells;
        args.each_row(cells.len(), |from, to, _| {
            for cell in cells {
                *to.wrapping_offset(cell.to).cast::<T>() = *from.wrapping_offset(cell.from).cast();
            }
        });
    }
}

struct Across<T>(PhantomData<T>);

impl<T: Lane> ShuffleKernel for Across<T> {
    type Lane = T;
    type Args = SelectArgs;

    #[inline(always)]
    unsafe fn run<V: Shuffle<Lane = T>>(args: &SelectArgs) {
        // SAFETY: the conditions of `SelectArgs`.
        unsafe {
            let cells = &*args.cells;
            args.each_row(
                2 * cells.len(),
                #[inline(always)]
                |from, to, planes| {
                    for cell in cells {
                        let planes = planes & cell.planes;
                        let lanes = V::load_some(from.wrapping_offset(cell.from), planes);
                        lanes.store_some(to.wrapping_offset(cell.to), planes);
                    }
                },
            );
        }
    }
}

struct Along<T>(PhantomData<T>);

impl<T: Lane> ShuffleKernel for Along<T> {
    type Lane = T;
    type Args = SelectArgs;

    #[inline(always)]
    unsafe fn run<V: Shuffle<Lane = T>>(args: &SelectArgs) {
        // SAFETY: the conditions of `SelectArgs`. Windows move only forward, so a group loads from its first to its last.
        unsafe {
            let mut cells = &*args.cells;
            while let [first, ..] = cells {
                let index = |cell: &Hop| (cell.from - first.from) as usize / size_of::<T>();
                let (mut indices, mut len) = ([T::ZERO; 64], 0);
                while len < V::LANES.min(cells.len()) && index(&cells[len]) < 2 * V::LANES {
                    indices[len] = T::with_bits(index(&cells[len]) as i64);
                    len += 1;
                }
                let (indices, loaded) = (V::load(indices.as_ptr().cast()), index(&cells[len - 1]) + 1);
                let [low, high, results] =
                    [loaded, loaded.saturating_sub(V::LANES), len].map(|count| first_lanes(count.min(V::LANES)));
                args.each_row(
                    4,
                    #[inline(always)]
                    |from, to, _| {
                        let from = from.wrapping_offset(first.from);
                        let second = V::load_some(from.wrapping_add(V::BYTES), high);
                        let lanes = V::load_some(from, low).permute_two(second, indices);
                        lanes.store_some(to.wrapping_offset(first.to), results);
                    },
                );
                cells = &cells[len..];
            }
        }
    }
}
