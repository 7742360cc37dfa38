//! One run of an operator on tensors, and its gradients. Layers and graph nodes both go through here.

use crate::dtype::{Sealed, with_type};
use crate::error::ensure;
use crate::operator::Operator;
use crate::{DType, Operands, Tensor, backend};
use ndpool::raw::{Goal, Operand, RawPlan};
use ndpool::{Pool, Reduction, Result, Unpool};
use std::fmt;
use std::sync::Arc;

/// What a forward pass records of the cell that each window chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Record {
    Nothing,
    /// What the gradient needs, in the back end's own format.
    Picks,
    /// Indices, which serve the gradient too.
    Indices,
}

/// An operator with operands that have been checked. After its forward pass, it holds what its gradients need.
#[derive(Clone)]
pub(crate) struct Call {
    pub operator: Operator,
    pub plan: Arc<RawPlan>,
    pub dtype: DType,
    pub operands: Operands<Tensor>,
    /// The mask's shape, and its cells as the core reads them.
    pub mask: Option<(Vec<usize>, Arc<[bool]>)>,
    /// Kept only if a gradient reads it.
    pub input: Option<Tensor>,
    /// What unpooling reads, or a forward pass has recorded.
    pub indices: Option<Tensor>,
    pub picks: Option<Tensor>,
}

impl Call {
    pub fn pool(pool: &Pool, input: &Tensor, operands: Operands<Tensor>, record: Record) -> Result<(Tensor, Self)> {
        let mut pool = pool.clone();
        if let Some(p) = &operands.p {
            p.check_float("p")?;
            ensure!(p.len() == 1, "p must be a single cell, but has shape {:?}", p.shape());
            pool = pool.p(p.item()?);
        }
        let call = Self::new(Operator::Pool(pool), input, operands)?;
        for (operand, weights) in call.operands.all_weights() {
            call.plan.check_goal(Goal::WeightsGradient(operand))?;
            call.plan.expects(operand, weights.shape())?;
            match operand {
                Operand::AxisWeights => weights.check_float(operand.name())?,
                _ => weights.check(operand.name(), "the input", weights.shape(), input.dtype())?,
            }
        }
        if call.operands.p.is_some() {
            call.plan.check_goal(Goal::PGradient)?;
        }
        if record == Record::Indices {
            call.plan.check_indices()?;
        }
        call.forward(input, record)
    }

    pub fn unpool(unpool: &Unpool, input: &Tensor, indices: &Tensor) -> Result<(Tensor, Self)> {
        let dtype = indices.dtype();
        ensure!(Mismatch: dtype == DType::I64, "indices must hold {}, but holds {dtype}", DType::I64);
        indices.check("indices", "the input", input.shape(), dtype)?;
        let call = Self::new(Operator::Unpool(unpool.clone()), input, Operands::new())?;
        Self { indices: Some(indices.clone()), ..call }.forward(input, Record::Nothing)
    }

    fn new(operator: Operator, input: &Tensor, mut operands: Operands<Tensor>) -> Result<Self> {
        if !operator.is(Reduction::Mode) && !operator.is(Reduction::Count) {
            input.check_float("the input")?;
        }
        let plan = operator.plan(input.shape(), input.dtype())?;
        let kept = (plan.needs_input() || operands.all_weights().next().is_some()).then(|| input.clone());
        let mask = operands.mask.take().map(|mask| {
            plan.expects(Operand::Mask, mask.shape())?;
            Ok((mask.shape().to_vec(), kept_cells(&mask)?))
        });
        Ok(Self {
            mask: mask.transpose()?,
            operator,
            plan,
            dtype: input.dtype(),
            operands,
            input: kept,
            indices: None,
            picks: None,
        })
    }

    fn forward(mut self, input: &Tensor, record: Record) -> Result<(Tensor, Self)> {
        let (output, recorded) = backend::forward(&self, input, record)?;
        match record {
            Record::Nothing => {}
            Record::Picks => self.picks = recorded,
            Record::Indices => self.indices = recorded,
        }
        Ok((output, self))
    }

    /// All that it holds.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.operands.learned().chain([&self.input, &self.indices, &self.picks].into_iter().flatten())
    }

    /// A copy with these in the places of its [`tensors`](Self::tensors).
    #[cfg(feature = "gpu")]
    pub fn with_tensors(&self, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        let mut call = self.clone();
        let rest = [&mut call.input, &mut call.indices, &mut call.picks].into_iter().flatten();
        call.operands.learned_mut().chain(rest).zip(tensors).for_each(|(place, tensor)| *place = tensor);
        call
    }

    /// The indices of a forward pass that recorded them.
    pub fn recorded_indices(&self) -> Tensor {
        self.indices.clone().expect("the forward pass recorded indices")
    }

    pub fn input_gradient(&self, upstream: &Tensor) -> Result<Tensor> {
        self.gradient(Goal::InputGradient, upstream, self.plan.input_layout().shape())
    }

    /// For each of the [learned](Operands::learned) operands, what computes its gradient.
    pub fn operand_gradients(&self, upstream: &Tensor) -> impl Iterator<Item = impl FnOnce() -> Result<Tensor>> {
        let goals = self.operands.all_weights().map(|(own, _)| Goal::WeightsGradient(own)).chain([Goal::PGradient]);
        goals.zip(self.operands.learned()).map(move |(goal, operand)| {
            move || self.gradient(goal, upstream, operand.shape())?.to_dtype(operand.dtype())
        })
    }

    /// That of its output.
    pub fn result_dtype(&self) -> DType {
        if self.operator.is(Reduction::Count) { DType::I64 } else { self.dtype }
    }

    /// The cells of the gradient of its input or of some weights.
    pub fn gradient_len(&self, goal: Goal) -> usize {
        let weights = self.operands.all_weights().find(|&(own, _)| goal == Goal::WeightsGradient(own));
        weights.map_or(self.plan.input_layout().len(), |(_, weights)| weights.len())
    }

    fn gradient(&self, goal: Goal, upstream: &Tensor, shape: &[usize]) -> Result<Tensor> {
        self.plan.check_goal(goal)?;
        upstream.check("the gradient", "the output", self.plan.output_layout().shape(), self.dtype)?;
        backend::gradient(self, goal, upstream)?.reshape(shape)
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("operator", &self.operator).finish_non_exhaustive()
    }
}

/// Which cells a mask keeps.
fn kept_cells(mask: &Tensor) -> Result<Arc<[bool]>> {
    let is_kept = |cell: f64| {
        let is_flag = mask.dtype() == DType::I64 || cell == 0.0 || cell == 1.0;
        ensure!(is_flag, "mask holds {cell}, but its floats must all be 0 or 1");
        Ok(cell != 0.0)
    };
    with_type!(mask.dtype(), T => mask.cells::<T>()?.iter().map(|&cell| is_kept(cell.widen())).collect())
}
