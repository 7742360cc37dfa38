//! The CPU back end. [`schedule`] asks each of the [`loops`] how it would run a pass, and keeps the cheapest answer as
//! steps on tiles. [`exec`] shares those tiles among threads. Neither knows any loop by name.

// A loop of constant length over an array of vectors is unrolled in every profile, and the array kept in registers.
#![allow(clippy::needless_range_loop)]

pub(crate) mod bounds;
pub(crate) mod exec;
pub(crate) mod floats;
pub(crate) mod loops;
pub(crate) mod magnitudes;
pub(crate) mod maps;
pub(crate) mod numbers;
pub(crate) mod reducers;
pub(crate) mod renumbering;
pub(crate) mod schedule;
pub(crate) mod simd;
pub(crate) mod threads;
pub(crate) mod tile;
pub(crate) mod tuning;
