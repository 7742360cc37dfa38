//! What joins pooling operators, on the GPU.

use super::GpuDevice;
use super::resident::{Spec, buffer};
use crate::backend::{Arithmetic, Storage, cpu};
use crate::{DType, Tensor};
use ndpool::Result;
use ndpool_wgpu::raw::{Cellwise, Rows, cellwise, join};
use ndpool_wgpu::wgpu::Buffer;
use std::ops::Range;
use std::sync::Arc;

impl GpuDevice {
    /// [`run`](Self::run), for one result of `len` cells.
    fn make(
        &self,
        operands: &[&Tensor],
        (len, dtype): (usize, DType),
        on_gpu: impl FnOnce() -> ndpool_wgpu::Result<Buffer>,
        on_cpu: impl Fn(&[Tensor]) -> Result<Storage> + Send + Sync + 'static,
    ) -> Result<Storage> {
        let on_cpu = Arc::new(move |operands: &[Tensor]| Ok(vec![Tensor::new(on_cpu(operands)?, &[len], dtype)]));
        Ok(self.run(operands, &[Spec::cells(&[len], dtype)], || Ok(vec![on_gpu()?]), on_cpu)?[0].storage().clone())
    }

    fn map<'a>(
        &self,
        operands: &[&Tensor],
        (len, dtype): (usize, DType),
        function: impl FnOnce() -> ndpool_wgpu::Result<Cellwise<'a>>,
        on_cpu: impl Fn(&[Tensor]) -> Result<Storage> + Send + Sync + 'static,
    ) -> Result<Storage> {
        self.make(operands, (len, dtype), || cellwise(&self.gpu, function()?, dtype.raw(), len), on_cpu)
    }

    pub(in crate::backend) fn full(&self, value: f64, len: usize, dtype: DType) -> Result<Storage> {
        self.map(&[], (len, dtype), || Ok(Cellwise::Fill(value)), move |_| cpu::full(value, len, dtype))
    }

    pub(in crate::backend) fn convert(&self, tensor: &Tensor, dtype: DType) -> Result<Storage> {
        let function = || Ok(Cellwise::Convert(buffer(tensor)?, tensor.dtype().raw()));
        self.map(&[tensor], (tensor.len(), dtype), function, move |host| cpu::convert(&host[0], dtype))
    }

    pub(in crate::backend) fn scale(&self, tensor: &Tensor, factor: f64) -> Result<Storage> {
        let function = || Ok(Cellwise::Scale(buffer(tensor)?, factor));
        self.map(&[tensor], (tensor.len(), tensor.dtype()), function, move |host| cpu::scale(&host[0], factor))
    }

    pub(in crate::backend) fn combine(
        &self,
        arithmetic: Arithmetic,
        first: &Tensor,
        second: &Tensor,
    ) -> Result<Storage> {
        let function = match arithmetic {
            Arithmetic::Add => Cellwise::Add,
            Arithmetic::Subtract => Cellwise::Subtract,
            Arithmetic::Multiply => Cellwise::Multiply,
        };
        let on_cpu = move |host: &[Tensor]| cpu::combine(arithmetic, &host[0], &host[1]);
        self.map(
            &[first, second],
            (first.len(), first.dtype()),
            || Ok(function(buffer(first)?, buffer(second)?)),
            on_cpu,
        )
    }

    pub(in crate::backend) fn concatenate(&self, parts: &[&Tensor], axis: usize) -> Result<Storage> {
        let ranges = parts.iter().map(|part| 0..part.shape()[axis]).collect();
        self.join(parts, axis, ranges, move |host| cpu::concatenate(&host.iter().collect::<Vec<_>>(), axis))
    }

    pub(in crate::backend) fn slice(&self, tensor: &Tensor, axis: usize, range: Range<usize>) -> Result<Storage> {
        self.join(&[tensor], axis, vec![range.clone()], move |host| cpu::slice(&host[0], axis, range.clone()))
    }

    /// Joins a range of each part along an axis.
    fn join(
        &self,
        parts: &[&Tensor],
        axis: usize,
        ranges: Vec<Range<usize>>,
        on_cpu: impl Fn(&[Tensor]) -> Result<Storage> + Send + Sync + 'static,
    ) -> Result<Storage> {
        let (shape, dtype) = (parts[0].shape(), parts[0].dtype());
        let (rows, step): (usize, usize) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        let on_gpu = || {
            let columns = parts.iter().zip(&ranges).map(|(part, range)| {
                let columns = range.start * step..range.end * step;
                Ok(Rows { buffer: buffer(part)?, row_len: part.shape()[axis] * step, columns })
            });
            join(&self.gpu, &columns.collect::<ndpool_wgpu::Result<Vec<_>>>()?, dtype.raw(), rows)
        };
        self.make(parts, (rows * step * ranges.iter().map(Range::len).sum::<usize>(), dtype), on_gpu, on_cpu)
    }
}
