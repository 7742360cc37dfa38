//! One number, whose type is settled only when it meets an array.

use super::element::{DType, Element};
use half::{bf16, f16};
use std::fmt;

/// An integer, which stays exact, or a float.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Scalar {
    Integer(i128),
    Real(f64),
}

/// By its bits, so that an operator with a NaN in it equals itself.
impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => a == b,
            (Self::Real(a), Self::Real(b)) => a.to_bits() == b.to_bits(),
            _ => false,
        }
    }
}

impl Scalar {
    pub(crate) fn of<T: Element>(value: T) -> Self {
        macro_rules! read {
            ($($kind:ident: $($variant:ident $type:ty),*;)*) => {
                match T::DTYPE {
                    // SAFETY: only the type itself has its `DTYPE`.
                    $($(DType::$variant => Self::$kind(unsafe { std::mem::transmute_copy::<T, $type>(&value) }.into()),)*)*
                }
            };
        }
        read! {
            Integer: Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64;
            Real: F16 f16, BF16 bf16, F32 f32, F64 f64;
        }
    }

    pub(crate) fn real(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Real(real) => real,
        }
    }

    /// The nearest cell of a type, in the low bits of an integer.
    pub(crate) fn bits(self, dtype: DType) -> i128 {
        let values = 1i128 << (8 * dtype.size());
        let integer = if let Self::Integer(integer) = self { integer } else { self.real() as i128 };
        match dtype {
            DType::F16 => f16::from_f64(self.real()).to_bits().into(),
            DType::BF16 => bf16::from_f64(self.real()).to_bits().into(),
            DType::F32 => (self.real() as f32).to_bits().into(),
            DType::F64 => self.real().to_bits().into(),
            DType::Bool => integer.clamp(0, 1),
            _ if dtype.is_unsigned() => integer.clamp(0, values - 1),
            _ => integer.clamp(-values / 2, values / 2 - 1),
        }
    }

    /// Whether a type can hold this number. A float may round it, but not to infinity.
    pub fn fits(self, dtype: DType) -> bool {
        let real = self.real();
        match (dtype, self) {
            (DType::F16, _) => f16::from_f64(real).is_finite() == real.is_finite(),
            (DType::BF16, _) => bf16::from_f64(real).is_finite() == real.is_finite(),
            (DType::F32, _) => (real as f32).is_finite() == real.is_finite(),
            (DType::F64, _) => true,
            (_, Self::Integer(integer)) => self.bits(dtype) == integer,
            (_, Self::Real(_)) => real.fract() == 0.0 && Self::Integer(real as i128).fits(dtype),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Real(real) => real.fmt(f),
        }
    }
}
