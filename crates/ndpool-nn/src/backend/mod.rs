//! Every computation on tensors, each sent to the device that holds them. Callers have checked shapes and types.

mod cpu;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;

use crate::call::{Call, Record};
use crate::error::ensure;
use crate::{Cell, DType, Device, Tensor};
use ndpool::Result;
use ndpool::ndarray::{ArrayRef, Dimension};
use ndpool::raw::Goal;
use std::borrow::Cow;
use std::ops::Range;

/// Row-major cells, which clones share.
#[derive(Clone)]
pub(crate) enum Storage {
    Cpu(cpu::Cells),
    #[cfg(feature = "gpu")]
    Gpu(std::sync::Arc<gpu::Resident>),
}

impl Storage {
    pub fn device(&self) -> Device {
        match self {
            Self::Cpu(_) => Device::Cpu,
            #[cfg(feature = "gpu")]
            Self::Gpu(resident) => Device::Gpu(resident.device.clone()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
}

/// Moving an operand quietly would hide a copy in every step.
fn common_device<'a>(first: &Tensor, others: impl IntoIterator<Item = &'a Tensor>) -> Result<Device> {
    let device = first.device();
    for other in others {
        ensure!(Mismatch: other.device() == device, "{first:?} and {other:?} are on different devices: use to_device");
    }
    Ok(device)
}

pub(crate) fn from_vec<T: Cell>(cells: Vec<T>) -> Storage {
    cpu::store(cells)
}

pub(crate) fn from_array<T: Cell, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Storage> {
    let mut cells = cpu::allocate(array.len())?;
    match array.as_slice() {
        Some(row_major) => cells.extend_from_slice(row_major),
        None => array.iter().for_each(|&cell| cells.push(cell)),
    }
    Ok(cpu::store(cells))
}

pub(crate) fn read<T: Cell>(tensor: &Tensor) -> Result<Cow<'_, [T]>> {
    match tensor.device() {
        Device::Cpu => Ok(cpu::cells(tensor).into()),
        #[cfg(feature = "gpu")]
        Device::Gpu(_) => Ok(cpu::cells(&gpu::on_host(tensor)?).to_vec().into()),
    }
}

pub(crate) fn to_device(tensor: &Tensor, device: &Device) -> Result<Storage> {
    match (tensor.device(), device) {
        (Device::Cpu, Device::Cpu) => Ok(tensor.storage().clone()),
        #[cfg(feature = "gpu")]
        (Device::Gpu(from), Device::Gpu(to)) if from == *to => Ok(tensor.storage().clone()),
        #[cfg(feature = "gpu")]
        (Device::Gpu(_), _) => to_device(&gpu::on_host(tensor)?, device),
        #[cfg(feature = "gpu")]
        (Device::Cpu, Device::Gpu(device)) => device.upload(tensor),
    }
}

pub(crate) fn full(value: f64, len: usize, dtype: DType, device: &Device) -> Result<Storage> {
    match device {
        Device::Cpu => cpu::full(value, len, dtype),
        #[cfg(feature = "gpu")]
        Device::Gpu(device) => device.full(value, len, dtype),
    }
}

pub(crate) fn convert(tensor: &Tensor, dtype: DType) -> Result<Storage> {
    match tensor.device() {
        Device::Cpu => cpu::convert(tensor, dtype),
        #[cfg(feature = "gpu")]
        Device::Gpu(device) => device.convert(tensor, dtype),
    }
}

pub(crate) fn scale(tensor: &Tensor, factor: f64) -> Result<Storage> {
    match tensor.device() {
        Device::Cpu => cpu::scale(tensor, factor),
        #[cfg(feature = "gpu")]
        Device::Gpu(device) => device.scale(tensor, factor),
    }
}

pub(crate) fn combine(arithmetic: Arithmetic, first: &Tensor, second: &Tensor) -> Result<Storage> {
    match common_device(first, [second])? {
        Device::Cpu => cpu::combine(arithmetic, first, second),
        #[cfg(feature = "gpu")]
        Device::Gpu(device) => device.combine(arithmetic, first, second),
    }
}

pub(crate) fn concatenate(parts: &[&Tensor], axis: usize) -> Result<Storage> {
    match common_device(parts[0], parts.iter().copied())? {
        Device::Cpu => cpu::concatenate(parts, axis),
        #[cfg(feature = "gpu")]
        Device::Gpu(device) => device.concatenate(parts, axis),
    }
}

pub(crate) fn slice(tensor: &Tensor, axis: usize, range: Range<usize>) -> Result<Storage> {
    match tensor.device() {
        Device::Cpu => cpu::slice(tensor, axis, range),
        #[cfg(feature = "gpu")]
        Device::Gpu(device) => device.slice(tensor, axis, range),
    }
}

/// The output of a call, and what it was asked to record, unless that is nothing.
pub(crate) fn forward(call: &Call, input: &Tensor, record: Record) -> Result<(Tensor, Option<Tensor>)> {
    match common_device(input, call.tensors())? {
        Device::Cpu => cpu::forward(call, input, record),
        #[cfg(feature = "gpu")]
        Device::Gpu(device) => device.forward(call, input, record),
    }
}

/// The gradient of the input or of the weights, in the call's type, or that of `p`, in any. It has one axis.
pub(crate) fn gradient(call: &Call, goal: Goal, upstream: &Tensor) -> Result<Tensor> {
    match common_device(upstream, call.tensors())? {
        Device::Cpu => cpu::gradient(call, goal, upstream),
        #[cfg(feature = "gpu")]
        Device::Gpu(device) => device.gradient(call, goal, upstream),
    }
}
