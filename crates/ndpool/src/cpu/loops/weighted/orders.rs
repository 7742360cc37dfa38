//! The orders in which the taps of a window are summed, for some vectors of results at a time.

use crate::cpu::reducers::total::settled_sum;
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::simd::{Lane, Vector};
use crate::geometry::WeightedCell;
use std::marker::PhantomData;

/// The products that are summed in one chain. The sum of the chains carries its rounding error forward.
const CHAIN: usize = 32;
/// The windows that [`mirrored`] takes at a time. Each holds three registers.
pub(super) const NEIGHBOURS: usize = 4;

/// Where the cells of a window's taps are.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    /// The row of cell 0, and the bytes from each to the next.
    pub first: *const u8,
    pub stride: isize,
}

impl Rows {
    #[inline(always)]
    pub fn of(self, cell: usize) -> *const u8 {
        self.first.wrapping_offset(cell as isize * self.stride)
    }
}

/// What is known of a list of taps.
#[derive(Clone, Copy, Default)]
pub(super) struct Listing {
    /// What a [`Listed`] sum starts from.
    pub zero: f64,
    /// Unless this is 0, the middle tap comes first, and then the pairs that mirror each other, from the outermost in. The
    /// second weight of a pair is the first times this, which is 1 or -1.
    pub mirror: f64,
}

/// Puts taps whose cells rise evenly in pairs, if their weights mirror each other within a tolerance. Returns the
/// [sign](Listing::mirror) of that, or 0.
pub(super) fn pair_up(taps: &mut [WeightedCell], tolerance: f64) -> f64 {
    let mirrors = |sign: &f64| {
        let mut pairs = taps[..taps.len() / 2].iter().zip(taps.iter().rev());
        taps.len() % 2 == 1 && pairs.all(|(first, last)| (last.weight - sign * first.weight).abs() <= tolerance)
    };
    let Some(sign) = [1.0, -1.0].into_iter().find(mirrors) else { return 0.0 };
    let (first, last) = (taps[0].cell, taps[taps.len() - 1].cell);
    taps.sort_unstable_by_key(|tap| match (tap.cell - first, last - tap.cell) {
        (before, after) if before == after => None,
        (before, after) => Some((before.min(after), before)),
    });
    sign
}

/// A way to sum a window.
pub(super) trait Order {
    type Lane: Weighable;
    /// The bytes of a cell.
    const CELL: usize = size_of::<Self::Lane>();
    /// Whether any other order would do as well, and a product may be fused with its sum.
    const IS_FREE: bool;

    /// Vector `index` of a row.
    ///
    /// # Safety
    /// The processor has `V`, and the row has a cell for each of that vector's lanes.
    #[inline(always)]
    unsafe fn load<V: Vector<Lane = Self::Lane>>(row: *const u8, index: usize) -> V {
        // SAFETY: the caller vouches for the vector.
        unsafe { V::load(row.add(index * V::BYTES)) }
    }

    /// The sums of `U` vectors that lie side by side.
    ///
    /// # Safety
    /// The processor has `V`, and the row of each tap has `U` vectors of cells.
    unsafe fn sum<V: Vector<Lane = Self::Lane>, const U: usize>(
        rows: Rows,
        taps: &[WeightedCell],
        listing: Listing,
    ) -> [V; U];
}

/// A lane that can hold a weight. Those of integers are whole numbers.
pub(super) trait Weighable: Lane {
    fn weight(weight: f64) -> Self;
}

macro_rules! weighable {
    ($($type:ty $(as $through:ty)?),*) => {$(
        impl Weighable for $type {
            #[inline(always)]
            fn weight(weight: f64) -> Self { weight $(as $through)? as Self }
        }
    )*};
}

weighable!(f32, f64, i64, i128 as i64);

/// Integers must have one lane, since vectors cannot multiply them. With `BYTES`, cells are `u8`s and lanes `f32`s.
pub(super) struct Fastest<L, const BYTES: bool = false>(PhantomData<L>);

impl<L: Weighable, const BYTES: bool> Order for Fastest<L, BYTES> {
    type Lane = L;
    const CELL: usize = if BYTES { 1 } else { size_of::<L>() };
    const IS_FREE: bool = true;

    #[inline(always)]
    unsafe fn load<V: Vector<Lane = L>>(row: *const u8, index: usize) -> V {
        // SAFETY: the caller vouches for `V`, and for one cell for each lane.
        unsafe {
            let cells = row.add(index * V::LANES * Self::CELL);
            if BYTES { V::load_bytes(cells).bytes_to_floats() } else { V::load(cells) }
        }
    }

    #[inline(always)]
    unsafe fn sum<V: Vector<Lane = L>, const U: usize>(rows: Rows, taps: &[WeightedCell], _: Listing) -> [V; U] {
        // SAFETY: the caller vouches for `U` vectors at each tap.
        unsafe {
            let mut sums = [V::splat(L::ZERO); U];
            let mut settled = sums;
            let mut done = 0;
            loop {
                let end = taps.len().min(done + CHAIN);
                while done < end {
                    let (row, weight) = (rows.of(taps[done].cell), V::splat(L::weight(taps[done].weight)));
                    each_vector!(index < U, { sums[index] = sums[index].add_product(Self::load(row, index), weight) });
                    done += 1;
                }
                if done == taps.len() {
                    break;
                }
                if L::IS_FLOAT {
                    each_vector!(index < U, {
                        [settled[index], sums[index]] = settled_sum(settled[index], sums[index])
                    });
                }
            }
            if taps.len() > CHAIN {
                each_vector!(index < U, { sums[index] = sums[index].add(settled[index]) });
            }
            sums
        }
    }
}

/// The order of the list, with each product rounded before it is added. The cells of a pair are added first.
pub(super) struct Listed;

impl Order for Listed {
    type Lane = f64;
    const IS_FREE: bool = false;

    #[inline(always)]
    unsafe fn sum<V: Vector<Lane = f64>, const U: usize>(
        rows: Rows,
        taps: &[WeightedCell],
        listing: Listing,
    ) -> [V; U] {
        let singles = if listing.mirror == 0.0 { taps.len() } else { taps.len().min(1) };
        // SAFETY: the caller vouches for `U` vectors at each tap.
        unsafe {
            let mut sums = [V::splat(listing.zero); U];
            let mut done = 0;
            while done < singles {
                let (row, weight) = (rows.of(taps[done].cell), V::splat(taps[done].weight));
                each_vector!(index < U, { sums[index] = sums[index].add(Self::load::<V>(row, index).mul(weight)) });
                done += 1;
            }
            let sign = V::splat(listing.mirror);
            while done + 1 < taps.len() {
                let (first, second) = (rows.of(taps[done].cell), rows.of(taps[done + 1].cell));
                let weight = V::splat(taps[done].weight);
                each_vector!(index < U, {
                    // A product with a sign is exact, so it does not matter whether this one is fused.
                    let both = Self::load::<V>(first, index).add_product(Self::load(second, index), sign);
                    sums[index] = sums[index].add(both.mul(weight));
                });
                done += 2;
            }
            sums
        }
    }
}

/// A vector of each of some neighbouring windows, whose taps are [paired up](pair_up) and have the cells from 0 on.
///
/// From one pair to the next, each window takes over a cell from either neighbour. So a step loads only two vectors, where
/// loads would otherwise be what takes the time. The cells stay in their registers, and the windows take turns with those.
///
/// # Safety
/// The processor has `V`, and all the cells of those windows have a vector in their rows.
#[inline(always)]
pub(super) unsafe fn mirrored<O: Order, V: Vector<Lane = O::Lane>, const SUBTRACTS: bool>(
    rows: Rows,
    taps: &[WeightedCell],
) -> [V; NEIGHBOURS] {
    const N: usize = NEIGHBOURS;
    let last = taps.len() - 1;
    // SAFETY: the last window has the cells from `N - 1` to `last + N - 1`, and no other cell lies beyond those.
    unsafe {
        let middle = V::splat(Weighable::weight(taps[0].weight));
        let (mut sums, mut before, mut after) = ([middle; N], [middle; N], [middle; N]);
        each_vector!(window < N, {
            sums[window] = O::load::<V>(rows.of(last / 2 + window), 0).mul(middle);
            (before[window], after[window]) = (O::load(rows.of(window), 0), O::load(rows.of(last + window), 0));
        });
        let (mut next_before, mut next_after) = (rows.of(N), rows.of(last).wrapping_offset(-rows.stride));
        let mut pair = 1;
        loop {
            each_vector!(turn < N, {
                if pair >= taps.len() {
                    return sums;
                }
                let weight = V::splat(Weighable::weight(taps[pair].weight));
                each_vector!(window < N, {
                    let (first, second) = (before[(window + turn) % N], after[(window + N - turn) % N]);
                    let both = if SUBTRACTS { first.sub(second) } else { first.add(second) };
                    sums[window] = if O::IS_FREE {
                        sums[window].add_product(both, weight)
                    } else {
                        sums[window].add(both.mul(weight))
                    };
                });
                (before[turn], after[N - 1 - turn]) = (O::load(next_before, 0), O::load(next_after, 0));
                (next_before, next_after) =
                    (next_before.wrapping_offset(rows.stride), next_after.wrapping_offset(-rows.stride));
                pair += 2;
            });
        }
    }
}
