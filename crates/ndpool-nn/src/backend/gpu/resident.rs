//! The cells of a tensor on a GPU, and the one way in which an operation runs there or falls back.

use super::backup::{Backup, Recompute};
use super::{Fallback, GpuDevice};
use crate::backend::{Storage, cpu};
use crate::dtype::with_type;
use crate::{DType, Tensor};
use ndpool::Result;
use ndpool_wgpu::wgpu::Buffer;
use std::sync::{Arc, OnceLock};

/// It has a buffer, a backup, or both.
pub(crate) struct Resident {
    pub device: GpuDevice,
    /// What the CPU computed gets one when the GPU first needs it.
    buffer: OnceLock<Buffer>,
    /// There is one if the device falls back.
    backup: Option<Arc<Backup>>,
    kind: Kind,
}

impl Drop for Resident {
    fn drop(&mut self) {
        // An operation holds its operands until it has submitted its work.
        self.buffer.take().into_iter().for_each(|buffer| ndpool_wgpu::raw::recycle(&self.device.gpu, buffer));
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Cells,
    /// Each back end has its own format for these, so they cannot be copied from one to the other.
    Picks,
}

/// A result of an operation, as it is on the GPU.
pub(super) struct Spec<'a> {
    pub shape: &'a [usize],
    pub dtype: DType,
    pub kind: Kind,
}

impl<'a> Spec<'a> {
    pub fn cells(shape: &'a [usize], dtype: DType) -> Self {
        Self { shape, dtype, kind: Kind::Cells }
    }
}

fn resident(tensor: &Tensor) -> &Resident {
    let Storage::Gpu(resident) = tensor.storage() else { unreachable!("the tensor's device has been checked") };
    resident
}

/// The shape that a tensor's cells have on the CPU too.
fn portable_shape(tensor: &Tensor) -> Option<&[usize]> {
    (resident(tensor).kind == Kind::Cells).then(|| tensor.shape())
}

/// A tensor of a GPU, on the CPU.
pub(crate) fn on_host(tensor: &Tensor) -> Result<Tensor> {
    let Resident { device, buffer, backup, kind } = resident(tensor);
    let restore = || backup.as_ref().expect("the device falls back").restore(portable_shape(tensor));
    let at_hand = backup.as_ref().is_some_and(|backup| backup.is_root());
    match buffer.get() {
        Some(buffer) if !at_hand && *kind == Kind::Cells => {
            device.download(buffer, tensor.shape(), tensor.dtype()).or_else(|why| device.fall_back(why, restore))
        }
        _ => restore(),
    }
}

/// The buffer of a tensor of a GPU.
pub(super) fn buffer(tensor: &Tensor) -> ndpool_wgpu::Result<&Buffer> {
    let Resident { device, buffer, .. } = resident(tensor);
    if let Some(buffer) = buffer.get() {
        return Ok(buffer);
    }
    let uploaded = device.new_buffer(&on_host(tensor)?)?;
    Ok(buffer.get_or_init(|| uploaded))
}

impl GpuDevice {
    fn new_buffer(&self, host: &Tensor) -> ndpool_wgpu::Result<Buffer> {
        with_type!(host.dtype(), T => self.gpu.upload(cpu::cells::<T>(host)))
    }

    fn download(&self, buffer: &Buffer, shape: &[usize], dtype: DType) -> ndpool_wgpu::Result<Tensor> {
        Ok(with_type!(dtype, T => Tensor::from_vec(self.gpu.download::<T>(buffer, shape.iter().product())?, shape)?))
    }

    fn store(&self, buffer: Option<Buffer>, backup: Option<Arc<Backup>>, kind: Kind) -> Storage {
        let buffer = buffer.map_or_else(OnceLock::new, OnceLock::from);
        Storage::Gpu(Arc::new(Resident { device: self.clone(), buffer, backup, kind }))
    }

    /// The cells of a tensor of the CPU, on this device.
    pub(in crate::backend) fn upload(&self, host: &Tensor) -> Result<Storage> {
        let buffer = self.new_buffer(host).map(Some).or_else(|why| self.fall_back(why, || Ok(None)))?;
        let backup = (self.fallback == Fallback::Cpu).then(|| Backup::held(host.clone()));
        Ok(self.store(buffer, backup, Kind::Cells))
    }

    /// Makes the results of `specs` from `operands`, by `on_gpu` or else by `on_cpu`. Either way they belong to this
    /// device, so the next operation tries the GPU again. `on_cpu` is given the operands, and must hold no tensor of a
    /// GPU itself, since it may be kept.
    pub(super) fn run(
        &self,
        operands: &[&Tensor],
        specs: &[Spec<'_>],
        on_gpu: impl FnOnce() -> ndpool_wgpu::Result<Vec<Buffer>>,
        on_cpu: Recompute,
    ) -> Result<Vec<Tensor>> {
        let instead = || {
            let results = on_cpu(&operands.iter().map(|operand| on_host(operand)).collect::<Result<Vec<_>>>()?)?;
            let adopt = |(host, spec): (Tensor, &Spec<'_>)| {
                Tensor::new(self.store(None, Some(Backup::held(host)), spec.kind), spec.shape, spec.dtype)
            };
            Ok(results.into_iter().zip(specs).map(adopt).collect())
        };
        // The gradient of what fell back follows it.
        if operands
            .iter()
            .map(|operand| resident(operand))
            .any(|each| each.kind == Kind::Picks && each.buffer.get().is_none())
        {
            return instead();
        }
        let buffers = match on_gpu() {
            Ok(buffers) => buffers,
            Err(why) => return self.fall_back(why, instead),
        };
        let result = |(index, (buffer, spec)): (usize, (Buffer, &Spec<'_>))| {
            let backup = self.backup(operands, &on_cpu, index, &buffer, spec)?;
            Ok(Tensor::new(self.store(Some(buffer), backup, spec.kind), spec.shape, spec.dtype))
        };
        buffers.into_iter().zip(specs).enumerate().map(result).collect()
    }

    fn backup(
        &self,
        operands: &[&Tensor],
        on_cpu: &Recompute,
        index: usize,
        buffer: &Buffer,
        spec: &Spec<'_>,
    ) -> Result<Option<Arc<Backup>>> {
        if self.fallback != Fallback::Cpu {
            return Ok(None);
        }
        let operand = |tensor: &&Tensor| {
            (resident(tensor).backup.clone().expect("the device falls back"), portable_shape(tensor).map(<[_]>::to_vec))
        };
        let backup = Backup::derived(on_cpu.clone(), operands.iter().map(operand).collect(), index);
        if !backup.is_heavy(buffer.size() as usize) || spec.kind == Kind::Picks {
            return Ok(Some(backup));
        }
        let copy = self.download(buffer, spec.shape, spec.dtype);
        Ok(Some(Backup::held(copy.or_else(|why| self.fall_back(why, || backup.restore(Some(spec.shape))))?)))
    }
}
