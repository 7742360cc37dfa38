//! The public face: operators, and the three ways to run them, on arrays, on slices and on pointers.

pub(crate) mod arrays;
pub(crate) mod calls;
pub(crate) mod operands;
pub(crate) mod plan;
pub(crate) mod pool;
pub(crate) mod pyramid;
pub(crate) mod raw;
mod regions;
pub(crate) mod rolling;
pub(crate) mod unpool;
