//! Floats as maps compute with them: without calls or branches, so that the maps are vectorised.

use super::cell::Cell;
use crate::array::Element;
use crate::cpu::floats::HAS_FLAGS;
use crate::cpu::simd::Lane;
use std::f64::consts::LN_2;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// A type in which sums of powers are kept.
pub(crate) trait Accumulator: Lane {
    /// The type of the cells that go in and come out.
    type Real: Real;

    fn lift(real: Self::Real) -> Self;
    fn lower(self) -> Self::Real;
    fn over(self, other: Self) -> Self;
    fn is_zero(self) -> bool;
    fn is_infinite(self) -> bool;
    fn square_root(self) -> Self;
    /// Of a value that is not negative. 0, infinity and NaN give themselves. `residue` is what the exponent lacks.
    fn pow(self, exponent: f64, residue: f64) -> Self;
    /// Of a positive value.
    fn ln(self) -> Self::Real;
    /// Raises what may have underflowed to a value that is still negligible, but is not 0.
    fn kept_positive(self) -> Self;
    /// Whether a sum is so near either end of the range that it, or its gradient, may have lost digits. An infinite
    /// one is not, where the processor's flag tells whether it has overflowed.
    fn is_near_limits(self) -> bool;
}

/// `f32` or `f64`.
pub(crate) trait Real:
    Accumulator<Real = Self>
    + Element
    + Cell
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The terms of the series for a logarithm and an exponential.
    const TERMS: (usize, usize);
    /// The least positive sum and the largest that are not [near the limits](Accumulator::is_near_limits).
    const SAFE_RANGE: (Self, Self);
    /// The bits of the exponent, and the lowest of them.
    const EXPONENT_BITS: (i64, i64);
    /// The largest finite value, and the spacing of values at 1.
    const LIMITS: (Self, Self);

    fn of<T: Cell>(cell: T) -> Self;
    fn bits(self) -> i64;
    fn magnitude(self) -> Self;
    /// The nearest integer, halves to even, of a value well inside the range where this type has every integer.
    fn nearest(self) -> i64;
    /// [`nearest`](Self::nearest), as a float.
    fn rounded(self) -> Self;
    /// A number in `[0, 1)`, from the highest of some random bits.
    fn fraction(bits: u64) -> Self;
    /// `(m, e)` such that a positive, finite `self` is `m * 2^e`, with `m` within a factor of `sqrt(2)` of 1.
    fn split(self) -> (Self, Self);
    /// `self * 2^exponent`, for a whole exponent of any size.
    fn scaled(self, exponent: Self) -> Self;
    /// The first half of the digits, whose product with an exponent is exact.
    fn leading(self) -> Self;
}

macro_rules! reals {
    ($($type:ident $signed:ident $convert:ident, terms $terms:expr, safe $least:literal $most:literal;)*) => {$(
        impl Real for $type {
            const TERMS: (usize, usize) = $terms;
            const SAFE_RANGE: (Self, Self) = ($least, $most);
            const EXPONENT_BITS: (i64, i64) = (Self::INFINITY.to_bits() as i64, Self::MIN_POSITIVE.to_bits() as i64);
            const LIMITS: (Self, Self) = (Self::MAX, Self::EPSILON);

            #[inline(always)]
            fn of<T: Cell>(cell: T) -> Self { cell.$convert() }
            #[inline(always)]
            fn bits(self) -> i64 { (self.to_bits() as $signed).into() }

            #[inline(always)]
            fn magnitude(self) -> Self { self.abs() }

            // Adding 1.5 times the power of two at which floats step by 1 leaves the rounded value in the low bits.
            // Unlike a cast, that is a vector operation on every instruction set.
            #[inline(always)]
            fn nearest(self) -> i64 {
                let shift = 1.5 / Self::EPSILON;
                ((self + shift).to_bits().wrapping_sub(shift.to_bits()) as $signed).into()
            }
            #[inline(always)]
            fn rounded(self) -> Self { self + 1.5 / Self::EPSILON - 1.5 / Self::EPSILON }

            #[inline(always)]
            fn fraction(bits: u64) -> Self {
                (bits >> (64 - Self::MANTISSA_DIGITS)) as $signed as Self * (Self::EPSILON / 2.0)
            }

            #[inline(always)]
            fn split(self) -> (Self, Self) {
                const DIGITS: u32 = $type::MANTISSA_DIGITS - 1;
                let subnormal = self < Self::MIN_POSITIVE;
                let bits = if subnormal { self / Self::EPSILON } else { self }.to_bits() as $signed;
                let exponent = bits.wrapping_sub(std::$type::consts::FRAC_1_SQRT_2.to_bits() as $signed) >> DIGITS;
                let mantissa = Self::from_bits(bits.wrapping_sub(exponent << DIGITS) as _);
                (mantissa, exponent as i32 as Self - if subnormal { DIGITS as Self } else { 0.0 })
            }

            #[inline(always)]
            fn scaled(self, exponent: Self) -> Self {
                const BIAS: $signed = $type::MAX_EXP as $signed - 1;
                // In two halves, each of which is a normal number.
                let most = (2 * BIAS - 2) as Self;
                let whole = if exponent > most { most } else if exponent < -most { -most } else { exponent }.nearest() as $signed;
                let factor = |part: $signed| Self::from_bits((part.wrapping_add(BIAS) << (Self::MANTISSA_DIGITS - 1)) as _);
                self * factor(whole >> 1) * factor(whole - (whole >> 1))
            }

            #[inline(always)]
            fn leading(self) -> Self {
                Self::from_bits(self.to_bits() >> (Self::MANTISSA_DIGITS / 2) << (Self::MANTISSA_DIGITS / 2))
            }
        }

        impl Accumulator for $type {
            type Real = Self;

            #[inline(always)]
            fn lift(real: Self) -> Self { real }
            #[inline(always)]
            fn lower(self) -> Self { self }
            #[inline(always)]
            fn over(self, other: Self) -> Self { self / other }
            #[inline(always)]
            fn is_zero(self) -> bool { self == 0.0 }
            #[inline(always)]
            fn is_infinite(self) -> bool { self == Self::INFINITY }
            #[inline(always)]
            fn square_root(self) -> Self { self.sqrt() }

            #[inline(always)]
            fn pow(self, exponent: f64, residue: f64) -> Self {
                let (mantissa, twos) = power_parts(self.split(), exponent, residue);
                // An infinity must not set the overflow flag.
                let twos = if self < Self::INFINITY { twos } else { 0.0 };
                // Past the range of `rounded` the mantissa is nonsense, and the result 0 or infinite anyway.
                let power = if twos.abs() < 4096.0 { mantissa } else { 1.0 }.scaled(twos);
                if self > 0.0 && self < Self::INFINITY { power } else { self }
            }

            #[inline(always)]
            fn ln(self) -> Self { ln_parts(self.split()) }
            #[inline(always)]
            fn kept_positive(self) -> Self { if self < Self::MIN_POSITIVE { Self::MIN_POSITIVE } else { self } }
            #[inline(always)]
            fn is_near_limits(self) -> bool { (self > 0.0) & (self < $least) | (self > $most) & (!HAS_FLAGS | (self < Self::INFINITY)) }
        }
    )*};
}

reals! {
    f32 i32 to_f32, terms (5, 8), safe 1e-27 1e19;
    f64 i64 to_f64, terms (11, 14), safe 1e-270 1e150;
}

/// The bits of a float of `size` bytes.
#[inline(always)]
pub(crate) fn float_bits(value: f64, size: usize) -> i64 {
    if size == size_of::<f32>() { (value as f32).to_bits().into() } else { value.to_bits() as i64 }
}

/// The base 2 logarithm of a [split](Real::split) mantissa, by the series of `2 * atanh((m - 1) / (m + 1))`.
#[inline(always)]
fn log2<R: Real>(mantissa: R) -> R {
    let ratio = (mantissa - R::of(1u8)) / (mantissa + R::of(1u8));
    let mut sum = R::ZERO;
    for term in (0..R::TERMS.0).rev() {
        sum = sum * (ratio * ratio) + R::of(2.0 / LN_2 / (2 * term + 1) as f64);
    }
    sum * ratio
}

/// `2^x` for `x` within about a half of 0, by Taylor's series.
#[inline(always)]
fn exp2<R: Real>(x: R) -> R {
    const COEFFICIENTS: [f64; 14] = {
        let mut coefficients = [1.0; 14];
        let mut term = 1;
        while term < coefficients.len() {
            coefficients[term] = coefficients[term - 1] * LN_2 / term as f64;
            term += 1;
        }
        coefficients
    };
    let mut sum = R::ZERO;
    for &coefficient in COEFFICIENTS[..R::TERMS.1].iter().rev() {
        sum = sum * x + R::of(coefficient);
    }
    sum
}

#[inline(always)]
pub(crate) fn ln_parts<R: Real>((mantissa, twos): (R, R)) -> R {
    (twos + log2(mantissa)) * R::of(LN_2)
}

/// A split number to a power, as a mantissa and a whole power of two. The large part of the logarithm is multiplied
/// exactly, so that very large and small numbers are no less accurate than others.
#[inline(always)]
pub(crate) fn power_parts<R: Real>((mantissa, twos): (R, R), exponent: f64, residue: f64) -> (R, R) {
    let leading = R::of(exponent).leading();
    let large = twos * leading;
    let small = twos * R::of(exponent - leading.to_f64() + residue) + log2(mantissa) * R::of(exponent);
    let whole = (large + small).rounded();
    (exp2(large - whole + small), whole)
}
