//! The one loop shape: each output folds some *taps* of a source.
//!
//! Pooling is that with windows as outputs and cells as taps. A gradient is that with cells as outputs and the windows
//! that hold them as taps, so it needs no atomics, and its sums have a fixed order.

mod fold;
mod reach;
mod team;

pub(crate) use fold::{Fold, Hook, Monoid, Passes};
pub(crate) use reach::Sweep;
