//! Quantiles and modes of large windows.

pub(crate) mod columns;
mod histogram;
pub(crate) mod insertion;
pub(crate) mod network;
pub(crate) mod planes;
pub(crate) mod query;
pub(crate) mod selection;
pub(crate) mod sides;
pub(crate) mod sliding;
