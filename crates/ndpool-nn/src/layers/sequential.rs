//! A chain of layers.

use super::cache::Cache;
use super::{Layer, Mode, common_methods};
use crate::{Device, Tensor};
use ndpool::{Error, Result};

/// Layers that each take the output of the one before. An error says which of them refused.
#[derive(Clone, Debug)]
pub struct Sequential {
    layers: Vec<Box<dyn Layer>>,
    training: bool,
    cache: Cache<()>,
}

impl Sequential {
    /// No layers yet, which passes its input on as it is.
    pub fn new() -> Self {
        Self::from_iter([])
    }

    /// Adds a layer at the end.
    #[must_use]
    pub fn then(mut self, layer: impl Layer + 'static) -> Self {
        self.layers.push(Box::new(layer));
        Self { cache: Cache::empty(), ..self }
    }

    /// The layers, first to last.
    pub fn layers(&self) -> &[Box<dyn Layer>] {
        &self.layers
    }

    /// The [layers](Self::layers), to change.
    pub fn layers_mut(&mut self) -> &mut [Box<dyn Layer>] {
        &mut self.layers
    }
}

impl Default for Sequential {
    fn default() -> Self {
        Self::new()
    }
}

impl FromIterator<Box<dyn Layer>> for Sequential {
    fn from_iter<I: IntoIterator<Item = Box<dyn Layer>>>(layers: I) -> Self {
        Self { layers: layers.into_iter().collect(), training: true, cache: Cache::empty() }
    }
}

fn blame(index: usize, layer: &dyn Layer, mut error: Error) -> Error {
    if let Error::Invalid(message) | Error::Mismatch(message) | Error::Overflow(message) = &mut error {
        *message = format!("layer {index} ({}): {message}", layer.name());
    }
    error
}

impl Layer for Sequential {
    common_methods!("Sequential");

    fn forward(&mut self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.cache.forward(mode, || {
            let output = self.layers.iter_mut().enumerate().try_fold(input.clone(), |input, (index, layer)| {
                layer.forward(&input, mode).map_err(|error| blame(index, &**layer, error))
            });
            Ok((output?, ()))
        })
    }

    fn backward(&mut self, upstream: &Tensor) -> Result<Tensor> {
        self.cache.for_backward(self.name(), upstream)?;
        self.layers.iter_mut().enumerate().try_rfold(upstream.clone(), |upstream, (index, layer)| {
            layer.backward(&upstream).map_err(|error| blame(index, &**layer, error))
        })
    }

    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        self.layers.iter().enumerate().try_fold(input.to_vec(), |shape, (index, layer)| {
            layer.output_shape(&shape).map_err(|error| blame(index, &**layer, error))
        })
    }

    fn set_training(&mut self, training: bool) {
        self.training = training;
        self.layers.iter_mut().for_each(|layer| layer.set_training(training));
    }

    fn parameters(&self) -> Vec<&Tensor> {
        self.layers.iter().flat_map(|layer| layer.parameters()).collect()
    }

    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        self.layers.iter_mut().flat_map(|layer| layer.parameters_mut()).collect()
    }

    fn gradients(&self) -> Vec<&Tensor> {
        self.layers.iter().flat_map(|layer| layer.gradients()).collect()
    }

    fn gradients_mut(&mut self) -> Vec<&mut Tensor> {
        self.layers.iter_mut().flat_map(|layer| layer.gradients_mut()).collect()
    }

    fn zero_grad(&mut self) -> Result<()> {
        self.layers.iter_mut().try_for_each(|layer| layer.zero_grad())
    }

    fn to_device(&mut self, device: &Device) -> Result<()> {
        self.layers.iter_mut().try_for_each(|layer| layer.to_device(device))
    }
}
