//! The types in which a cascade keeps its sums and counts, and memory for them.

use crate::element::DType;
use crate::error::{Result, reserve};

/// The type of cells or of sums.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Number {
    Of(DType),
    /// `i128`.
    Wide,
}

impl Number {
    /// What holds the sum of so many cells, well enough to give what [`Pool`](crate::Pool) does.
    pub fn summing(input: DType, output: DType, cells: usize) -> Self {
        // Below these bounds a float holds every integer sum and count, and a quotient never rounds across a half.
        let bound = (cells as u128) << if input.is_float() { 0 } else { 8 * input.size() };
        match bound.ilog2() {
            51.. if !output.is_float() => Self::Wide,
            22.. => Self::Of(DType::F64),
            _ if input == DType::F64 || output == DType::F64 => Self::Of(DType::F64),
            _ => Self::Of(DType::F32),
        }
    }

    pub fn size(self) -> usize {
        match self {
            Self::Of(dtype) => dtype.size(),
            Self::Wide => size_of::<i128>(),
        }
    }

    /// The type of the counts that go with such sums.
    pub fn counts(self) -> DType {
        if self == Self::Of(DType::F32) { DType::F32 } else { DType::F64 }
    }
}

/// Where some cells or sums start, and their counts if they have any. The two have the same strides.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    pub values: *mut u8,
    pub counts: *mut u8,
}

impl Tally {
    pub fn offset(self, cells: isize, number: Number) -> Self {
        Self {
            values: self.values.wrapping_offset(cells * number.size() as isize),
            counts: self.counts.wrapping_offset(cells * number.counts().size() as isize),
        }
    }
}

/// Uninitialised memory for a [`Tally`].
pub(super) struct Room([Vec<i128>; 2]);

impl Room {
    pub fn new(cells: usize, number: Number, counted: bool) -> Result<Self> {
        let memory = |size: usize| reserve((cells * size).div_ceil(size_of::<i128>()));
        Ok(Self([memory(number.size())?, memory(if counted { number.counts().size() } else { 0 })?]))
    }

    pub fn tally(&mut self) -> Tally {
        let [values, counts] = self.0.each_mut().map(|memory| memory.as_mut_ptr().cast());
        Tally { values, counts }
    }
}
