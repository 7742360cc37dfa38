//! Plans on pointers, whose element types are values. They have all the code, so that users' crates compile none of it.

pub(crate) mod cache;
mod offsets;
pub(crate) mod operands;
mod part;
pub(crate) mod plan;
pub(crate) mod pyramid;
mod repair;
pub(crate) mod states;
mod weights;
