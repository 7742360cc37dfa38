//! Plans: from windows, a reduction and a layout to the kernels that run them.
//!
//! [`dims`] orders the axes, and [`recipe`] says what is computed. [`route`] picks the loops and [`tiling`] the tiles,
//! from which [`sweep`] writes the [`step`]s that [`tile`] runs.

mod dims;
mod field;
mod nest;
mod program;
mod raw;
mod recipe;
mod route;
mod scans;
mod scratch;
mod stencils;
mod step;
mod sweep;
mod tile;
mod tiling;
mod typed;

pub use raw::{RawArgs, RawPlan};
pub use scratch::Scratch;
pub use typed::{Args, Plan};
