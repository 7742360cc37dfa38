//! The maps of quantiles and modes: to and from keys, and what is made of two cells.

use crate::cpu::kernel::loops::map::cellwise;
use crate::cpu::kernel::numbers::cell::{Cell, Integer};
use crate::cpu::kernel::numbers::order::{Bits, Ranked};
use crate::cpu::kernel::numbers::real::Real;
use crate::op::{Quantile, Rounding};

cellwise! {
    /// A float's key is never the lowest. An integer's is not if `K` is wider.
    ToKey<T: Ranked, K: Bits>(cell: T, _: (), _) -> K { K::truncate(cell.rank(0).into()) }
    FromKey<K: Bits, T: Ranked>(key: K, _: (), _) -> T { T::from_rank(key.into() as i64, key < K::ZERO, 0) }

    /// The real constant is `q`, and the integer one is 1 for the cell above it.
    QuantileWeight(cells: f64, _: (), constants) -> f64 {
        Quantile { q: constants.real, rounding: if constants.integer as i64 == 1 { Rounding::Up } else { Rounding::Down } }.weight(cells)
    }
    /// Halves go to even.
    IntegerMidpoint<T: Integer>(lower: T, upper: T, _) -> T {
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
