//! The functions of one cell, as scalar code that the compiler vectorises.

pub(crate) mod convert;
pub(crate) mod indices;
pub(crate) mod keys;
pub(crate) mod masking;
pub(crate) mod order;
pub(crate) mod powers;
