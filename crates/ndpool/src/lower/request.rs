//! What tells one kind of run from another, on the same operator and layout.

use crate::array::DType;
use crate::ir::IndexFormat;
use crate::op::{Goal, Precision};

/// One kind of run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Request {
    /// What it computes.
    pub goal: Goal,
    /// How the argmax is stored, if the run writes or reads one. It is the operand [`Indices`](crate::op::Operand).
    pub indices: Option<IndexFormat>,
    /// Whether a gradient is added to what its array holds.
    pub accumulate: bool,
    /// How its taps are weighed, if they are.
    pub tap_weights: Option<TapWeights>,
    /// How its cells are weighed, if they are.
    pub cell_weights: Option<CellWeights>,
    /// If there is a mask, a bit for each axis along which it is not broadcast.
    pub mask: Option<u32>,
    /// How much range its numbers have.
    pub precision: Precision,
    /// Whether a gradient's indices are as a forward program left them, and so count the cells of a padding mode too.
    pub padded_indices: bool,
}

/// The form in which a run has the weights of its taps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TapWeights {
    /// One for each tap of the kernel.
    Dense {
        /// Whether each channel has weights of its own.
        per_channel: bool,
        /// The type of the array.
        dtype: DType,
    },
    /// One for each tap along each axis.
    Separable,
}

/// The form in which a run has the weights of its cells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CellWeights {
    /// A bit for each axis along which they are not broadcast.
    pub axes: u32,
    /// The type of the array.
    pub dtype: DType,
}

impl Request {
    /// Whether it has weights of any kind.
    pub fn is_weighted(&self) -> bool {
        self.tap_weights.is_some() || self.cell_weights.is_some()
    }

    pub(crate) fn has_weights_per_channel(&self) -> bool {
        matches!(self.tap_weights, Some(TapWeights::Dense { per_channel: true, .. }))
    }
}
