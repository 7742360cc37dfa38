//! The maps that turn minima, argmaxes and maxima of other types into a plain maximum of integers.
//!
//! Types without a kernel of their own, and minima, are mapped to integers in the same order or the reverse. To find
//! *where* the maximum is, a cell's position is packed below its rank, so the rules for ties and NaNs hold whatever
//! the order in which axes are pooled.
//!
//! The integer constant of these maps is 0 to keep the order, or -1 to reverse it.

use crate::cpu::numbers::order::{Bits, HalfFloat, Key, Ranked};
use crate::cpu::tile::map::cellwise;

/// Turns the bits of a half float into those of an integer in the same order, and back.
#[inline(always)]
fn flip_negative(bits: i16) -> i16 {
    bits ^ (bits >> 15 & i16::MAX)
}

cellwise! {
    /// Flips the bits that are set in the integer constant. It is its own inverse.
    Flip<T: Bits>(cell: T, _: (), constants) -> T { cell ^ T::truncate(constants.integer) }
    /// Like [`Flip`], and then turns any byte but 0 into 1.
    FlipToBoolean(cell: u8, _: (), constants) -> u8 { (cell ^ constants.integer as u8).min(1) }

    /// `T` is a half float.
    RankHalf<T: HalfFloat>(cell: i16, _: (), constants) -> i16 {
        if cell & i16::MAX > T::INFINITY { i16::MAX } else { flip_negative(cell) ^ constants.integer as i16 }
    }
    UnrankHalf(cell: i16, _: (), constants) -> i16 { flip_negative(cell ^ constants.integer as i16) }

    Pack<T: Ranked, K: Key>(cell: T, position: K::Position, constants) -> K {
        K::pack(cell, position.into() + constants.offset, constants.integer as i64)
    }
    /// For the index of a short key.
    ShortIndex(index: i64, _: (), _) -> i32 { index as i32 }
    UnpackCell<K: Key, T: Ranked>(key: K, _: (), constants) -> T { key.cell(constants.integer as i64) }
    UnpackPosition<K: Key>(key: K, _: (), _) -> i64 { key.position() }
    /// The position, less that at which the window starts.
    UnpackByte<K: Key>(key: K, origin: i32, constants) -> u8 {
        (key.position() as i32).wrapping_sub(origin).wrapping_sub(constants.offset as i32) as u8
    }
}
