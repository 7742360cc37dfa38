//! Runs `ndpool-wgpu`'s plans on tensors.

use super::GpuDevice;
use super::backup::Recompute;
use super::resident::{Kind, Spec, buffer};
use crate::backend::cpu;
use crate::call::{Call, Record};
use crate::dtype::with_type;
use crate::operator::Operator;
use crate::{DType, Tensor};
use ndpool::Result;
use ndpool::raw::{Goal, Operand};
use ndpool_wgpu::raw::reuse;
use ndpool_wgpu::wgpu::Buffer;
use ndpool_wgpu::{Args, BackwardArgs, Plan};
use std::sync::{Arc, PoisonError};

/// How many plans a device keeps its compiled programs for. A graph is built anew for each step, so they cannot live
/// in its nodes.
const KEPT_PROGRAMS: usize = 64;

/// The operands of a pass: `first`, and those that the call holds. And the pass as a function of them on the CPU.
fn operands<'a>(
    call: &'a Call,
    first: &'a Tensor,
    pass: impl Fn(&Call, &Tensor) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Result<(Vec<&'a Tensor>, Recompute)> {
    let bare = call.with_tensors(std::iter::repeat(Tensor::from_vec::<f32>(Vec::new(), &[0])?));
    let on_cpu = move |host: &[Tensor]| pass(&bare.with_tensors(host[1..].iter().cloned()), &host[0]);
    Ok(([first].into_iter().chain(call.tensors()).collect(), Arc::new(on_cpu)))
}

impl GpuDevice {
    fn plan(&self, call: &Call) -> ndpool_wgpu::Result<Arc<Plan>> {
        if let Some((own, _)) = call.operands.all_weights().find(|&(own, _)| own != Operand::Weights) {
            return Err(ndpool_wgpu::Error::Unsupported(own.name().into()));
        }
        let mut plans = self.shared.plans.lock().unwrap_or_else(PoisonError::into_inner);
        let layout = call.plan.input_layout();
        let plan = match plans.iter().rposition(|(known, _)| Arc::ptr_eq(known, &call.plan)) {
            Some(place) => plans.remove(place).1,
            None => Arc::new(with_type!(call.dtype, T => match &call.operator {
                Operator::Pool(pool) => self.gpu.plan::<T>(pool, layout),
                Operator::Unpool(unpool) => self.gpu.plan_unpool::<T>(unpool, layout),
            })?),
        };
        plans.push((call.plan.clone(), plan.clone()));
        let stale = plans.len().saturating_sub(KEPT_PROGRAMS);
        plans.drain(..stale);
        Ok(plan)
    }

    fn allocate(&self, len: usize, dtype: DType) -> ndpool_wgpu::Result<Buffer> {
        reuse(&self.gpu, len * dtype.raw().size())
    }

    /// A call's mask as bytes on the GPU, with its shape.
    fn mask<'a>(&self, call: &'a Call) -> ndpool_wgpu::Result<Option<(Buffer, &'a [usize])>> {
        let Some((shape, cells)) = &call.mask else { return Ok(None) };
        Ok(Some((self.gpu.upload(&cells.iter().map(|&kept| u8::from(kept)).collect::<Vec<_>>())?, shape)))
    }

    pub(in crate::backend) fn forward(
        &self,
        call: &Call,
        input: &Tensor,
        record: Record,
    ) -> Result<(Tensor, Option<Tensor>)> {
        // The CPU must be able to repeat these draws.
        let mut call = call.clone();
        call.operands.seed = call.operands.seed.or_else(|| call.plan.fresh_seed());
        let record = if record == Record::Picks && call.plan.saved_size() == 0 { Record::Nothing } else { record };
        let shape = call.plan.output_layout().shape();
        let mut specs = vec![Spec::cells(shape, call.result_dtype())];
        if record != Record::Nothing {
            specs.push(Spec {
                shape,
                dtype: DType::I64,
                kind: if record == Record::Picks { Kind::Picks } else { Kind::Cells },
            });
        }
        let (operands, on_cpu) = operands(&call, input, move |call, input| {
            let (output, recorded) = cpu::forward(call, input, record)?;
            Ok([output].into_iter().chain(recorded).collect())
        })?;
        let mut results = self.run(&operands, &specs, || self.submit_forward(&call, input, record), on_cpu)?;
        Ok((results.remove(0), results.pop()))
    }

    fn submit_forward(&self, call: &Call, input: &Tensor, record: Record) -> ndpool_wgpu::Result<Vec<Buffer>> {
        let (plan, len) = (self.plan(call)?, call.plan.output_layout().len());
        let output = self.allocate(len, call.dtype)?;
        let recorded = match record {
            Record::Nothing => None,
            Record::Picks => Some(reuse(&self.gpu, plan.saved_bytes())?),
            Record::Indices => Some(self.allocate(len, DType::I64)?),
        };
        let mut args = Args::new(buffer(input)?, &output);
        if let Some(recorded) = &recorded {
            args = if record == Record::Picks { args.saving(recorded) } else { args.indices(recorded) };
        }
        if let Some(indices) = &call.indices {
            plan.check_indices(buffer(indices)?)?;
            args = args.at(buffer(indices)?);
        }
        if let Some(weights) = &call.operands.weights {
            args = args.weights(buffer(weights)?, weights.shape());
        }
        let mask = self.mask(call)?;
        args = mask.iter().fold(args, |args, (mask, shape)| args.mask(mask, shape));
        args = call.operands.seed.map_or(args, |seed| args.seed(seed));
        self.gpu.submit(|encoder| plan.record(encoder, args))?;
        Ok([output].into_iter().chain(recorded).collect())
    }

    pub(in crate::backend) fn gradient(&self, call: &Call, goal: Goal, upstream: &Tensor) -> Result<Tensor> {
        let (len, dtype) = match goal {
            Goal::PGradient => (1, if call.dtype == DType::F64 { DType::F64 } else { DType::F32 }),
            _ => (call.gradient_len(goal), call.dtype),
        };
        let (operands, on_cpu) = operands(call, upstream, move |call, upstream| {
            Ok(vec![cpu::gradient(call, goal, upstream)?.to_dtype(dtype)?])
        })?;
        let on_gpu = || {
            let (plan, gradient) = (self.plan(call)?, self.allocate(len, dtype)?);
            let mut args = BackwardArgs::only(goal, buffer(upstream)?, &gradient);
            if let Some(weights) = &call.operands.weights {
                args = args.weights(buffer(weights)?, weights.shape());
            }
            let mask = self.mask(call)?;
            args = mask.iter().fold(args, |args, (mask, shape)| args.mask(mask, shape));
            let given: [(_, fn(_, _) -> _); 3] = [
                (&call.input, BackwardArgs::input),
                (&call.indices, BackwardArgs::indices),
                (&call.picks, BackwardArgs::saved),
            ];
            for (tensor, give) in given {
                if let Some(tensor) = tensor {
                    args = give(args, buffer(tensor)?);
                }
            }
            self.gpu.submit(|encoder| plan.record_backward(encoder, args))?;
            Ok(vec![gradient])
        };
        Ok(self.run(&operands, &[Spec::cells(&[len], dtype)], on_gpu, on_cpu)?.remove(0))
    }
}
