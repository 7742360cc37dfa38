//! The CPU back end. [`schedule`] turns a program's passes into steps on tiles, and [`exec`] runs those on [`kernel`]s.

pub(crate) mod exec;
pub(crate) mod floats;
pub(crate) mod kernel;
pub(crate) mod schedule;
pub(crate) mod simd;
pub(crate) mod threads;
pub(crate) mod tuning;
