//! The maps of medians and modes: to and from keys, and the mean of two middle cells.

use crate::cpu::kernel::loops::map::cellwise;
use crate::cpu::kernel::numbers::cell::{Cell, Integer};
use crate::cpu::kernel::numbers::order::{Bits, Ranked};
use crate::cpu::kernel::numbers::real::Real;

cellwise! {
    /// A float's key is never the lowest. An integer's is not if `K` is wider.
    ToKey<T: Ranked, K: Bits>(cell: T, _: (), _) -> K { K::truncate(cell.rank(0).into()) }
    FromKey<K: Bits, T: Ranked>(key: K, _: (), _) -> T { T::from_rank(key.into() as i64, key < K::ZERO, 0) }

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
