//! A float that neither overflows nor underflows: the last resort of sums of powers. It has no vectors.

use super::real::{Accumulator, Real, ln_parts, power_parts};
use crate::cpu::simd::{Kind, Lane};

/// `mantissa * 2^twos`. The mantissa is near 1 or -1, unless it is 0, infinite or NaN.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Unbounded {
    mantissa: f64,
    twos: f64,
}

impl Unbounded {
    const fn special(mantissa: f64) -> Self {
        Self { mantissa, twos: 0.0 }
    }

    fn new(value: f64, twos: f64) -> Self {
        if value == 0.0 || !value.is_finite() {
            return Self::special(value);
        }
        let (mantissa, more) = value.abs().split();
        Self { mantissa: mantissa.copysign(value), twos: twos + more }
    }
}

impl Lane for Unbounded {
    const KIND: Kind = Kind::Wide;
    const ZERO: Self = Self::special(0.0);
    const LOWEST: Self = Self::special(f64::NEG_INFINITY);
    const HIGHEST: Self = Self::special(f64::INFINITY);

    fn plus(self, other: Self) -> Self {
        let first = other.is_zero() || (!self.is_zero() && self.twos >= other.twos);
        let (large, small) = if first { (self, other) } else { (other, self) };
        Self::new(large.mantissa + small.mantissa.scaled(small.twos - large.twos), large.twos)
    }

    fn minus(self, other: Self) -> Self {
        self.plus(Self { mantissa: -other.mantissa, ..other })
    }

    fn times(self, other: Self) -> Self {
        Self::new(self.mantissa * other.mantissa, self.twos + other.twos)
    }
}

impl Accumulator for Unbounded {
    type Real = f64;

    fn lift(real: f64) -> Self {
        Self::new(real, 0.0)
    }

    fn lower(self) -> f64 {
        self.mantissa.scaled(self.twos)
    }

    fn over(self, other: Self) -> Self {
        Self::new(self.mantissa / other.mantissa, self.twos - other.twos)
    }

    fn is_zero(self) -> bool {
        self.mantissa == 0.0
    }

    fn square_root(self) -> Self {
        let half = (self.twos / 2.0).floor();
        Self::new(self.mantissa.scaled(self.twos - 2.0 * half).sqrt(), half)
    }

    fn pow(self, exponent: f64, residue: f64) -> Self {
        if !self.mantissa.is_normal() {
            return self;
        }
        let (mantissa, twos) = power_parts((self.mantissa, self.twos), exponent, residue);
        Self::new(if twos.abs() < 2e15 { mantissa } else { 1.0 }, twos)
    }

    fn ln(self) -> f64 {
        ln_parts((self.mantissa, self.twos))
    }

    fn kept_positive(self) -> Self {
        self
    }

    fn is_near_limits(self) -> bool {
        false
    }
}
