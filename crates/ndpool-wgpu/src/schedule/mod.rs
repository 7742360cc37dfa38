//! The one loop shape: each output folds some *taps* of a source.
//!
//! Pooling is that with windows as outputs and cells as taps. A gradient is that with cells as outputs and the windows
//! that hold them as taps, so it needs no atomics, and its sums have a fixed order.

mod fold;
mod taps;
mod team;

pub(crate) use fold::{Dispatches, Fold, Hook};
pub(crate) use taps::{Windows, slide};
