//! The types that a tensor's cells can have.

use ndpool::{Element, bf16, f16, raw};
use std::fmt;

/// The type of a tensor's cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// [`ndpool::f16`].
    F16,
    /// [`ndpool::bf16`].
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// `i64`, for indices.
    I64,
}

/// Evaluates an expression with `$T` as the Rust type of a [`DType`].
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_type!($dtype, $T => $body; F16 ndpool::f16, BF16 ndpool::bf16, F32 f32, F64 f64, I64 i64)
    };
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}

pub(crate) use with_type;

impl DType {
    pub(crate) fn raw(self) -> raw::DType {
        with_type!(self, T => T::DTYPE)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw().fmt(f)
    }
}

/// The Rust type of a [`DType`].
pub trait Cell: Element + Sealed {}

pub trait Sealed: Default {
    const TYPE: DType;
    fn widen(self) -> f64;
    fn narrow(value: f64) -> Self;
}

macro_rules! cell {
    ($variant:ident $type:ty, $widen:expr, $narrow:expr) => {
        impl Cell for $type {}

        impl Sealed for $type {
            const TYPE: DType = DType::$variant;

            fn widen(self) -> f64 {
                $widen(self)
            }

            fn narrow(value: f64) -> Self {
                $narrow(value)
            }
        }
    };
}

cell!(F16 f16, f16::to_f64, f16::from_f64);
cell!(BF16 bf16, bf16::to_f64, bf16::from_f64);
cell!(F32 f32, f64::from, |value| value as f32);
cell!(F64 f64, f64::from, f64::from);
cell!(I64 i64, |cell| cell as f64, |value| value as i64);
