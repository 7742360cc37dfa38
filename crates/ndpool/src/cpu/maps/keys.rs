//! The maps of quantiles and modes: to and from keys, and what is made of two cells.

use crate::cpu::numbers::cell::{Cell, Integer};
use crate::cpu::numbers::order::{Bits, Ranked};
use crate::cpu::numbers::real::Real;
use crate::cpu::tile::map::cellwise;
use crate::op::{Quantile, Rounding};

cellwise! {
    /// For a float, whose key is never the lowest. If the integer constant is -1, that of a NaN is.
    ToKey<T: Ranked, K: Bits>(cell: T, _: (), constants) -> K {
        K::truncate(cell.rank(0).into()) ^ if cell.unordered() { K::truncate(constants.integer) } else { K::ZERO }
    }
    /// For an integer, which has a wider key so that the lowest can stand for a cell that is not kept.
    KeptKey<T: Ranked, K: Bits>(cell: T, kept: u8, _) -> K {
        if kept != 0 { K::truncate(cell.rank(0).into()) } else { K::LOWEST }
    }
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
        let lower = R::of(lower);
        let upper = R::of(upper);
        let half = R::of(0.5f32);
        let mean = (lower + upper) * half;
        // Halving first would lose the last bit of a subnormal, so it is only for a sum that overflows.
        T::from_real(if mean.magnitude() < R::HIGHEST { mean } else { lower * half + upper * half })
    }
}
