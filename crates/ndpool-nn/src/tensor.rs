//! An immutable array. Its methods check their arguments, and leave the work to the back end.

use crate::backend::{self, Arithmetic, Storage};
use crate::error::ensure;
use crate::{Cell, DType, Device};
use ndpool::ndarray::{Array, ArrayRef, ArrayView, CowArray, Dimension, IxDyn};
use ndpool::{Error, Result};
use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

/// An immutable row-major array on a [`Device`]. Clones and reshapes share their cells.
///
/// ```
/// use ndpool_nn::Tensor;
///
/// let row = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[4])?;
/// let square = row.scale(0.5)?.reshape(&[2, 2])?;
/// assert_eq!(*square.cells::<f32>()?, [0.5, 1.0, 1.5, 2.0]);
/// # Ok::<(), ndpool::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    shape: Vec<usize>,
    dtype: DType,
    storage: Storage,
}

/// The number of cells of a shape. Every product of some of its lengths fits a `usize` too.
pub(crate) fn count(shape: &[usize]) -> Result<usize> {
    match shape.iter().try_fold(1usize, |cells, &len| cells.checked_mul(len.max(1))) {
        Some(_) => Ok(shape.iter().product()),
        None => Err(Error::Invalid(format!("shape {shape:?} has more cells than can be addressed"))),
    }
}

/// The place of an axis that may count from the end.
pub(crate) fn axis_of(name: &str, axis: isize, shape: &[usize]) -> Result<usize> {
    let rank = shape.len();
    let place = if axis < 0 { rank.wrapping_add_signed(axis) } else { axis as usize };
    ensure!(place < rank, "{name} is {axis}, but shape {shape:?} has only {rank} axes");
    Ok(place)
}

impl Tensor {
    /// `storage` has the cells of this shape and type.
    pub(crate) fn new(storage: Storage, shape: &[usize], dtype: DType) -> Self {
        Self { shape: shape.to_vec(), dtype, storage }
    }

    /// A tensor on the CPU that takes over these row-major cells.
    pub fn from_vec<T: Cell>(cells: Vec<T>, shape: &[usize]) -> Result<Self> {
        let len = count(shape)?;
        ensure!(cells.len() == len, "there are {} cells, but shape {shape:?} has {len}", cells.len());
        Ok(Self::new(backend::from_vec(cells), shape, T::TYPE))
    }

    /// A tensor on the CPU with a copy of an `ndarray`'s cells, which may have any strides.
    ///
    /// ```
    /// use ndpool::ndarray::array;
    /// use ndpool_nn::Tensor;
    ///
    /// let tensor = Tensor::from_array(&array![[1.0f32, 2.0], [3.0, 4.0]].t())?;
    /// assert_eq!(tensor.to_array::<f32>()?, array![[1.0, 3.0], [2.0, 4.0]].into_dyn());
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    pub fn from_array<T: Cell, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Self> {
        Ok(Self::new(backend::from_array(array)?, array.shape(), T::TYPE))
    }

    /// A tensor whose cells are all `value`, rounded to `dtype`.
    pub fn full(value: f64, shape: &[usize], dtype: DType, device: &Device) -> Result<Self> {
        Ok(Self::new(backend::full(value, count(shape)?, dtype, device)?, shape, dtype))
    }

    pub(crate) fn full_like(&self, value: f64) -> Result<Self> {
        Self::full(value, &self.shape, self.dtype, &self.device())
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of cells.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type of the cells.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the cells are.
    pub fn device(&self) -> Device {
        self.storage.device()
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The cells, row-major, which must be of type `T`. Those on the CPU are borrowed.
    pub fn cells<T: Cell>(&self) -> Result<Cow<'_, [T]>> {
        ensure!(Mismatch: T::TYPE == self.dtype, "the tensor holds {}, not {}", self.dtype, T::TYPE);
        backend::read(self)
    }

    /// The tensor as an `ndarray`, whose cells must be of type `T`. Those on the CPU are borrowed.
    pub fn to_array<T: Cell>(&self) -> Result<CowArray<'_, T, IxDyn>> {
        let array = match self.cells()? {
            Cow::Borrowed(cells) => ArrayView::from_shape(self.shape(), cells).map(CowArray::from),
            Cow::Owned(cells) => Array::from_shape_vec(self.shape(), cells).map(CowArray::from),
        };
        array.map_err(|error| Error::Invalid(format!("an ndarray cannot have shape {:?}: {error}", self.shape)))
    }

    /// The value of a tensor that has one cell, such as a loss.
    pub fn item(&self) -> Result<f64> {
        ensure!(self.len() == 1, "an item is a single cell, but the tensor has shape {:?}", self.shape);
        Ok(self.to_device(&Device::Cpu)?.to_dtype(DType::F64)?.cells()?[0])
    }

    /// The same cells in another shape, without a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let (own, len, wanted) = (&self.shape, self.len(), count(shape)?);
        ensure!(len == wanted, "shape {own:?} has {len} cells, so it cannot become {shape:?}, which has {wanted}");
        Ok(Self::new(self.storage.clone(), shape, self.dtype))
    }

    /// The tensor on a device, without a copy if it is there already.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        Ok(self.with_storage(backend::to_device(self, device)?))
    }

    /// The tensor in another type, without a copy if it has that already. Floats round to nearest, and an `i64` is
    /// made as by `as`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        Ok(Self::new(backend::convert(self, dtype)?, &self.shape, dtype))
    }

    /// The sum, cell by cell, of two tensors of one shape and float type.
    pub fn add(&self, other: &Self) -> Result<Self> {
        self.combine(Arithmetic::Add, other)
    }

    /// The difference, cell by cell, of two tensors of one shape and float type.
    pub fn sub(&self, other: &Self) -> Result<Self> {
        self.combine(Arithmetic::Subtract, other)
    }

    /// The product, cell by cell, of two tensors of one shape and float type.
    pub fn mul(&self, other: &Self) -> Result<Self> {
        self.combine(Arithmetic::Multiply, other)
    }

    /// Each cell of a tensor of floats, times `factor`.
    pub fn scale(&self, factor: f64) -> Result<Self> {
        self.check_float("a tensor to scale")?;
        Ok(self.with_storage(backend::scale(self, factor)?))
    }

    fn combine(&self, arithmetic: Arithmetic, other: &Self) -> Result<Self> {
        self.check_float("the first operand")?;
        other.check("the second operand", "the first", &self.shape, self.dtype)?;
        Ok(self.with_storage(backend::combine(arithmetic, self, other)?))
    }

    /// Joins tensors along an axis, whose place it returns too.
    pub(crate) fn concatenate(parts: &[&Self], axis: isize) -> Result<(Self, usize)> {
        ensure!(!parts.is_empty(), "there is nothing to concatenate");
        let first = parts[0];
        let (axis, mut shape) = (axis_of("axis", axis, &first.shape)?, first.shape.clone());
        for (index, part) in parts.iter().enumerate() {
            shape[axis] = part.shape.get(axis).copied().unwrap_or(0);
            ensure!(
                part.shape == shape,
                "part {index} has shape {:?} and the first has {:?}, but they may differ only on axis {axis}",
                part.shape,
                first.shape
            );
            part.check(&format!("part {index}"), "the first", &shape, first.dtype)?;
        }
        let len = parts.iter().try_fold(0usize, |len, part| len.checked_add(part.shape[axis]));
        shape[axis] = len.ok_or_else(|| Error::Invalid(format!("axis {axis} would be too long to address")))?;
        count(&shape)?;
        Ok((Self::new(backend::concatenate(parts, axis)?, &shape, first.dtype), axis))
    }

    /// The cells in a range, which lies within the axis.
    pub(crate) fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        let mut shape = self.shape.clone();
        shape[axis] = range.len();
        Ok(Self::new(backend::slice(self, axis, range)?, &shape, self.dtype))
    }

    fn with_storage(&self, storage: Storage) -> Self {
        Self::new(storage, &self.shape, self.dtype)
    }

    pub(crate) fn check_float(&self, name: &str) -> Result<()> {
        ensure!(Mismatch: self.dtype.raw().is_float(), "{name} must hold floats, but holds {}", self.dtype);
        Ok(())
    }

    /// Refuses another shape or type than those of `whose`.
    pub(crate) fn check(&self, name: &str, whose: &str, shape: &[usize], dtype: DType) -> Result<()> {
        ensure!(self.shape == shape, "{name} has shape {:?}, but {whose} has {shape:?}", self.shape);
        ensure!(Mismatch: self.dtype == dtype, "{name} holds {}, but {whose} holds {dtype}", self.dtype);
        Ok(())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {}, {:?})", self.shape, self.dtype, self.device())
    }
}
