//! The layer of any pooling operator.

use super::cache::Cache;
use super::{Layer, Mode, common_methods};
use crate::call::{Call, Record};
use crate::operator::Operator;
use crate::{Operands, Tensor};
use ndpool::{Pool, Reduction, Result};

/// What a seed grows by from call to call: large and odd, so that layers with nearby seeds share no draws.
const SEED_STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// Any [`Pool`] as a layer. Its axes are `[2, 3]` for NCHW, and `[1, 2]` for NHWC.
///
/// Its parameters are the [weights](Operands::weights) of any kind or the [`p`](Operands::p) that it was given. Fractional windows
/// are placed afresh on each call. Stochastic pooling draws afresh in training and else gives its expectation, whatever
/// [`Pool::training`] says.
///
/// ```
/// use ndpool::{Pool, Window};
/// use ndpool_nn::{Layer, Mode, Operands, Pooling, Tensor};
///
/// let weights = Tensor::from_vec(vec![10.0f32, 1.0], &[2])?;
/// let mut layer = Pooling::with(Pool::weighted(Window::sliding([2])), Operands::new().weights(weights))?;
/// let output = layer.forward(&Tensor::from_vec(vec![1.0f32, 2.0], &[2])?, Mode::Training)?;
/// layer.backward(&output)?;
/// assert_eq!(*layer.gradients()[0].cells::<f32>()?, [12.0, 24.0]);
/// # Ok::<(), ndpool::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pooling {
    pool: Pool,
    /// The seed is that of the next call.
    operands: Operands<Tensor>,
    gradients: Vec<Tensor>,
    training: bool,
    cache: Cache<Call>,
}

impl Pooling {
    /// A layer with no parameters and no seed.
    pub fn new(pool: Pool) -> Self {
        Self { pool, operands: Operands::new(), gradients: vec![], training: true, cache: Cache::empty() }
    }

    /// A layer with parameters, which start as given, or with a seed.
    pub fn with(pool: Pool, operands: Operands<Tensor>) -> Result<Self> {
        let gradients = operands.learned().map(|parameter| parameter.full_like(0.0)).collect::<Result<_>>()?;
        Ok(Self { operands, gradients, ..Self::new(pool) })
    }

    /// Sets or removes the [mask](Operands::mask) of the calls to come.
    pub fn set_mask(&mut self, mask: Option<Tensor>) {
        self.operands.mask = mask;
    }

    /// Like [`forward`](Layer::forward), for a maximum or minimum, and with the
    /// [indices](Pool::forward_with_indices) that [`Unpooling`](crate::Unpooling) takes.
    pub fn forward_with_indices(&mut self, input: &Tensor, mode: Mode) -> Result<(Tensor, Tensor)> {
        let (output, indices) = self.run(input, mode, Record::Indices)?;
        Ok((output, indices.expect("the forward pass recorded indices")))
    }

    fn run(&mut self, input: &Tensor, mode: Mode, record: Record) -> Result<(Tensor, Option<Tensor>)> {
        let stochastic = self.pool.operator().is(Reduction::Stochastic);
        let draws = self.training && mode == Mode::Training;
        let pool = if stochastic { &self.pool.clone().training(draws) } else { &self.pool };
        let mut indices = None;
        let output = self.cache.forward(mode, || {
            Call::pool(pool, input, self.operands.clone(), record).inspect(|(_, call)| indices = call.indices.clone())
        })?;
        // An evaluation between two steps of training does not change what they draw.
        if draws || !stochastic {
            self.operands.seed = self.operands.seed.map(|seed| seed.wrapping_add(SEED_STEP));
        }
        Ok((output, indices))
    }
}

impl Layer for Pooling {
    common_methods!("Pooling");

    fn forward(&mut self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        let record = if mode == Mode::Training { Record::Picks } else { Record::Nothing };
        Ok(self.run(input, mode, record)?.0)
    }

    fn backward(&mut self, upstream: &Tensor) -> Result<Tensor> {
        let call = self.cache.for_backward(self.name(), upstream)?;
        let of_input = call.input_gradient(upstream)?;
        let sums = self.gradients.iter().zip(call.operand_gradients(upstream)).map(|(sum, gradient)| {
            let gradient = gradient()?;
            sum.check("the gradient since zero_grad", "its parameter", gradient.shape(), gradient.dtype())?;
            sum.add(&gradient)
        });
        self.gradients = sums.collect::<Result<_>>()?;
        Ok(of_input)
    }

    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Operator::Pool(self.pool.clone()).output_shape(input)
    }

    fn set_training(&mut self, training: bool) {
        self.training = training;
    }

    fn parameters(&self) -> Vec<&Tensor> {
        self.operands.learned().collect()
    }

    fn parameters_mut(&mut self) -> Vec<&mut Tensor> {
        self.operands.learned_mut().collect()
    }

    fn gradients(&self) -> Vec<&Tensor> {
        self.gradients.iter().collect()
    }

    fn gradients_mut(&mut self) -> Vec<&mut Tensor> {
        self.gradients.iter_mut().collect()
    }
}
