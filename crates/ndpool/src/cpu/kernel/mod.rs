//! The vector code. It knows pointers and byte strides, not options or tiles.
//!
//! | folder | what it holds |
//! |---|---|
//! | [`numbers`] | the types that kernels compute in |
//! | [`loops`] | each shape of loop, written once for any vector and any reducer |
//! | [`reducers`] | what those loops make of a window's taps |
//! | [`maps`] | the functions of one cell |
//! | [`compiled`] | tables of loops, compiled for one reducer and instruction set |

// A loop of constant length over an array of vectors is unrolled in every profile, and the array kept in registers.
#![allow(clippy::needless_range_loop)]

pub(crate) mod compiled;
pub(crate) mod cursor;
pub(crate) mod loops;
pub(crate) mod maps;
pub(crate) mod numbers;
pub(crate) mod prefetch;
pub(crate) mod reducers;
