//! The maps that replace masked cells, and the results of windows with too few valid ones.

use crate::array::Element;
use crate::cpu::numbers::cell::Cell;
use crate::cpu::numbers::order::{Bits, Ranked};
use crate::cpu::numbers::real::Real;
use crate::cpu::simd::Lane;
use crate::cpu::tile::map::cellwise;

cellwise! {
    /// What is not kept gets the bits of the integer constant.
    Keep<T: Bits>(cell: T, kept: u8, constants) -> T { if kept != 0 { cell } else { T::truncate(constants.integer) } }
    KeepOrZero<T: Lane>(cell: T, kept: u8, _) -> T { if kept != 0 { cell } else { T::ZERO } }
    /// Like [`Keep`], where a count reaches the real constant.
    KeepEnough<T: Bits, C: Count>(cell: T, count: C, constants) -> T {
        if count >= C::from_real(constants.real) { cell } else { T::truncate(constants.integer) }
    }
    /// A division and [`KeepEnough`] in one.
    MeanOfEnough<R: Real, C: Count>(sum: R, count: C, constants) -> R {
        let mean = sum / R::of(count);
        if count >= C::from_real(constants.real) { mean } else { R::with_bits(constants.integer as i64) }
    }
    /// A NaN becomes the real constant.
    SkipNan<T: Float>(cell: T, _: (), constants) -> T { if cell.unordered() { T::from_real(constants.real) } else { cell } }

    IsNumber<T: Float, C: Count>(cell: T, _: (), _) -> C { if cell.unordered() { C::ZERO } else { C::from_real(1f32) } }
    IsKept<K: Count, C: Count>(kept: K, _: (), _) -> C { if kept == K::ZERO { C::ZERO } else { C::from_real(1f32) } }
}

pub(crate) trait Float: Cell + Ranked {}

impl<T: Cell + Ranked> Float for T {}

/// What valid cells are counted in: `u8`, `f32` or `f64`.
pub(crate) trait Count: Cell + Lane + Element {}

impl<T: Cell + Lane + Element> Count for T {}
