//! [`ndpool`]'s operators on Vulkan, Metal and DirectX 12.
//!
//! A [`Gpu`] turns a [`Pool`](ndpool::Pool) into a [`Plan`], which records passes over `wgpu` buffers into a command
//! encoder. Results and gradients are the CPU's, up to rounding, and have the same bits on every run.
//!
//! ```
//! use ndpool::{Layout, Pool, Window};
//! use ndpool_wgpu::{Args, Gpu};
//!
//! # if Gpu::new().is_err() { return Ok(()) }
//! let gpu = Gpu::new()?;
//! let plan = gpu.plan::<f32>(&Pool::max(Window::sliding([2])), &Layout::row_major(&[4]))?;
//! let (x, y) = (gpu.upload(&[1f32, 5.0, 4.0, 2.0])?, gpu.allocate::<f32>(2)?);
//! gpu.submit(|encoder| plan.record(encoder, Args::new(&x, &y)))?;
//! assert_eq!(gpu.download::<f32>(&y, 2)?, [5.0, 4.0]);
//! # Ok::<(), ndpool_wgpu::Error>(())
//! ```

#![forbid(unsafe_code)]

mod api;
mod array;
mod backlog;
mod error;
mod gpu;
mod joins;
mod memory;
mod pipeline;
mod render;
mod schedule;
mod shader;
mod spares;
mod spot;
mod watch;

pub use api::args::{Args, BackwardArgs};
pub use api::plan::Plan;
pub use error::{Error, Result};
pub use gpu::Gpu;
pub use wgpu;

/// What `ndpool-nn`, the tests and the benchmark need of the inside. It may change in any release.
#[doc(hidden)]
pub mod raw {
    pub use crate::joins::{Cellwise, Rows, cellwise, join};
    pub use crate::pipeline::INSPECTOR;
    pub use crate::render::dispatches;
    pub use crate::spares::{recycle, reuse};
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gpu.md")]
struct Guide;
