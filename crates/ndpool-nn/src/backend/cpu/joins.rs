//! What joins pooling operators: arithmetic cell by cell, which is done in `f64` and rounded, and copies.

use super::memory::{allocate, cells, store};
use crate::backend::{Arithmetic, Storage};
use crate::dtype::{Sealed, with_type};
use crate::{Cell, DType, Tensor};
use ndpool::Result;
use std::ops::Range;

fn collect<T: Cell>(values: impl ExactSizeIterator<Item = f64>) -> Result<Storage> {
    let mut cells = allocate::<T>(values.len())?;
    cells.extend(values.map(T::narrow));
    Ok(store(cells))
}

fn values<T: Cell>(tensor: &Tensor) -> impl ExactSizeIterator<Item = f64> {
    cells::<T>(tensor).iter().map(|&cell| Sealed::widen(cell))
}

pub(crate) fn full(value: f64, len: usize, dtype: DType) -> Result<Storage> {
    with_type!(dtype, T => collect::<T>(std::iter::repeat_n(value, len)))
}

pub(crate) fn convert(tensor: &Tensor, dtype: DType) -> Result<Storage> {
    with_type!(tensor.dtype(), T => with_type!(dtype, U => collect::<U>(values::<T>(tensor))))
}

pub(crate) fn scale(tensor: &Tensor, factor: f64) -> Result<Storage> {
    with_type!(tensor.dtype(), T => collect::<T>(values::<T>(tensor).map(|value| value * factor)))
}

pub(crate) fn combine(arithmetic: Arithmetic, first: &Tensor, second: &Tensor) -> Result<Storage> {
    with_type!(first.dtype(), T => {
        let pairs = values::<T>(first).zip(values::<T>(second));
        match arithmetic {
            Arithmetic::Add => collect::<T>(pairs.map(|(a, b)| a + b)),
            Arithmetic::Subtract => collect::<T>(pairs.map(|(a, b)| a - b)),
            Arithmetic::Multiply => collect::<T>(pairs.map(|(a, b)| a * b)),
        }
    })
}

pub(crate) fn concatenate(parts: &[&Tensor], axis: usize) -> Result<Storage> {
    let whole: Vec<_> = parts.iter().map(|&part| (part, 0..part.shape()[axis])).collect();
    with_type!(parts[0].dtype(), T => join::<T>(&whole, axis))
}

pub(crate) fn slice(tensor: &Tensor, axis: usize, range: Range<usize>) -> Result<Storage> {
    with_type!(tensor.dtype(), T => join::<T>(&[(tensor, range)], axis))
}

/// Joins a range of each part along an axis.
fn join<T: Cell>(parts: &[(&Tensor, Range<usize>)], axis: usize) -> Result<Storage> {
    let shape = parts[0].0.shape();
    let (outer, inner): (usize, usize) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let len = outer * inner * parts.iter().map(|(_, range)| range.len()).sum::<usize>();
    let parts: Vec<_> = parts.iter().map(|(part, range)| (cells::<T>(part), part.shape()[axis], range)).collect();
    let mut joined = allocate::<T>(len)?;
    // An empty tensor may have any number of rows.
    for row in 0..outer.min(len) {
        for &(cells, along, range) in &parts {
            joined.extend_from_slice(&cells[(row * along + range.start) * inner..(row * along + range.end) * inner]);
        }
    }
    Ok(store(joined))
}
