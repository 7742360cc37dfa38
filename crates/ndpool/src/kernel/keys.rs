//! What medians and modes are found among: *keys*, which are integers in the order of their cells.

use super::convert::{Cell, Whole};
use super::map::cellwise;
use super::order::{Bits, Ranked};
use super::real::Real;

/// What is asked of each window's keys.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Question {
    /// The most frequent key, and not the median.
    pub mode: bool,
    /// Of two middle keys.
    pub upper: bool,
    /// Whether the lowest key is a *hole*: a cell that is not real.
    pub holes: bool,
    /// Whether the [highest](least_nan) are NaNs. The median of a window that has any is its highest key.
    pub nans: bool,
    /// Whether keys are in the other order than their lane's, signed or unsigned. Only a stencil's mode allows that.
    pub resigned: bool,
}

impl Question {
    /// As a stencil's constant.
    pub fn to_bits(self) -> i64 {
        [self.mode, self.upper, self.holes, self.nans, self.resigned]
            .iter()
            .rev()
            .fold(0, |bits, &flag| 2 * bits + i64::from(flag))
    }

    #[inline(always)]
    pub fn from_bits(bits: i64) -> Self {
        Self {
            mode: bits & 1 != 0,
            upper: bits & 2 != 0,
            holes: bits & 4 != 0,
            nans: bits & 8 != 0,
            resigned: bits & 16 != 0,
        }
    }

    /// How many of `real` keys come before their median.
    #[inline(always)]
    pub fn place(self, real: usize) -> usize {
        (real + usize::from(self.upper)).saturating_sub(1) / 2
    }
}

/// A key that holds a position has its rank in its high half. So does a plain float, as far as NaN goes.
#[inline(always)]
pub(super) fn least_nan<K: Bits>() -> K {
    let (bits, position) = (8 * size_of::<K>(), if size_of::<K>() > 2 { 4 * size_of::<K>() } else { 0 });
    K::truncate(i128::MAX >> (128 - bits) >> position << position)
}

cellwise! {
    /// A float's key is never the lowest. An integer's is not if `K` is wider.
    ToKey<T: Ranked, K: Bits>(cell: T, _: (), _) -> K { K::truncate(cell.rank(0).into()) }
    FromKey<K: Bits, T: Ranked>(key: K, _: (), _) -> T { T::from_rank(key.into() as i64, key < K::ZERO, 0) }

    /// Halves go to even.
    WholeMidpoint<T: Whole>(lower: T, upper: T, _) -> T {
        let sum = lower.to_i128() + upper.to_i128();
        T::saturate((sum >> 1) + (sum & sum >> 1 & 1))
    }
    RealMidpoint<T: Cell, R: Real>(lower: T, upper: T, _) -> T {
        let (lower, upper, half) = (R::of(lower), R::of(upper), R::of(0.5f32));
        let mean = (lower + upper) * half;
        // Halving first would lose the last bit of a subnormal, so it is only for a sum that overflows.
        T::from_real(if mean.magnitude() < R::HIGHEST { mean } else { lower * half + upper * half })
    }
}
