//! Lowering: from an operator on one layout to the [`Program`] of one kind of run.
//!
//! It puts arrays in place of the symbols of a reduction's definition, and adds what all reductions share: masks, empty
//! windows, padding modes, weights, divisors, indices and partial states.

mod backward;
mod forward;
mod lowering;
mod masking;
mod padding;
mod partial;
mod problem;
mod ranks;
mod request;
mod scipy;
mod spatial_pyramid;
mod unpool;
mod weights;
mod weights_gradient;

pub(crate) use partial::{Merge, Mergeable};
pub(crate) use problem::Problem;
pub use request::{CellWeights, Request, TapWeights};
