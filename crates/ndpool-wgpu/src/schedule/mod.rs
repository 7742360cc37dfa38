//! The one loop shape: each output folds some *taps* of a source.
//!
//! Pooling is that with windows as outputs and cells as taps. A gradient is that with cells as outputs and the windows
//! that hold them as taps, so it needs no atomics, and its sums have a fixed order.
//!
//! A thread takes a [`block`] of outputs where windows are small and regular. Elsewhere a [`team`] of threads takes one.

mod block;
mod fold;
mod sharing;
mod taps;
mod team;
mod tuning;

pub(crate) use fold::{Dispatches, Fold, Hook};
pub(crate) use taps::{Windows, slide};
