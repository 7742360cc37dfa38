//! The types that kernels compute in.

pub(crate) mod byte_divisor;
pub(crate) mod cell;
pub(crate) mod dispatch;
pub(crate) mod lanes;
pub(crate) mod order;
pub(crate) mod real;
pub(crate) mod record;
pub(crate) mod stored;
pub(crate) mod unbounded;
