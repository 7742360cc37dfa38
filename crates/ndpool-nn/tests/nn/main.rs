//! Tests of the public API.

mod graph;
mod layers;
mod refusals;
mod support;
mod tensor;
