//! The executor: it runs the steps that it is given, tile by tile, and chooses no loop of its own.
//!
//! [`run`] shares a pass's tiles among threads, and [`tile`] hands each step to the file of its kind.

mod area;
pub(crate) mod cascade;
mod chords;
mod doubling;
mod fractional;
mod halving;
mod nest;
mod network;
mod padding;
mod pages;
mod probe;
mod ranks;
pub(crate) mod regions;
pub(crate) mod run;
mod run_argmax;
mod scans;
mod scatter;
pub(crate) mod scratch;
mod stencils;
mod tables;
mod tile;
