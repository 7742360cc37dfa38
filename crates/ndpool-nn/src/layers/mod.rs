//! Layers: what they have in common, and each kind.

mod cache;
mod pooling;
mod sequential;
mod shapes;
mod unpooling;

pub use pooling::Pooling;
pub use sequential::Sequential;
pub use shapes::{Flatten, Reshape};
pub use unpooling::Unpooling;

use crate::{Device, Tensor};
use ndpool::Result;
use std::fmt::Debug;

/// What a forward pass is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It keeps what a backward pass needs.
    Training,
    /// It keeps nothing, and stochastic pooling layers give their expectation.
    Inference,
}

/// A step of a network, with its parameters and their gradients.
pub trait Layer: Debug + Send + Sync {
    /// What kind of layer this is.
    fn name(&self) -> &str;

    /// Computes the output. It forgets any earlier forward pass, also if it fails.
    fn forward(&mut self, input: &Tensor, mode: Mode) -> Result<Tensor>;

    /// Turns the gradient of the last output into that of its input, and adds to the [gradients](Self::gradients) of
    /// the parameters. The last forward pass must have been in [`Mode::Training`].
    fn backward(&mut self, upstream: &Tensor) -> Result<Tensor>;

    /// The shape of the output for an input of this shape.
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>>;

    /// Whether the layer behaves as in training when it is given [`Mode::Training`]. It does at first.
    fn training(&self) -> bool;

    /// With `false`, the layer computes as in inference in either mode, and [`Mode::Training`] differentiates that.
    fn set_training(&mut self, training: bool);

    /// A copy, without what the last forward pass kept.
    fn clone_boxed(&self) -> Box<dyn Layer>;

    /// The tensors that are learned.
    fn parameters(&self) -> Vec<&Tensor> {
        Vec::new()
    }

    /// The [parameters](Self::parameters), for an optimiser to replace.
    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        Vec::new()
    }

    /// For each parameter, the sum of its gradients since [`zero_grad`](Self::zero_grad).
    fn gradients(&self) -> Vec<&Tensor> {
        Vec::new()
    }

    /// The [gradients](Self::gradients), to clip or to scale.
    fn gradients_mut(&mut self) -> Vec<&mut Tensor> {
        Vec::new()
    }

    /// Sets each gradient to zeros of its parameter's shape and type.
    fn zero_grad(&mut self) -> Result<()> {
        let zeros: Vec<Tensor> = self.parameters().iter().map(|each| each.full_like(0.0)).collect::<Result<_>>()?;
        self.gradients_mut().into_iter().zip(zeros).for_each(|(gradient, zeros)| *gradient = zeros);
        Ok(())
    }

    /// The number of cells in all the parameters.
    fn num_parameters(&self) -> usize {
        self.parameters().iter().map(|parameter| parameter.len()).sum()
    }

    /// Moves the layer's tensors to a device.
    fn to_device(&mut self, device: &Device) -> Result<()> {
        move_all(self.parameters_mut(), device)?;
        move_all(self.gradients_mut(), device)
    }
}

impl Clone for Box<dyn Layer> {
    fn clone(&self) -> Self {
        self.clone_boxed()
    }
}

fn move_all<'a>(tensors: impl IntoIterator<Item = &'a mut Tensor>, device: &Device) -> Result<()> {
    tensors.into_iter().try_for_each(|tensor| tensor.to_device(device).map(|moved| *tensor = moved))
}

/// The methods that are the same for each `Clone` layer with a field `training`.
macro_rules! common_methods {
    ($name:literal) => {
        fn name(&self) -> &str {
            $name
        }

        fn training(&self) -> bool {
            self.training
        }

        fn clone_boxed(&self) -> Box<dyn Layer> {
            Box::new(self.clone())
        }
    };
}

use common_methods;
