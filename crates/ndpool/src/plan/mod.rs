//! The planner: from windows and kernels to the sweeps that run them.
//!
//! [`dims`] orders the axes. For each sweep that a recipe asks the [`builder`] for, [`route`] picks the loops and
//! [`tiling`] the tiles, and the [`writer`] writes the [`step`]s.

pub(crate) mod builder;
pub(crate) mod dims;
pub(crate) mod field;
pub(crate) mod flow;
pub(crate) mod groups;
pub(crate) mod ladder;
mod ranks;
pub(crate) mod route;
pub(crate) mod step;
pub(crate) mod taps;
mod tiling;
mod writer;
