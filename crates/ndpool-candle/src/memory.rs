//! candle's memory, as the core reads and writes it.

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, DType, Error, Result, Shape, Storage, StorageRef, Tensor, WithDType, bail};
use ndpool::{Element, Layout, bf16, f16, raw};
use std::cmp::Reverse;

/// Evaluates an expression with `$T` as the Rust type of each type that both candle and the core have. `Types` is
/// the enum of either.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr, $otherwise:expr) => {
        with_type!($dtype, $T => $body, $otherwise;
            U8 u8, U32 u32, I16 i16, I32 i32, I64 i64, F16 f16, BF16 bf16, F32 f32, F64 f64)
    };
    ($dtype:expr, $T:ident => $body:expr, $otherwise:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $(Types::$variant => {
                type $T = $type;
                $body
            })*
            _ => $otherwise,
        }
    };
}

pub(crate) fn cell_type(dtype: DType) -> Result<raw::DType> {
    use DType as Types;
    with_type!(dtype, T => Ok(<T as Element>::DTYPE), bail!("ndpool cannot pool tensors of {dtype:?}"))
}

pub(crate) fn check_device(name: &str, device: &candle_core::Device) -> Result<()> {
    if !device.is_cpu() {
        bail!("ndpool-candle runs on the CPU, but {name} is on {device:?}: move it with to_device(&Device::Cpu)");
    }
    Ok(())
}

/// A tensor's cells, which cannot be written or freed while this lives.
pub(crate) struct Reading<'a> {
    /// The cell whose indices are all 0.
    pub start: *const u8,
    _lock: StorageRef<'a>,
}

impl<'a> Reading<'a> {
    pub fn new(tensor: &'a Tensor) -> Result<Self> {
        use DType as Types;
        let (lock, layout) = tensor.storage_and_layout();
        let Storage::Cpu(storage) = &*lock else { bail!("ndpool-candle runs on the CPU") };
        // `Tensor::from_storage` does not check that a shape fits its storage.
        let steps = layout.dims().iter().zip(layout.stride());
        let last = steps.fold(layout.start_offset(), |last, (&len, &stride)| {
            last.saturating_add(len.saturating_sub(1).saturating_mul(stride))
        });
        let (start, len) = with_type!(tensor.dtype(), T => {
            let cells = storage.as_slice::<T>()?;
            (cells.as_ptr().wrapping_add(layout.start_offset()).cast(), cells.len())
        }, bail!("ndpool cannot read tensors of {:?}", tensor.dtype()));
        if last >= len && !layout.dims().contains(&0) {
            bail!("a tensor of shape {:?} reaches cell {last}, but its storage has {len}", layout.dims());
        }
        Ok(Self { start, _lock: lock })
    }
}

/// An empty vector with room for `len` cells.
pub(crate) fn reserve<T>(len: usize) -> Result<Vec<T>> {
    let mut cells = Vec::new();
    let refusal = |_| Error::wrap(ndpool::Error::OutOfMemory(len as u128 * size_of::<T>() as u128));
    cells.try_reserve_exact(len).map(|()| cells).map_err(refusal)
}

/// New storage, which is not zeroed before `write` fills it.
///
/// # Safety
/// If `write` succeeds, it has written `len` cells of `dtype` at its pointer.
pub(crate) unsafe fn written(
    dtype: raw::DType,
    len: usize,
    write: &mut dyn FnMut(*mut u8) -> Result<()>,
) -> Result<CpuStorage> {
    use raw::DType as Types;
    with_type!(dtype, T => {
        let mut cells = reserve::<T>(len)?;
        write(cells.as_mut_ptr().cast())?;
        // SAFETY: `write` has filled them, as the caller promised.
        unsafe { cells.set_len(len) };
        Ok(T::to_cpu_storage_owned(cells))
    }, bail!("the result would be {dtype}, which candle lacks: convert the input to I64 or to a float"))
}

/// The axes of a dense layout, from outermost to innermost in memory.
///
/// candle's operators make only row-major tensors. So a result is made with its axes in this order, and then permuted.
pub(crate) struct Order {
    /// `None` for row-major.
    axes: Option<Vec<usize>>,
}

impl Order {
    pub fn of(layout: &Layout) -> Self {
        let strides = layout.strides();
        let sorted = || {
            let mut axes: Vec<usize> = (0..strides.len()).collect();
            axes.sort_by_key(|&axis| Reverse(strides[axis]));
            axes
        };
        Self { axes: (!strides.is_sorted_by_key(Reverse)).then(sorted) }
    }

    /// A shape, with its axes in this order.
    pub fn arrange(&self, shape: &[usize]) -> Shape {
        self.axes.as_ref().map_or_else(|| shape.to_vec(), |axes| axes.iter().map(|&axis| shape[axis]).collect()).into()
    }

    /// A tensor with its axes in this order, and row-major: a copy only if they do not lie so.
    pub fn store(&self, tensor: &Tensor) -> Result<Tensor> {
        self.axes.as_deref().map_or_else(|| tensor.contiguous(), |axes| tensor.permute(axes)?.contiguous())
    }

    /// A view of a tensor whose axes are in this order, with each back in its place.
    pub fn restore(&self, stored: Tensor) -> Result<Tensor> {
        let Some(axes) = &self.axes else { return Ok(stored) };
        let mut places: Vec<usize> = (0..axes.len()).collect();
        places.sort_by_key(|&place| axes[place]);
        stored.permute(places)
    }
}

/// A row-major tensor that autograd does not follow.
pub(crate) fn constant(storage: CpuStorage, shape: impl Into<Shape>) -> Tensor {
    Tensor::from_storage(Storage::Cpu(storage), shape, BackpropOp::none(), false)
}

#[test]
fn another_device_is_refused() {
    let gpu = candle_core::Device::Cuda(candle_core::CudaDevice);
    let message = check_device("the input", &gpu).unwrap_err().to_string();
    assert!(message.contains("runs on the CPU, but the input is on Cuda"), "{message}");
}
