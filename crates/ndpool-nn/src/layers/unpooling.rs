//! The layer of unpooling.

use super::cache::Cache;
use super::{Layer, Mode, common_methods, move_all};
use crate::call::Call;
use crate::operator::Operator;
use crate::{Device, Tensor};
use ndpool::{Error, Result, Unpool};

/// An [`Unpool`] as a layer. It is given its indices before each forward pass.
///
/// ```
/// use ndpool::{Pool, Unpool, Window};
/// use ndpool_nn::{Layer, Mode, Pooling, Tensor, Unpooling};
///
/// let mut down = Pooling::new(Pool::max(Window::sliding([2])));
/// let mut up = Unpooling::new(Unpool::new(Window::sliding([2])));
/// let signal = Tensor::from_vec(vec![1.0f32, 5.0, 4.0, 2.0], &[4])?;
/// let (peaks, indices) = down.forward_with_indices(&signal, Mode::Inference)?;
/// up.set_indices(indices);
/// assert_eq!(*up.forward(&peaks, Mode::Inference)?.cells::<f32>()?, [0.0, 5.0, 4.0, 0.0]);
/// # Ok::<(), ndpool::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Unpooling {
    unpool: Unpool,
    indices: Option<Tensor>,
    training: bool,
    cache: Cache<Call>,
}

impl Unpooling {
    /// A layer that has no indices yet.
    pub fn new(unpool: Unpool) -> Self {
        Self { unpool, indices: None, training: true, cache: Cache::empty() }
    }

    /// Says where forward passes put each value from now on: `i64`s in the shape of their input.
    pub fn set_indices(&mut self, indices: Tensor) {
        self.indices = Some(indices);
    }
}

impl Layer for Unpooling {
    common_methods!("Unpooling");

    fn forward(&mut self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.cache.forward(mode, || match &self.indices {
            Some(indices) => Call::unpool(&self.unpool, input, indices),
            None => Err(Error::Invalid("unpooling needs indices: call set_indices first".into())),
        })
    }

    fn backward(&mut self, upstream: &Tensor) -> Result<Tensor> {
        self.cache.for_backward(self.name(), upstream)?.input_gradient(upstream)
    }

    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Operator::Unpool(self.unpool.clone()).output_shape(input)
    }

    fn set_training(&mut self, training: bool) {
        self.training = training;
    }

    fn to_device(&mut self, device: &Device) -> Result<()> {
        move_all(&mut self.indices, device)
    }
}
