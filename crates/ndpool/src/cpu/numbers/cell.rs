//! Elements as they are stored, and their conversions to and from floats.

use super::real::Real;
use half::{bf16, f16};

/// A bool as foreign arrays store it: any byte but 0 is true.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Boolean(pub u8);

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
pub(crate) trait Integer: Cell {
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
                let least = R::of(Self::MIN);
                let most = R::of(Self::MAX);
                let real = if real > least { real } else { least };
                if real < most { real } else { most }.nearest() as Self
            }
        }

        impl Integer for $type {
            #[inline(always)]
            fn to_i128(self) -> i128 { self.into() }
            #[inline(always)]
            fn saturate(value: i128) -> Self { value.clamp(Self::MIN.into(), Self::MAX.into()) as Self }
        }
    )*};
}

integers!(u8, u16, u32, u64, i8, i16, i32, i64);

impl Cell for Boolean {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self.0.min(1).into()
    }

    #[inline(always)]
    fn from_real<R: Real>(real: R) -> Self {
        Self((real > R::of(0.5f32)).into())
    }
}

impl Integer for Boolean {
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
        let value = real.to_f32();
        let bits = real.to_f32().to_bits();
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
