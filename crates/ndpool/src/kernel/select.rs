//! Finds the extremes of fractional windows, from their cells or from the results of all the windows of stride 1.
//!
//! ```text
//! for each window of rows, for each window of cells:
//!     to[row.to + cell.to] = reduce(from[row.from + cell.from] for its rows and cells)    in the planes that both name
//! ```
//!
//! Each plane has windows of its own, but the same window of any two starts within a cell or so. Where planes lie side
//! by side, a few masked loads therefore serve a vector of them.

use super::Cursor;
use super::ahead::Ahead;
use super::monoid::Monoid;
use super::shuffled::first_lanes;
use crate::simd::{Compiled, Isa, Kernel, Lane, Shuffle, ShuffleKernel, Vector, prefetch};
use arrayvec::ArrayVec;
use std::marker::PhantomData;

/// A cell of a window along one axis: where it is and where the result goes, in bytes, and a bit for each plane in
/// which the window has it.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub from: isize,
    pub to: isize,
    pub planes: u64,
    /// Whether it is the window's last.
    pub closes: bool,
}

impl Hop {
    pub const NONE: Self = Self { from: 0, to: 0, planes: 0, closes: true };

    pub fn then(&self, other: &Self) -> Self {
        let (planes, closes) = (self.planes & other.planes, self.closes && other.closes);
        Self { from: self.from + other.from, to: self.to + other.to, planes, closes }
    }
}

#[inline(always)]
pub(crate) fn windows(hops: &[Hop]) -> impl Iterator<Item = &[Hop]> {
    hops.split_inclusive(|hop| hop.closes)
}

/// Valid if every cell that the loop above names is, in the planes of its row.
pub(crate) struct SelectArgs {
    pub at: Cursor,
    pub rows: *const [Hop],
    pub cells: *const [Hop],
    pub ahead: *mut Ahead,
}

/// The loops of an idempotent monoid.
#[derive(Clone)]
pub(crate) struct Selector {
    /// For one plane.
    pub scalar: Compiled<SelectArgs>,
    /// For one plane whose last pooled axis is contiguous on both sides, with windows that fit in two vectors.
    pub along: Option<Compiled<SelectArgs>>,
    /// For as many contiguous planes as it has lanes.
    pub across: Option<Compiled<SelectArgs>>,
}

impl Selector {
    pub fn new<M: Monoid>(isa: Isa) -> Self {
        Self {
            scalar: Compiled::one_lane::<Scalar<M>>(),
            along: Compiled::shuffling::<Along<M>>(isa),
            across: Compiled::shuffling::<Across<M>>(isa),
        }
    }
}

struct Scalar<M>(PhantomData<M>);

impl<M: Monoid> Kernel for Scalar<M> {
    type Lane = M::Lane;
    type Args = SelectArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = M::Lane>>(args: &SelectArgs) {
        // SAFETY: the conditions of `SelectArgs`.
        unsafe {
            let cells = &*args.cells;
            let single = cells.first().is_some_and(|cell| cell.closes);
            for row in windows(&*args.rows) {
                let (from, to) = (args.at.from.wrapping_offset(row[0].from), args.at.to.wrapping_offset(row[0].to));
                if single && row.len() == 1 {
                    for cell in cells {
                        V::load(from.wrapping_offset(cell.from)).store(to.wrapping_offset(cell.to));
                    }
                } else {
                    for window in windows(cells) {
                        let taps = row.iter().flat_map(|tap| window.iter().map(|cell| tap.from + cell.from));
                        let total =
                            taps.map(|tap| V::load(args.at.from.offset(tap))).fold(V::splat(M::IDENTITY), M::combine);
                        total.store(to.wrapping_offset(window[0].to));
                    }
                }
                (*args.ahead).tick(cells.len());
            }
        }
    }
}

struct Across<M>(PhantomData<M>);

impl<M: Monoid> ShuffleKernel for Across<M> {
    type Lane = M::Lane;
    type Args = SelectArgs;

    #[inline(always)]
    unsafe fn run<V: Shuffle<Lane = M::Lane>>(args: &SelectArgs) {
        // SAFETY: passed on.
        unsafe {
            for row in windows(&*args.rows) {
                match *row {
                    [a, b] => across::<M, V>(args, &[a, b]),
                    [a, b, c] => across::<M, V>(args, &[a, b, c]),
                    _ => across::<M, V>(args, row),
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn across<M: Monoid, V: Shuffle<Lane = M::Lane>>(args: &SelectArgs, row: &[Hop]) {
    let (to, planes) = (args.at.to.wrapping_offset(row[0].to), row.iter().fold(0, |all, tap| all | tap.planes));
    // SAFETY: the conditions of `SelectArgs`.
    unsafe {
        let (identity, ahead) = (V::splat(M::IDENTITY), &mut *args.ahead);
        let (mut total, mut real) = (identity, 0);
        for cell in &*args.cells {
            let (from, mut column) = (args.at.from.wrapping_offset(cell.from), identity);
            for (index, tap) in row.iter().enumerate() {
                let lanes = V::load_some(from.wrapping_offset(tap.from), tap.planes).only(tap.planes, identity);
                column = if index == 0 { lanes } else { M::combine(column, lanes) };
            }
            (total, real) = (M::combine(total, column.only(cell.planes, identity)), real | cell.planes);
            if cell.closes {
                total.store_some(to.wrapping_offset(cell.to), planes & real);
                // The next planes' results, which hardware does not see coming.
                prefetch::<true>(to.wrapping_offset(cell.to).wrapping_add(V::BYTES));
                (total, real) = (identity, 0);
                ahead.tick(8);
            }
        }
    }
}

struct Along<M>(PhantomData<M>);

/// Windows whose results fit in a vector, and whose cells fit in two.
struct Group<V> {
    first: Hop,
    /// Where each window starts among those cells.
    starts: V,
    loads: [u64; 2],
    results: u64,
}

impl<M: Monoid> ShuffleKernel for Along<M> {
    type Lane = M::Lane;
    type Args = SelectArgs;

    #[inline(always)]
    unsafe fn run<V: Shuffle<Lane = M::Lane>>(args: &SelectArgs) {
        // SAFETY: the conditions of `SelectArgs`. Windows move only forward, so a group loads from its first to its last.
        unsafe {
            let mut cells = &*args.cells;
            let kernel = windows(cells).next().map_or(0, <[Hop]>::len);
            while !cells.is_empty() {
                let mut groups = ArrayVec::<Group<V>, 8>::new();
                while let (&[first, ..], false) = (cells, groups.is_full()) {
                    let (mut starts, mut len, mut loaded) = ([M::Lane::ZERO; 64], 0, 0);
                    while let Some(cell) = cells.first().filter(|_| len < V::LANES) {
                        let start = (cell.from - first.from) as usize / size_of::<M::Lane>();
                        if start + kernel > 2 * V::LANES {
                            break;
                        }
                        starts[len] = Lane::with_bits(start as i64);
                        (len, loaded, cells) = (len + 1, start + kernel, &cells[kernel..]);
                    }
                    let [low, high, results] =
                        [loaded, loaded.saturating_sub(V::LANES), len].map(|count| first_lanes(count.min(V::LANES)));
                    groups.push(Group { first, starts: V::load(starts.as_ptr().cast()), loads: [low, high], results });
                }
                for row in windows(&*args.rows) {
                    match (row, kernel) {
                        (&[a], 1) => along::<M, V>(args.at, &groups, &[a], 1),
                        (&[a, b], 2) => along::<M, V>(args.at, &groups, &[a, b], 2),
                        _ => along::<M, V>(args.at, &groups, row, kernel),
                    }
                    (*args.ahead).tick(8 * groups.len());
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn along<M: Monoid, V: Shuffle<Lane = M::Lane>>(at: Cursor, groups: &[Group<V>], row: &[Hop], kernel: usize) {
    for &Group { first, mut starts, loads, results } in groups {
        // SAFETY: the conditions of `SelectArgs`.
        unsafe {
            let mut line = [V::splat(M::IDENTITY); 2];
            for (index, tap) in row.iter().enumerate() {
                for half in 0..2 {
                    let from = at.from.wrapping_offset(tap.from + first.from).wrapping_add(half * V::BYTES);
                    let cells = V::load_some(from, loads[half]);
                    line[half] = if index == 0 { cells } else { M::combine(line[half], cells) };
                }
            }
            let mut total = line[0].permute_two(line[1], starts);
            for _ in 1..kernel {
                starts = starts.add_bits(V::splat(Lane::with_bits(1)));
                total = M::combine(total, line[0].permute_two(line[1], starts));
            }
            let to = at.to.wrapping_offset(row[0].to + first.to);
            total.store_some(to, results);
            // No tile names these results, so nothing else fetches them.
            prefetch::<true>(to.wrapping_add(4096));
        }
    }
}
