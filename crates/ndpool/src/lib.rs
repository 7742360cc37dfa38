//! Pooling over any axes of any array, at the speed of memory.
//!
//! A [`Pool`] is [`Window`]s times a [`Reduction`]. It pools an `ndarray` in one call, or makes a reusable [`Plan`]
//! for plain slices.
//!
//! ```
//! use ndpool::{Pool, Window, ndarray::Array4};
//!
//! let images = Array4::<f32>::ones((8, 64, 112, 112));
//! let pool = Pool::max(Window::sliding([3, 3]).stride([2, 2]).padding([1, 1])).axes([2, 3]);
//! assert_eq!(pool.forward(&images)?.dim(), (8, 64, 56, 56));
//! # Ok::<(), ndpool::Error>(())
//! ```
//!
//! Unoptimised, ndpool is about a hundred times slower. These lines in your `Cargo.toml` optimise it in debug builds too:
//!
//! ```toml
//! [profile.dev.package.ndpool]
//! opt-level = 3
//! debug-assertions = false
//! ```
//!
//! A *cell* is one element of an array.

// Some loops are reached only from x86's instruction sets.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

// Each module imports only from those above it.
mod array;

mod op;

mod geometry;

mod ir;

mod lower;

mod cpu;

mod api;

pub use api::arrays::Input;
pub use api::calls::{Gradients, Saved};
pub use api::operands::Operands;
pub use api::plan::{Args, BackwardArgs, Picks, Plan};
pub use api::pool::Pool;
pub use api::pyramid::Pyramid;
pub use api::rolling::{Closed, Coordinate, rolling_offsets};
pub use api::unpool::Unpool;
pub use array::{Element, Error, Layout, Result};
pub use cpu::simd::{SimdLevel, simd_level};
pub use cpu::threads::{num_threads, set_num_threads};
pub use cpu::tile::scratch::Scratch;
pub use half::{bf16, f16};
pub use ndarray;
pub use op::{Bins, Middle, Padding, PaddingMode, QuantileMethod, Reduction, Regions, Window};

/// What the project's own front ends and back ends need of the inside. It may change in any release.
#[doc(hidden)]
pub mod raw {
    pub use crate::api::raw::cache::{explain_kept_plans, override_tuning};
    pub use crate::api::raw::operands::{RawArgs, RawArray, Samples};
    pub use crate::api::raw::plan::RawPlan;
    pub use crate::api::raw::pyramid::RawPyramid;
    pub use crate::api::raw::states::{Finish, RawStates};
    pub use crate::api::rolling::write_rolling_offsets;
    pub use crate::array::{DType, Scalar};
    pub use crate::cpu::loops::regions::RegionArrays;
    pub use crate::cpu::loops::regions::transfer::RawBatch;
    pub use crate::cpu::threads::{Job, Team, interruptible, override_threads};
    pub use crate::cpu::tuning::{Choice, Tuning};
    pub use crate::lower::{CellWeights, Request, TapWeights};
    pub use crate::op::{ByOperand, Goal, Operand, Operator};

    /// What a back end reads: programs, and all that they are made of.
    pub mod ir {
        pub use crate::geometry::{
            Axis, Extension, Fractional, Rule, Sliding, Span, cell_shape, dense_strides, product, window_shape,
        };
        pub use crate::ir::{
            Array, Declaration, Declarations, Expr, FractionalDim, IndexFormat, Indices, Leaf, Operation, Padded, Pass,
            Program, Store, Summation, Sums, Table, View, Weights,
        };
        pub use crate::op::{
            Formula, Function, Indexed, Instruction, MAX_FIELDS, Monoid, Power, Precision, Rank, SHRINK, Tree, Type,
        };
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
