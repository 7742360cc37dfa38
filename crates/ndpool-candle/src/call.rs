//! One run of an operator on candle's tensors, and its gradients.

use crate::Operands;
use crate::memory::{Order, Reading, cell_type, check_device, constant, reserve, written};
use candle_core::{CpuStorage, DType, Error, Result, Tensor, bail};
use ndpool::raw::{self, ByOperand, Goal, Operand, Operator, RawArgs, RawArray, RawPlan};
use ndpool::{Pool, Scratch, Unpool};
use std::mem::MaybeUninit;
use std::sync::Arc;

/// An operator with operands that have been checked. After its forward pass, it holds what its gradients need.
pub(crate) struct Call {
    pub plan: Arc<RawPlan>,
    /// In the plan's layout and type.
    pub input: Tensor,
    /// Row-major weights of the input's type, or `p` as an `f64`, with the goal that is their gradient.
    pub parameter: Option<(Goal, Tensor)>,
    seed: Option<u64>,
    /// Its shape, and row-major bytes with their axes in memory order.
    mask: Option<(Vec<usize>, Tensor)>,
    /// Row-major `i64`s.
    offsets: Option<Tensor>,
    /// Row-major `i64`s with their axes in memory order: what unpooling reads, or a forward pass wrote.
    indices: Option<Tensor>,
    /// What a forward pass saved instead of indices.
    picks: Option<Vec<MaybeUninit<u64>>>,
}

/// The plan for a tensor's shape, strides and type.
fn plan(operator: &Operator, input: &Tensor) -> Result<Arc<RawPlan>> {
    let strides = input.stride().iter().map(|&stride| stride as isize);
    operator.plan(input.dims(), strides, (cell_type(input.dtype())?, None)).map_err(Error::wrap)
}

impl Call {
    pub fn pool(
        input: &Tensor,
        pool: &Pool,
        Operands { weights, p, mask, offsets, seed }: Operands<'_>,
    ) -> Result<Self> {
        for (name, tensor) in
            [("the input", Some(input)), ("weights", weights), ("p", p), ("mask", mask), ("offsets", offsets)]
        {
            tensor.map_or(Ok(()), |tensor| check_device(name, tensor.device()))?;
        }
        let p = p.map(|p| p.to_dtype(DType::F64)).transpose()?;
        let plan = match &p {
            Some(p) if p.elem_count() != 1 => bail!("p must be a single cell, but has shape {:?}", p.dims()),
            Some(p) => plan(pool.clone().p(p.reshape(())?.to_scalar()?).operator(), input)?,
            None => plan(pool.operator(), input)?,
        };
        let mut parameter = None;
        if let Some(weights) = weights {
            plan.check_goal(Goal::WeightsGradient(Operand::Weights))
                .and(plan.expects(Operand::Weights, weights.dims()))
                .map_err(Error::wrap)?;
            parameter = Some((Goal::WeightsGradient(Operand::Weights), weights.to_dtype(input.dtype())?.contiguous()?));
        }
        if let Some(p) = p {
            plan.check_goal(Goal::PGradient).map_err(Error::wrap)?;
            parameter = Some((Goal::PGradient, p));
        }
        let mask = mask.map(|mask| {
            if !mask.dtype().is_int() && mask.ne(0u8)?.mul(&mask.ne(1u8)?)?.flatten_all()?.to_vec1::<u8>()?.contains(&1)
            {
                bail!("mask holds {:?}, so its cells must all be 0 or 1", mask.dtype());
            }
            let order = Order::of(&plan.expects(Operand::Mask, mask.dims()).map_err(Error::wrap)?.1);
            Ok((mask.dims().to_vec(), order.store(&mask.ne(0u8)?)?))
        });
        let offsets = offsets.map(|offsets| {
            if !offsets.dtype().is_int() {
                bail!("offsets must hold integers, but holds {:?}", offsets.dtype());
            }
            plan.expects(Operand::Offsets, offsets.dims()).map_err(Error::wrap)?;
            offsets.to_dtype(DType::I64)?.contiguous()
        });
        Ok(Self {
            mask: mask.transpose()?,
            offsets: offsets.transpose()?,
            plan,
            input: input.clone(),
            parameter,
            seed,
            indices: None,
            picks: None,
        })
    }

    pub fn unpool(input: &Tensor, unpool: &Unpool, indices: &Tensor) -> Result<Self> {
        check_device("the input", input.device())?;
        check_device("indices", indices.device())?;
        if !indices.dtype().is_int() {
            bail!("indices must hold integers, but holds {:?}", indices.dtype());
        }
        if indices.dims() != input.dims() {
            bail!("indices has shape {:?}, but the input has {:?}", indices.dims(), input.dims());
        }
        let plan = plan(unpool.operator(), input)?;
        let indices = Order::of(&plan.gradient_layout()).store(&indices.to_dtype(DType::I64)?)?;
        Ok(Self {
            plan,
            input: input.clone(),
            parameter: None,
            seed: None,
            mask: None,
            offsets: None,
            indices: Some(indices),
            picks: None,
        })
    }

    /// Whether autograd will follow the result.
    pub fn is_tracked(&self) -> bool {
        let learns = self.parameter.as_ref().is_some_and(|(_, parameter)| parameter.track_op());
        self.plan.check_goal(Goal::InputGradient).is_ok() && (learns || self.input.track_op())
    }

    /// The cells of the result, in the plan's layout.
    pub fn forward(&mut self, with_indices: bool) -> Result<CpuStorage> {
        let (layout, dtype) = (self.plan.output_layout(), self.plan.output_type());
        let len = layout.len();
        if with_indices {
            self.plan.check_indices().map_err(Error::wrap)?;
            let mut indices = reserve::<i64>(len)?;
            // SAFETY: there is room for an index for each output, and a run that succeeds writes them all.
            let output = unsafe {
                let output = self.run(RawArgs::default().with(Operand::Indices, indices.as_mut_ptr()), dtype, len)?;
                indices.set_len(len);
                output
            };
            self.indices = Some(constant(CpuStorage::I64(indices), Order::of(layout).arrange(layout.shape())));
            return Ok(output);
        }
        let words = (len * self.plan.saved_size()).div_ceil(size_of::<u64>());
        let mut picks = self.is_tracked().then(|| reserve(words)).transpose()?;
        picks.iter_mut().for_each(|picks| picks.resize_with(words, MaybeUninit::<u64>::uninit));
        let args =
            picks.iter_mut().fold(RawArgs::default(), |args, picks| args.with(Operand::Picks, picks.as_mut_ptr()));
        // SAFETY: the picks have the room that the plan asks for, and those are the type and size of its result.
        let output = unsafe { self.run(args, dtype, len)? };
        self.picks = picks;
        Ok(output)
    }

    /// The indices that the forward pass wrote.
    pub fn indices(&self) -> Result<Tensor> {
        Order::of(self.plan.output_layout()).restore(self.indices.clone().expect("the forward pass wrote indices"))
    }

    /// The gradient of the input or the parameter, given that of the result with its axes in memory order.
    pub fn gradient(&self, goal: Goal, upstream: &Tensor) -> Result<Tensor> {
        let (result, dtype) = (self.plan.output_layout(), self.plan.output_type());
        if upstream.elem_count() != result.len() {
            bail!("the gradient has shape {:?}, but the result has {:?}", upstream.dims(), result.shape());
        }
        let upstream = upstream.to_dtype(self.input.dtype())?.contiguous()?;
        let upstream = Reading::new(&upstream)?;
        let args = RawArgs { goal, ..RawArgs::default() }.with(Operand::Upstream, upstream.start);
        let args = self.picks.iter().fold(args, |args, picks| args.with(Operand::Picks, picks.as_ptr()));
        // SAFETY: the forward pass wrote the picks, and `upstream` is dense with the result's size and type, which for
        // floats is the input's. Each gradient has the size and type of its operand.
        let run = |dtype, len| unsafe { self.run(args, dtype, len) };
        match (goal, &self.parameter) {
            (Goal::PGradient, Some((_, p))) => Ok(constant(run(raw::DType::F64, 1)?, p.shape())),
            (Goal::WeightsGradient(_), Some((_, weights))) => {
                Ok(constant(run(dtype, weights.elem_count())?, weights.shape()))
            }
            _ => {
                let layout = self.plan.gradient_layout();
                let order = Order::of(&layout);
                order.restore(constant(run(dtype, layout.len())?, order.arrange(layout.shape())))
            }
        }
    }

    /// Runs the plan with the call's own operands, beside those of `args`.
    ///
    /// # Safety
    /// The arrays of `args` are valid for its goal, which has `len` cells of `dtype`.
    unsafe fn run(&self, args: RawArgs<'_>, dtype: raw::DType, len: usize) -> Result<CpuStorage> {
        let weights = self.parameter.as_ref().filter(|(goal, _)| *goal != Goal::PGradient);
        let own = ByOperand::default()
            .with(Operand::Input, (&self.input, self.input.dims()))
            .with(Operand::Weights, weights.map(|(_, weights)| (weights, weights.dims())))
            .with(Operand::Indices, self.indices.as_ref().map(|indices| (indices, indices.dims())))
            .with(Operand::Offsets, self.offsets.as_ref().map(|offsets| (offsets, offsets.dims())))
            .with(Operand::Mask, self.mask.as_ref().map(|(shape, mask)| (mask, &shape[..])));
        let locked = own.try_map(|_, &(tensor, shape)| Reading::new(tensor).map(|cells| (cells, shape)))?;
        let mut args = RawArgs { seed: self.seed, disposable: true, ..args };
        for (operand, (cells, shape)) in locked.iter() {
            args.arrays[operand] = Some(RawArray::new(cells.start, shape));
        }
        // SAFETY: the operands are locked, and in the layouts and types that the fields' comments state. The output is
        // new, and a run that succeeds writes every cell of it.
        unsafe {
            written(dtype, len, &mut |output| {
                Scratch::with_local(|scratch| self.plan.run(&args.with(Operand::Output, output), scratch))
                    .map_err(Error::wrap)
            })
        }
    }
}
