//! A float that neither overflows nor underflows: the last resort of sums of powers. It has no vectors, but no branches
//! either, so that the compiler vectorises its maps.

use super::real::{Accumulator, Real, ln_parts, power_parts};
use crate::cpu::simd::{Kind, Lane};

/// `mantissa * 2^twos`. The mantissa starts near 1, and the few operations of a reduction keep it far from its limits.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Unbounded {
    mantissa: f64,
    twos: f64,
}

/// The exponent of 0, which is below any other.
const NO_TWOS: f64 = -1e30;
/// A term this many powers of two below another changes nothing.
const NEGLIGIBLE: f64 = -400.0;

impl Unbounded {
    /// The same number, with a mantissa near 1 or -1 unless it is 0, infinite or NaN.
    #[inline(always)]
    fn normalized(self) -> Self {
        let (mantissa, more) = self.mantissa.abs().split();
        let is_special = (self.mantissa == 0.0) | !self.mantissa.is_finite();
        Self {
            mantissa: if is_special { self.mantissa } else { mantissa.copysign(self.mantissa) },
            twos: if self.mantissa == 0.0 { NO_TWOS } else { self.twos + more },
        }
    }

    /// The mantissa that it has beside an exponent which is at least its own.
    #[inline(always)]
    fn aligned(self, twos: f64) -> f64 {
        let distance = if self.twos - twos > NEGLIGIBLE { self.twos - twos } else { NEGLIGIBLE };
        self.mantissa * f64::from_bits(((distance.nearest() + 1023) << 52) as u64)
    }
}

impl Lane for Unbounded {
    const KIND: Kind = Kind::Wide;
    const ZERO: Self = Self { mantissa: 0.0, twos: NO_TWOS };
    const LOWEST: Self = Self { mantissa: f64::NEG_INFINITY, twos: 0.0 };
    const HIGHEST: Self = Self { mantissa: f64::INFINITY, twos: 0.0 };

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let twos = if self.twos > other.twos { self.twos } else { other.twos };
        Self { mantissa: self.aligned(twos) + other.aligned(twos), twos }
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        self.plus(Self { mantissa: -other.mantissa, ..other })
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self { mantissa: self.mantissa * other.mantissa, twos: self.twos + other.twos }
    }
}

impl Accumulator for Unbounded {
    type Real = f64;

    #[inline(always)]
    fn lift(real: f64) -> Self {
        Self { mantissa: real, twos: 0.0 }.normalized()
    }

    #[inline(always)]
    fn lower(self) -> f64 {
        self.mantissa.scaled(self.twos)
    }

    #[inline(always)]
    fn over(self, other: Self) -> Self {
        Self { mantissa: self.mantissa / other.mantissa, twos: self.twos - other.twos }
    }

    #[inline(always)]
    fn is_zero(self) -> bool {
        self.mantissa == 0.0
    }

    #[inline(always)]
    fn is_infinite(self) -> bool {
        self.mantissa == f64::INFINITY
    }

    #[inline(always)]
    fn square_root(self) -> Self {
        let half = (self.twos / 2.0).floor();
        Self { mantissa: if self.twos > 2.0 * half { 2.0 * self.mantissa } else { self.mantissa }.sqrt(), twos: half }
    }

    #[inline(always)]
    fn pow(self, exponent: f64, residue: f64) -> Self {
        let base = self.normalized();
        let (mantissa, twos) = power_parts((base.mantissa, base.twos), exponent, residue);
        let mantissa = if twos.abs() < 2e15 { mantissa } else { 1.0 };
        let is_normal = base.mantissa.is_normal();
        Self {
            mantissa: if is_normal { mantissa } else { base.mantissa },
            twos: if is_normal { twos } else { base.twos },
        }
    }

    #[inline(always)]
    fn ln(self) -> f64 {
        let Self { mantissa, twos } = self.normalized();
        ln_parts((mantissa, twos))
    }

    #[inline(always)]
    fn kept_positive(self) -> Self {
        self
    }

    #[inline(always)]
    fn is_near_limits(self) -> bool {
        false
    }
}
