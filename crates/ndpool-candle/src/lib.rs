//! ndpool's operators on candle's CPU tensors, with autograd.
//!
//! Inputs are read in place, with any strides, and results have their axes in the same order in memory.
//!
//! ```
//! use candle_core::{Device, Var};
//! use ndpool::{Pool, Window};
//!
//! let x = Var::new(&[1.0f32, 5.0, 2.0], &Device::Cpu)?;
//! let y = ndpool_candle::pool(&x, &Pool::max(Window::sliding([2]).stride([1])))?;
//! let gradients = y.sum_all()?.backward()?;
//! assert_eq!(gradients.get(&x).unwrap().to_vec1::<f32>()?, [0.0, 2.0, 0.0]);
//! # Ok::<(), candle_core::Error>(())
//! ```

mod autograd;
mod call;
mod memory;
mod operands;
mod regions;

pub use operands::Operands;

use call::Call;
use candle_core::{Result, Tensor};
use ndpool::{Pool, Regions, Unpool};

/// Pools a tensor. The pool's axes are `[2, 3]` for NCHW, and `[1, 2]` for NHWC.
///
/// It takes all four float types, and, without gradients, the integers.
pub fn pool(input: &Tensor, pool: &Pool) -> Result<Tensor> {
    pool_with(input, pool, Operands::new())
}

/// Like [`pool`], with weights, a `p` to learn, a mask or a seed.
pub fn pool_with(input: &Tensor, pool: &Pool, operands: Operands<'_>) -> Result<Tensor> {
    let mut call = Call::pool(input, pool, operands)?;
    let output = call.forward(false)?;
    autograd::attach(output, call)
}

/// Like [`pool_with`], for a maximum or minimum, and with the `i64` [indices](Pool::forward_with_indices) that
/// [`unpool`] takes.
pub fn pool_with_indices(input: &Tensor, pool: &Pool, operands: Operands<'_>) -> Result<(Tensor, Tensor)> {
    let mut call = Call::pool(input, pool, operands)?;
    let output = call.forward(true)?;
    let indices = call.indices()?;
    Ok((autograd::attach(output, call)?, indices))
}

/// Writes each cell of a tensor at its index, into zeros. The indices may be of any integer type.
pub fn unpool(input: &Tensor, unpool: &Unpool, indices: &Tensor) -> Result<Tensor> {
    let mut call = Call::unpool(input, unpool, indices)?;
    let output = call.forward(false)?;
    autograd::attach(output, call)
}

/// RoI align or RoI pool of `(N, C, *spatial)` floats, with a row of `boxes` for each region. The result is row-major.
pub fn pool_regions(input: &Tensor, regions: &Regions, boxes: &Tensor) -> Result<Tensor> {
    regions::pool(input, regions, boxes)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/layers.md")]
struct Manual;
