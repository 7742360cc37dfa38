//! Quantiles and modes of large windows.

pub(crate) mod columns;
pub(crate) mod histogram;
pub(crate) mod network;
pub(crate) mod planes;
pub(crate) mod query;
pub(crate) mod sides;
