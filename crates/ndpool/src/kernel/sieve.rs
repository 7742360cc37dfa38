//! The maps that take out cells that are not real, and the results of windows that have too few.

use super::convert::Cell;
use super::map::cellwise;
use super::order::{Bits, Ranked};
use super::real::Real;

cellwise! {
    /// What is not kept gets the bits of the integer constant.
    Keep<T: Bits>(cell: T, kept: u8, constants) -> T { if kept != 0 { cell } else { T::truncate(constants.integer) } }
    /// Like [`Keep`], where a count reaches the real constant.
    KeepEnough<T: Bits, R: Real>(cell: T, count: R, constants) -> T {
        if count >= R::of(constants.real) { cell } else { T::truncate(constants.integer) }
    }
    /// A NaN becomes the real constant.
    SkipNan<T: Float>(cell: T, _: (), constants) -> T { if cell.unordered() { T::from_real(constants.real) } else { cell } }

    IsNumber<T: Float, U: Cell>(cell: T, _: (), _) -> U { U::from_real(if cell.unordered() { 0f32 } else { 1.0 }) }
    Minus<R: Real>(count: R, less: R, _) -> R { count - less }
    /// A count as a divisor. An empty window's result is not used, but must not trap.
    ExactCount(count: f64, _: (), _) -> i128 { (count as i64).max(1).into() }
}

pub(crate) trait Float: Cell + Ranked {}

impl<T: Cell + Ranked> Float for T {}
