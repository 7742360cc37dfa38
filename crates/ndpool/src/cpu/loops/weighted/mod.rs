//! Weighted sums, and the gradient of their weights.
//!
//! A dense kernel, which each channel may have its own of, is a [stencil](sum). All other weights are listed in a
//! [table], for one loop that sums [in any order or in SciPy's](orders).

pub(crate) mod area;
pub(crate) mod gradient;
mod orders;
pub(crate) mod running;
pub(crate) mod scipy;
pub(crate) mod separable;
mod sliding;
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
