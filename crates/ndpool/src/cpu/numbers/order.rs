//! Cells as integers in the same order, and keys that also hold an index.

use super::cell::Boolean;
use crate::cpu::simd::Lane;
use half::{bf16, f16};
use std::ops::BitXor;

/// An element with a place in the order of a signed integer of its own size.
pub(crate) trait Ranked: Copy + 'static {
    const IS_FLOAT: bool = false;

    /// Equal for equal cells, -0 and +0 included, and highest for NaN. `reverse` is 0 or -1.
    fn rank(self, reverse: i64) -> i64;
    fn from_rank(rank: i64, negative: bool, reverse: i64) -> Self;
    /// A float's sign bit.
    #[inline(always)]
    fn negative(self) -> bool {
        false
    }
    #[inline(always)]
    fn unordered(self) -> bool {
        false
    }
}

macro_rules! integers {
    ($($type:ident $signed:ident),*) => {$(
        impl Ranked for $type {
            #[inline(always)]
            fn rank(self, reverse: i64) -> i64 {
                ((self ^ Self::MIN) as $signed ^ $signed::MIN ^ reverse as $signed).into()
            }
            #[inline(always)]
            fn from_rank(rank: i64, _: bool, reverse: i64) -> Self {
                (rank as $signed ^ reverse as $signed ^ $signed::MIN) as Self ^ Self::MIN
            }
        }
    )*};
}

integers!(u8 i8, u16 i16, u32 i32, u64 i64, i8 i8, i16 i16, i32 i32, i64 i64);

impl Ranked for Boolean {
    #[inline(always)]
    fn rank(self, reverse: i64) -> i64 {
        (self.0.min(1) as i8).rank(reverse)
    }

    #[inline(always)]
    fn from_rank(rank: i64, _: bool, reverse: i64) -> Self {
        Self(i8::from_rank(rank, false, reverse) as u8)
    }
}

macro_rules! floats {
    ($($type:ident $signed:ident),*) => {$(
        impl Ranked for $type {
            const IS_FLOAT: bool = true;

            #[inline(always)]
            fn rank(self, reverse: i64) -> i64 {
                let bits = self.to_bits() as $signed;
                let minus = (bits >> ($signed::BITS - 1)) ^ reverse as $signed;
                // A choice here would keep the compiler from vectorising a maximum of ranks.
                let nan = (Self::INFINITY.to_bits() as $signed - (bits & $signed::MAX)) >> ($signed::BITS - 1);
                ((bits & $signed::MAX) ^ minus).wrapping_sub(minus).max(nan ^ $signed::MIN).into()
            }
            #[inline(always)]
            fn from_rank(rank: i64, negative: bool, _: i64) -> Self {
                Self::from_bits(((rank as $signed).wrapping_abs() | if negative { $signed::MIN } else { 0 }) as _)
            }
            #[inline(always)]
            fn negative(self) -> bool { (self.to_bits() as $signed) < 0 }
            #[inline(always)]
            fn unordered(self) -> bool { self.to_bits() as $signed & $signed::MAX > Self::INFINITY.to_bits() as $signed }
        }
    )*};
}

floats!(f16 i16, bf16 i16, f32 i32, f64 i64);

/// A rank in the high half. In the low half, from the top: whether the cell is NaN; its position, reversed unless it
/// is NaN, so that the first of equals and the last of NaNs wins; and the sign that the rank of -0 has lost.
pub(crate) trait Key: Bits {
    type Position: Copy + Into<i64>;
    /// The highest position that fits.
    const LAST: i64;

    fn pack<T: Ranked>(cell: T, position: i64, reverse: i64) -> Self;
    fn cell<T: Ranked>(self, reverse: i64) -> T;
    fn position(self) -> i64;
}

macro_rules! keys {
    ($($key:ident $half:ident $unsigned:ident),*) => {$(
        impl Key for $key {
            type Position = $half;
            const LAST: i64 = $half::MAX as i64 / 2;

            #[inline(always)]
            fn pack<T: Ranked>(cell: T, position: i64, reverse: i64) -> Self {
                let flip = if cell.unordered() { Self::LAST + 1 } else { Self::LAST } as $unsigned;
                let low = (position as $unsigned ^ flip) << 1 | $unsigned::from(cell.negative());
                Self::from(cell.rank(reverse) as $half) << $half::BITS | Self::from(low)
            }
            #[inline(always)]
            fn cell<T: Ranked>(self, reverse: i64) -> T {
                T::from_rank((self >> $half::BITS) as i64, self & 1 == 1, reverse)
            }
            #[inline(always)]
            fn position(self) -> i64 {
                let low = self as $half;
                i64::from(if low < 0 { low } else { !low } >> 1) & Self::LAST
            }
        }
    )*};
}

keys!(i64 i32 u32, i128 i64 u64);

/// An integer lane.
pub(crate) trait Bits: Lane + Ord + Into<i128> + BitXor<Output = Self> {
    fn truncate(bits: i128) -> Self;
}

macro_rules! bits {
    ($($type:ident),*) => {$(
        impl Bits for $type {
            #[inline(always)]
            fn truncate(bits: i128) -> Self { bits as Self }
        }
    )*};
}

bits!(u8, i16, i32, i64, i128);

pub(crate) trait HalfFloat {
    const INFINITY: i16;
}

impl HalfFloat for f16 {
    const INFINITY: i16 = f16::INFINITY.to_bits() as i16;
}

impl HalfFloat for bf16 {
    const INFINITY: i16 = bf16::INFINITY.to_bits() as i16;
}
