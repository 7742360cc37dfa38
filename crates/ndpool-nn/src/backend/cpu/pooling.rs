//! Runs the core's plans on tensors, into memory that is not zeroed first.

use super::memory::{allocate, cells, store};
use crate::backend::Storage;
use crate::call::{Call, Record};
use crate::dtype::with_type;
use crate::{DType, Tensor};
use ndpool::raw::{Goal, Operand, RawArgs};
use ndpool::{Result, Scratch};

pub(crate) fn forward(call: &Call, input: &Tensor, record: Record) -> Result<(Tensor, Option<Tensor>)> {
    let (shape, len) = (call.plan.output_layout().shape(), call.plan.output_layout().len());
    let words = match record {
        Record::Nothing => 0,
        Record::Picks => saved_words(call),
        Record::Indices => len,
    };
    let mut recorded = allocate::<i64>(words)?;
    // Picks may fill only part of the last word.
    recorded.spare_capacity_mut()[..words].last_mut().map(|last| last.write(0));
    let mut args = arguments(call, Some(input));
    match record {
        Record::Nothing => {}
        Record::Picks => args = args.with(Operand::Picks, recorded.as_mut_ptr()),
        Record::Indices => args = args.with(Operand::Indices, recorded.as_mut_ptr()),
    }
    // SAFETY: `arguments` checked what is read, and `recorded` has room for what the plan records, all of which a run
    // that succeeds has written.
    let output = unsafe {
        let output = run(call, args, len, call.result_dtype())?;
        recorded.set_len(words);
        output
    };
    let recorded = match record {
        Record::Nothing => None,
        Record::Picks => Some(Tensor::from_vec(recorded, &[words])?),
        Record::Indices => Some(Tensor::from_vec(recorded, shape)?),
    };
    Ok((Tensor::new(output, shape, call.result_dtype()), recorded))
}

pub(crate) fn gradient(call: &Call, goal: Goal, upstream: &Tensor) -> Result<Tensor> {
    let upstream = start(upstream, call.dtype, call.plan.output_layout().len());
    let args = RawArgs { goal, ..arguments(call, call.input.as_ref()) }.with(Operand::Upstream, upstream);
    let (len, dtype) = match goal {
        Goal::PGradient => (1, DType::F64),
        _ => (call.gradient_len(goal), call.dtype),
    };
    // SAFETY: `arguments` and `start` checked what is read, and those are the size and type of the goal.
    Ok(Tensor::new(unsafe { run(call, args, len, dtype) }?, &[len], dtype))
}

fn saved_words(call: &Call) -> usize {
    (call.plan.output_layout().len() * call.plan.saved_size()).div_ceil(size_of::<i64>())
}

/// All that a run reads but the upstream gradient and the weights along each axis.
fn arguments<'a>(call: &'a Call, input: Option<&'a Tensor>) -> RawArgs<'a> {
    let Call { plan, dtype, operands, .. } = call;
    let indexed = if plan.unpools() { plan.input_layout() } else { plan.output_layout() };
    let array =
        |tensor: Option<&'a Tensor>, dtype, len| tensor.map(|tensor| (start(tensor, dtype, len), tensor.shape()));
    let weights =
        |weights: &'a Option<Tensor>| array(weights.as_ref(), *dtype, weights.as_ref().map_or(0, Tensor::len));
    RawArgs { seed: operands.seed, ..RawArgs::default() }
        .with_shaped(Operand::Input, array(input, *dtype, plan.input_layout().len()))
        .with_shaped(Operand::Indices, array(call.indices.as_ref(), DType::I64, indexed.len()))
        .with_shaped(Operand::Picks, array(call.picks.as_ref(), DType::I64, saved_words(call)))
        .with_shaped(Operand::Weights, weights(&operands.weights))
        .with_shaped(Operand::CellWeights, weights(&operands.cell_weights))
        .with_shaped(Operand::Mask, call.mask.as_ref().map(|(shape, cells)| (cells.as_ptr(), &shape[..])))
}

/// Where a tensor's cells start. It checks their type and number again, so that safety rests on this file alone.
fn start(tensor: &Tensor, dtype: DType, len: usize) -> *const u8 {
    with_type!(dtype, T => cells::<T>(tensor)[..len].as_ptr().cast())
}

/// # Safety
/// `args` are valid for the call's plan but for their output, which has `len` cells of `dtype`.
unsafe fn run(call: &Call, args: RawArgs<'_>, len: usize, dtype: DType) -> Result<Storage> {
    let doubles = call.operands.axis_weights.as_ref().map(|weights| weights.to_dtype(DType::F64)).transpose()?;
    let doubles = doubles.as_ref().map(|weights| (start(weights, DType::F64, weights.len()), weights.shape()));
    let args = args.with_shaped(Operand::AxisWeights, doubles);
    with_type!(dtype, T => {
        let mut output = allocate::<T>(len)?;
        let args = RawArgs { disposable: true, ..args }.with(Operand::Output, output.as_mut_ptr());
        // SAFETY: the output is new, so it overlaps nothing, and a run that succeeds writes every cell of it.
        unsafe {
            Scratch::with_local(|scratch| call.plan.run(&args, scratch))?;
            output.set_len(len);
        }
        Ok(store(output))
    })
}
