//! Weighted sums, and the gradient of their weights.

pub(crate) mod axes;
pub(crate) mod gradient;
pub(crate) mod sum;
mod table;

use super::stencil::Stencils;
use super::stencil::chain::Taps;
use crate::ir::Weights;

/// A stencil whose tap indices are the offsets of rows of `row` bytes.
pub(crate) fn by_rows(stencils: Stencils, weights: &Weights, row: usize, constant: i64) -> Taps {
    let stride = |(dim, stride): (usize, &Option<isize>)| Some((dim, (*stride)? as i64 * row as i64));
    Taps {
        stencils,
        dims: weights.tap_strides.iter().enumerate().filter_map(stride).collect(),
        constant,
        footprint: None,
    }
}
