//! The types of the values between an operator's input and its result.

use super::formula::MAX_FIELDS;
use crate::array::DType;
use std::fmt;

/// The type of an expression's values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    /// One of the types that users' arrays have.
    Cell(DType),
    /// An integer that holds any sum of cells exactly.
    I128,
    /// A float that neither overflows nor underflows. Each back end has its own form of it.
    Unbounded,
    /// A cell together with its index.
    Indexed(Indexed),
    /// Up to [`MAX_FIELDS`] floats of this type, which a [`Formula`] reads or writes together.
    Record(DType),
}

/// A cell and its index, ordered so that the maximum is the argmax: the first of equal cells, and the last of NaNs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Indexed {
    /// The type of the cell.
    pub cell: DType,
    /// Whether smaller cells count as larger, so that the maximum is the argmin.
    pub reversed: bool,
    /// Whether it takes 16 bytes. Otherwise it takes 8, which hold a cell of up to 4 and a short index.
    pub long: bool,
}

impl Indexed {
    /// The highest index that is not long.
    pub(crate) const LAST_SHORT: i64 = i32::MAX as i64 / 2;

    pub(crate) fn new(cell: DType, reversed: bool, last_index: f64) -> Self {
        Self { cell, reversed, long: cell.size() > 4 || last_index > Self::LAST_SHORT as f64 }
    }
}

impl Type {
    /// The bytes of one value on the CPU: a power of two.
    pub fn size(self) -> usize {
        match self {
            Self::Cell(dtype) => dtype.size(),
            Self::Indexed(Indexed { long: false, .. }) => 8,
            Self::I128 | Self::Unbounded | Self::Indexed(_) => 16,
            Self::Record(float) => MAX_FIELDS * float.size(),
        }
    }

    /// Whether it is `f32` or `f64`, the two floats that arithmetic is done in.
    pub(crate) fn is_real(self) -> bool {
        matches!(self, Self::Cell(DType::F32 | DType::F64))
    }
}

impl From<DType> for Type {
    fn from(dtype: DType) -> Self {
        Self::Cell(dtype)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cell(dtype) => dtype.fmt(f),
            Self::I128 => f.write_str("int128"),
            Self::Unbounded => f.write_str("unbounded"),
            Self::Indexed(indexed) => write!(f, "indexed {}", indexed.cell),
            Self::Record(float) => write!(f, "record of {float}"),
        }
    }
}
