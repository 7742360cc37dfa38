//! Every computation on tensors, each sent to the device that holds them. Callers have checked shapes and types.

mod cpu;

use crate::call::{Call, Record};
use crate::{Cell, DType, Device, Tensor};
use ndpool::Result;
use ndpool::raw::Goal;
use std::borrow::Cow;
use std::ops::Range;

/// Row-major cells, which clones share.
#[derive(Clone)]
pub(crate) enum Storage {
    Cpu(cpu::Cells),
}

impl Storage {
    pub fn device(&self) -> Device {
        match self {
            Self::Cpu(_) => Device::Cpu,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
}

pub(crate) fn from_vec<T: Cell>(cells: Vec<T>) -> Storage {
    cpu::store(cells)
}

pub(crate) fn read<T: Cell>(tensor: &Tensor) -> Result<Cow<'_, [T]>> {
    match tensor.device() {
        Device::Cpu => Ok(cpu::cells(tensor).into()),
    }
}

pub(crate) fn to_device(tensor: &Tensor, device: &Device) -> Result<Storage> {
    match (tensor.device(), device) {
        (Device::Cpu, Device::Cpu) => Ok(tensor.storage().clone()),
    }
}

pub(crate) fn full(value: f64, len: usize, dtype: DType, device: &Device) -> Result<Storage> {
    match device {
        Device::Cpu => cpu::full(value, len, dtype),
    }
}

pub(crate) fn convert(tensor: &Tensor, dtype: DType) -> Result<Storage> {
    match tensor.device() {
        Device::Cpu => cpu::convert(tensor, dtype),
    }
}

pub(crate) fn scale(tensor: &Tensor, factor: f64) -> Result<Storage> {
    match tensor.device() {
        Device::Cpu => cpu::scale(tensor, factor),
    }
}

pub(crate) fn combine(arithmetic: Arithmetic, first: &Tensor, second: &Tensor) -> Result<Storage> {
    match first.device() {
        Device::Cpu => cpu::combine(arithmetic, first, second),
    }
}

pub(crate) fn concatenate(parts: &[&Tensor], axis: usize) -> Result<Storage> {
    match parts[0].device() {
        Device::Cpu => cpu::concatenate(parts, axis),
    }
}

pub(crate) fn slice(tensor: &Tensor, axis: usize, range: Range<usize>) -> Result<Storage> {
    match tensor.device() {
        Device::Cpu => cpu::slice(tensor, axis, range),
    }
}

/// The output of a call, and what it was asked to record, unless that is nothing.
pub(crate) fn forward(call: &Call, input: &Tensor, record: Record) -> Result<(Tensor, Option<Tensor>)> {
    match input.device() {
        Device::Cpu => cpu::forward(call, input, record),
    }
}

/// The gradient of the input or of the weights, in the call's type, or that of `p`, as an `f64`.
pub(crate) fn gradient(call: &Call, goal: Goal, upstream: &Tensor) -> Result<Storage> {
    match upstream.device() {
        Device::Cpu => cpu::gradient(call, goal, upstream),
    }
}
