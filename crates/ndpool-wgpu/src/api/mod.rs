//! The public face: plans, and the buffers of their runs.

pub(crate) mod args;
pub(crate) mod plan;
