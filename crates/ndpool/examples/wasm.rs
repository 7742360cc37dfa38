//! Pooling in WebAssembly, which `wasm.mjs` calls.
//!
//! ```sh
//! cargo build --example wasm --target wasm32-unknown-unknown
//! node crates/ndpool/examples/wasm.mjs target/wasm32-unknown-unknown/debug/examples/wasm.wasm
//! ```

use ndpool::{Pool, Window, ndarray::Array2};

/// Takes a square of twos through three operators, none of which changes a two, and adds up the result.
// SAFETY: nothing else in a program has this name.
#[unsafe(no_mangle)]
pub extern "C" fn pooled_twos(side: usize) -> f32 {
    let halve = || Window::sliding([2, 2]);
    let pools = [Pool::max(halve()), Pool::mean(halve()), Pool::stochastic(halve()).training(true)];
    let image = Array2::from_elem((side, side), 2.0f32);
    pools.iter().fold(image, |image, pool| pool.forward(&image).unwrap()).sum()
}
