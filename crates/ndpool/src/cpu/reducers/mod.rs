//! What loops do to vectors of cells in order to merge them.

pub(crate) mod folding;
pub(crate) mod monoids;
pub(crate) mod query;
pub(crate) mod records;
pub(crate) mod total;
pub(crate) mod unroll;
