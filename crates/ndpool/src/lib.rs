//! Pooling over any axes of any array, at the speed of memory.
//!
//! A [`Pool`] is [`Window`]s times a [`Reduction`]. It pools an `ndarray` in one call, or makes a reusable [`Plan`]
//! for plain slices.
//!
//! ```
//! use ndarray::Array4;
//! use ndpool::{Pool, Window};
//!
//! let images = Array4::<f32>::ones((8, 64, 112, 112));
//! let pool = Pool::max(Window::sliding([3, 3]).stride([2, 2]).padding([1, 1])).axes([2, 3]);
//! assert_eq!(pool.forward(&images)?.dim(), (8, 64, 56, 56));
//! # Ok::<(), ndpool::Error>(())
//! ```

// Some loops are reached only from x86's instruction sets.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod api;
mod cascade;
mod element;
mod error;
mod geometry;
mod kernel;
mod layout;
mod plan;
mod random;
mod recipe;
mod reduction;
mod scalar;
mod simd;
mod threads;
mod tile;
mod window;

pub use api::arrays::Input;
pub use api::calls::{Gradients, Operands, Saved};
pub use api::plan::{Args, BackwardArgs, Picks, Plan};
pub use api::pool::Pool;
pub use api::pyramid::Pyramid;
pub use api::unpool::Unpool;
pub use element::Element;
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use layout::Layout;
pub use reduction::{Middle, Reduction};
pub use simd::{SimdLevel, simd_level};
pub use threads::{num_threads, set_num_threads};
pub use tile::Scratch;
pub use window::{Bins, Padding, Window};

/// What the project's own front ends need of the inside. It may change in any release.
#[doc(hidden)]
pub mod raw {
    pub use crate::api::raw::describe::{Description, Operator, Placing, PooledAxis, Spans};
    pub use crate::api::raw::pyramid::RawPyramid;
    pub use crate::api::raw::{RawArgs, RawPicks, RawPlan};
    pub use crate::api::{Extras, Mask, Samples};
    pub use crate::element::DType;
    pub use crate::recipe::Goal;
    pub use crate::threads::{Job, Team, interruptible, override_threads};
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
