//! The CPU back end.

mod joins;
pub(super) mod memory;
#[allow(unsafe_code)]
mod pooling;

pub(super) use joins::{combine, concatenate, convert, full, scale, slice};
pub(super) use memory::{Cells, allocate, cells, store};
pub(super) use pooling::{forward, gradient};
