//! The maps of sums and means: into an accumulator, division, and back out with one rounding.

use super::map::{Cellwise, Constants, cellwise};
use super::real::{Accumulator, Real};
use crate::simd::Vector;
use half::{bf16, f16};

/// A bool as foreign arrays store it: any byte but 0 is true.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Truth(pub u8);

/// An element as it is stored.
pub(crate) trait Cell: Copy + 'static {
    fn to_f32(self) -> f32;
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.to_f32().into()
    }
    /// Rounds to nearest. An integer saturates, and `real` must suit [`Real::nearest`].
    fn from_real<R: Real>(real: R) -> Self;
}

/// An integer or a bool.
pub(crate) trait Whole: Cell {
    fn to_i128(self) -> i128;
    fn saturate(value: i128) -> Self;
}

macro_rules! integers {
    ($($type:ident),*) => {$(
        impl Cell for $type {
            #[inline(always)]
            fn to_f32(self) -> f32 { self as f32 }
            #[inline(always)]
            fn to_f64(self) -> f64 { self as f64 }
            #[inline(always)]
            fn from_real<R: Real>(real: R) -> Self {
                let (least, most) = (R::of(Self::MIN), R::of(Self::MAX));
                let real = if real > least { real } else { least };
                if real < most { real } else { most }.nearest() as Self
            }
        }

        impl Whole for $type {
            #[inline(always)]
            fn to_i128(self) -> i128 { self.into() }
            #[inline(always)]
            fn saturate(value: i128) -> Self { value.clamp(Self::MIN.into(), Self::MAX.into()) as Self }
        }
    )*};
}

integers!(u8, u16, u32, u64, i8, i16, i32, i64);

impl Cell for Truth {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self.0.min(1).into()
    }

    #[inline(always)]
    fn from_real<R: Real>(real: R) -> Self {
        Self((real > R::of(0.5f32)).into())
    }
}

impl Whole for Truth {
    #[inline(always)]
    fn to_i128(self) -> i128 {
        self.0.min(1).into()
    }

    #[inline(always)]
    fn saturate(value: i128) -> Self {
        Self((value > 0).into())
    }
}

impl Cell for f32 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }

    #[inline(always)]
    fn from_real<R: Real>(real: R) -> Self {
        real.to_f32()
    }
}

impl Cell for f64 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self as f32
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }

    #[inline(always)]
    fn from_real<R: Real>(real: R) -> Self {
        real.to_f64()
    }
}

// `half`'s own conversions branch or call, which would keep a map from being vectorised.
impl Cell for bf16 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn from_real<R: Real>(real: R) -> Self {
        let (value, bits) = (real.to_f32(), real.to_f32().to_bits());
        let rounded = bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16;
        Self::from_bits(if value.is_nan() { 0x7FC0 } else { rounded } as u16)
    }
}

/// What moves an `f16`'s exponent to an `f32`'s bias.
const REBIAS: u32 = (127 - 15) << 23;

impl Cell for f16 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let magnitude = bits & 0x7FFF;
        let normal = (magnitude << 13) + if magnitude >= 0x7C00 { 2 * REBIAS } else { REBIAS };
        let subnormal = (magnitude as i32 as f32 * Self::MIN_POSITIVE_SUBNORMAL.to_f32_const()).to_bits();
        f32::from_bits(if magnitude < 0x400 { subnormal } else { normal } | (bits & 0x8000) << 16)
    }

    #[inline(always)]
    fn from_real<R: Real>(real: R) -> Self {
        let value = real.to_f32();
        let magnitude = value.abs().to_bits();
        let normal = (magnitude.wrapping_sub(REBIAS).wrapping_add(0xFFF + (magnitude >> 13 & 1)) >> 13).min(0x7C00);
        // Floats just above a half step by an `f16`'s smallest subnormal, so this addition does the rounding.
        let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let finite = if value.abs() < Self::MIN_POSITIVE.to_f32_const() { subnormal } else { normal };
        Self::from_bits((if value.is_nan() { 0x7E00 } else { finite } | value.to_bits() >> 16 & 0x8000) as u16)
    }
}

/// [`Widen`] and [`Narrow`] between `f16` and `f32`, which x86-64 has instructions for.
macro_rules! halves {
    ($($name:ident $from:ident $to:ident $narrow:literal;)*) => {$(
        pub(crate) struct $name;

        impl Cellwise for $name {
            type From = $from;
            type With = ();
            type To = $to;

            #[inline(always)]
            fn apply(cell: $from, _: (), _: &Constants) -> $to { Cell::from_real(Cell::to_f32(cell)) }
            #[inline(always)]
            unsafe fn at_once<V: Vector>(from: *const u8, to: *mut u8) -> bool {
                // SAFETY: passed on.
                unsafe { V::convert_halves::<$narrow>(from, to) }
            }
        }
    )*};
}

halves! {
    WidenHalf f16 f32 false;
    NarrowHalf f32 f16 true;
}

/// `sum / divisor` to the nearest integer, halves to even.
#[inline(always)]
fn rounded_quotient(sum: i128, divisor: i128) -> i128 {
    let (sum, divisor) = if divisor < 0 { (-sum, -divisor) } else { (sum, divisor) };
    let (floor, rest) = (sum.div_euclid(divisor), sum.rem_euclid(divisor));
    floor + i128::from(rest + (floor & 1) > divisor - rest)
}

/// Cells that are multiplied by this cannot overflow in a sum. It is 2^-64, so the products are exact unless they are tiny.
pub(crate) const SHRINK: f64 = 1.0 / (1u128 << 64) as f64;

cellwise! {
    /// Undoes [`SHRINK`] in a mean. One that only the rounding of its sum took past the largest float gets that float.
    Unshrink<R: Real>(mean: R, _: (), _) -> R {
        let (largest, epsilon) = R::LIMITS;
        let limit = largest * R::of(SHRINK);
        let barely = (mean.magnitude() > limit) & (mean.magnitude() <= limit + limit * epsilon * R::of(32u8));
        if barely { if mean < R::ZERO { -largest } else { largest } } else { mean * R::of(1.0 / SHRINK) }
    }
    /// The earlier result if that is finite, and else the new one.
    Mend<T: Cell>(new: T, earlier: T, _) -> T { if earlier.to_f64().is_finite() { earlier } else { new } }

    Widen<T: Cell, R: Real>(cell: T, _: (), _) -> R { R::of(cell) }
    Narrow<R: Real, T: Cell>(cell: R, _: (), _) -> T { T::from_real(cell) }

    Plus<R: Real>(cell: R, other: R, _) -> R { cell + other }

    /// Multiplies by the real constant.
    Scale<A: Accumulator>(cell: A, _: (), constants) -> A { cell.times(A::lift(Real::of(constants.real))) }
    /// Divides by the real constant. Multiplying by its reciprocal would miss exact answers, such as the mean of ones.
    Divide<A: Accumulator>(cell: A, _: (), constants) -> A { cell.over(A::lift(Real::of(constants.real))) }
    DivideEach<A: Accumulator>(cell: A, divisor: A::Real, _) -> A { cell.over(A::lift(divisor)) }

    WidenWrapping<T: Whole>(cell: T, _: (), _) -> i64 { cell.to_i128() as i64 }
    WidenExactly<T: Whole>(cell: T, _: (), _) -> i128 { cell.to_i128() }
    /// Divides by the integer constant.
    DivideExactly<T: Whole>(cell: i128, _: (), constants) -> T { T::saturate(rounded_quotient(cell, constants.integer)) }
    DivideEachExactly<T: Whole>(cell: i128, divisor: i128, _) -> T { T::saturate(rounded_quotient(cell, divisor)) }
}
