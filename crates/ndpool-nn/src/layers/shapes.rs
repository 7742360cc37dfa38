//! The layers that change only a tensor's shape.

use super::cache::Cache;
use super::{Layer, Mode, common_methods};
use crate::Tensor;
use crate::error::ensure;
use crate::tensor::{axis_of, count};
use ndpool::Result;

/// Merges a run of axes into one, without a copy.
#[derive(Clone, Debug)]
pub struct Flatten {
    start_dim: isize,
    end_dim: isize,
    training: bool,
    cache: Cache<Vec<usize>>,
}

impl Flatten {
    /// Merges the axes from `start_dim` to `end_dim`, both included. Negative ones count from the end, so `(1, -1)`
    /// merges all but the batch.
    pub fn new(start_dim: isize, end_dim: isize) -> Self {
        Self { start_dim, end_dim, training: true, cache: Cache::empty() }
    }

    fn resolve(&self, input: &[usize]) -> Result<Vec<usize>> {
        let Self { start_dim, end_dim, .. } = *self;
        let input = if input.is_empty() { &[1] } else { input };
        let (start, end) = (axis_of("start_dim", start_dim, input)?, axis_of("end_dim", end_dim, input)?);
        ensure!(start <= end, "start_dim {start_dim} comes after end_dim {end_dim} in shape {input:?}");
        Ok([&input[..start], &[count(&input[start..=end])?], &input[end + 1..]].concat())
    }
}

/// Gives a tensor another shape, without a copy.
#[derive(Clone, Debug)]
pub struct Reshape {
    shape: Vec<isize>,
    training: bool,
    cache: Cache<Vec<usize>>,
}

impl Reshape {
    /// `shape` is that of the whole output. One length, such as the batch's, may be -1 for whatever is left.
    pub fn new(shape: impl IntoIterator<Item = isize>) -> Self {
        Self { shape: shape.into_iter().collect(), training: true, cache: Cache::empty() }
    }

    fn resolve(&self, input: &[usize]) -> Result<Vec<usize>> {
        let shape = &self.shape;
        let given: Vec<usize> = shape.iter().filter_map(|&len| len.try_into().ok()).collect();
        let open = shape.contains(&-1);
        ensure!(
            given.len() + usize::from(open) == shape.len(),
            "shape {shape:?} may have only one negative length, -1"
        );
        let (cells, known) = (count(input)?, count(&given)?);
        let fits = if open { known > 0 && cells.is_multiple_of(known) } else { cells == known };
        ensure!(fits, "shape {input:?} has {cells} cells, so it cannot become {shape:?}");
        Ok(shape.iter().map(|&len| len.try_into().unwrap_or_else(|_| cells / known)).collect())
    }
}

macro_rules! layer {
    ($layer:ident, $name:literal) => {
        impl Layer for $layer {
            common_methods!($name);

            fn forward(&mut self, input: &Tensor, mode: Mode) -> Result<Tensor> {
                let shape = self.resolve(input.shape());
                self.cache.forward(mode, || Ok((input.reshape(&shape?)?, input.shape().to_vec())))
            }

            fn backward(&mut self, upstream: &Tensor) -> Result<Tensor> {
                upstream.reshape(self.cache.for_backward($name, upstream)?)
            }

            fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
                self.resolve(input)
            }

            fn set_training(&mut self, training: bool) {
                self.training = training;
            }
        }
    };
}

layer!(Flatten, "Flatten");
layer!(Reshape, "Reshape");
