//! The orders in which the taps of a window are summed, for some vectors of results that lie side by side.

use crate::cpu::reducers::total::settled_sum;
use crate::cpu::simd::{Lane, Vector};
use crate::geometry::WeightedCell;
use std::marker::PhantomData;

/// The products that are summed in one chain. The sum of the chains carries its rounding error forward.
const CHAIN: usize = 32;

/// Where the cells of a window's taps are.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    /// The row of cell 0, and the bytes from each to the next.
    pub first: *const u8,
    pub stride: isize,
}

impl Rows {
    #[inline(always)]
    pub fn of(self, tap: &WeightedCell) -> *const u8 {
        self.first.wrapping_offset(tap.cell as isize * self.stride)
    }
}

/// A way to sum a window.
pub(super) trait Order {
    type Lane: Weighable;
    /// The bytes of a cell.
    const CELL: usize = size_of::<Self::Lane>();
    /// Whether any other order would do as well.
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
            if !BYTES {
                return V::load(cells);
            }
            // The lowest bit of this float is worth 1, so adding a byte to its bits adds it to its value.
            let base = V::splat(Lane::with_bits(8_388_608f32.to_bits().into()));
            V::load_bytes(cells).add_bits(base).sub(base)
        }
    }

    #[inline(always)]
    unsafe fn sum<V: Vector<Lane = L>, const U: usize>(rows: Rows, taps: &[WeightedCell], _: Listing) -> [V; U] {
        // SAFETY: the caller vouches for `U` vectors at each tap.
        unsafe {
            let mut sums = [V::splat(L::ZERO); U];
            let mut settled = sums;
            for (number, chain) in taps.chunks(CHAIN).enumerate() {
                if number > 0 && L::IS_FLOAT {
                    for index in 0..U {
                        [settled[index], sums[index]] = settled_sum(settled[index], sums[index]);
                    }
                }
                for tap in chain {
                    let weight = V::splat(L::weight(tap.weight));
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.add_product(Self::load(rows.of(tap), index), weight);
                    }
                }
            }
            for index in 0..if taps.len() > CHAIN { U } else { 0 } {
                sums[index] = sums[index].add(settled[index]);
            }
            sums
        }
    }
}

/// How [`Listed`] reads a list of taps.
#[derive(Clone, Copy, Default)]
pub(super) struct Listing {
    /// What the sum starts from.
    pub zero: f64,
    /// Unless this is 0, the taps after the first come in pairs. Each adds its first cell and this times its second,
    /// which is 1 or -1, and only then multiplies by its first weight.
    pub pairs: f64,
}

/// The order of the list, with each product rounded before it is added.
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
        let (singles, pairs) = taps.split_at(if listing.pairs == 0.0 { taps.len() } else { 1 });
        // SAFETY: the caller vouches for `U` vectors at each tap.
        unsafe {
            let mut sums = [V::splat(listing.zero); U];
            for tap in singles {
                let weight = V::splat(tap.weight);
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = sum.add(Self::load::<V>(rows.of(tap), index).mul(weight));
                }
            }
            let sign = V::splat(listing.pairs);
            for [first, second] in pairs.as_chunks().0 {
                let weight = V::splat(first.weight);
                for (index, sum) in sums.iter_mut().enumerate() {
                    // A product with a sign is exact, so it does not matter whether this one is fused.
                    let both =
                        Self::load::<V>(rows.of(first), index).add_product(Self::load(rows.of(second), index), sign);
                    *sum = sum.add(both.mul(weight));
                }
            }
            sums
        }
    }
}
