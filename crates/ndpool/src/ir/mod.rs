//! What a run computes, as a [`Program`] of passes over arrays. It names no kernel and no cost, so any back end can run it.

#![allow(missing_docs)]

mod explain;
mod expr;
mod part;
mod pass;
mod program;
mod verify;

pub use expr::{Array, Expr, Leaf, Padded, Table, View};
pub use pass::{Detects, FractionalDim, IndexFormat, Indices, Operation, Pass, Store, Summation, Sums, Weights};
pub use program::{Declaration, Declarations, Program};
