//! What a layer keeps between its forward and its backward pass.

use crate::{DType, Mode, Tensor};
use ndpool::{Error, Result};

/// A `T` from the last forward pass, if that was for training, and the shape and type of its output.
#[derive(Debug)]
pub(super) struct Cache<T>(Option<(T, Vec<usize>, DType)>);

impl<T> Cache<T> {
    pub fn empty() -> Self {
        Self(None)
    }

    /// Runs a forward pass. The earlier one's memory is freed first, so that this one can use it.
    pub fn forward(&mut self, mode: Mode, pass: impl FnOnce() -> Result<(Tensor, T)>) -> Result<Tensor> {
        self.0 = None;
        let (output, kept) = pass()?;
        self.0 = (mode == Mode::Training).then(|| (kept, output.shape().to_vec(), output.dtype()));
        Ok(output)
    }

    /// What was kept, provided that `upstream` is like the output.
    pub fn for_backward(&self, layer: &str, upstream: &Tensor) -> Result<&T> {
        let missing =
            || Error::Invalid(format!("backward of {layer} needs a forward in Mode::Training just before it"));
        let (kept, shape, dtype) = self.0.as_ref().ok_or_else(missing)?;
        upstream.check("the gradient", "the last output", shape, *dtype)?;
        Ok(kept)
    }
}

/// A clone of a layer has had no forward pass.
impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self::empty()
    }
}
