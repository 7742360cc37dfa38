//! The real shaders against the CPU. One binary, so that `wgpu` is linked and the adapter opened once.

mod adapter;
mod cases;
mod compare;
mod fallbacks;
mod limits;
mod memory;
mod networks;
mod numbers;
mod random;
mod recording;
mod refusals;
mod translation;
mod unpooling;
