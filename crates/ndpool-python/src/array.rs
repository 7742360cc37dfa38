//! NumPy arrays as the core takes them: a type, a layout and a pointer.

use crate::arguments::Object;
use ndpool::Layout;
use ndpool::raw::{DType, RawArray};
use numpy::npyffi::{self, NPY_ARRAY_ALIGNED, NPY_ARRAY_WRITEABLE, PY_ARRAY_API, npy_intp};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::ops::Range;
use std::ptr::null_mut;

pub type Descr<'py> = Bound<'py, PyArrayDescr>;

/// The element type that a NumPy dtype stands for, in either byte order.
pub fn element_type(name: &str, descr: &Descr<'_>) -> PyResult<DType> {
    Ok(match (descr.kind(), descr.itemsize()) {
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'f', 2) => DType::F16,
        (b'b', 1) => DType::Bool,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (_, 2) if descr.typeobj().name()? == "bfloat16" => DType::BF16,
        _ => {
            return Err(PyTypeError::new_err(format!(
                "{name} has dtype {descr}, but must be bool, an integer type, float16, bfloat16, float32 or float64"
            )));
        }
    })
}

fn is_swapped(descr: &Descr<'_>) -> bool {
    descr.is_native_byteorder() == Some(false)
}

/// The same dtype in this machine's byte order.
pub fn native<'py>(descr: Descr<'py>) -> PyResult<Descr<'py>> {
    if is_swapped(&descr) { Ok(descr.call_method1("newbyteorder", ("=",))?.cast_into()?) } else { Ok(descr) }
}

/// An array whose cells the core can address: aligned, and in this machine's byte order.
#[derive(Clone)]
pub struct Array<'py> {
    pub object: Bound<'py, PyUntypedArray>,
    pub dtype: DType,
}

impl<'py> Array<'py> {
    /// The array itself, or a copy if it cannot be addressed.
    pub fn readable(name: &str, object: &Bound<'py, PyUntypedArray>) -> PyResult<Self> {
        let array = Self { object: object.clone(), dtype: element_type(name, &object.dtype())? };
        if array.is_addressable() {
            return Ok(array);
        }
        Ok(Self { object: object.call_method1("astype", (native(object.dtype())?,))?.cast_into()?, ..array })
    }

    /// A new array whose cells are not yet set. `strides` are dense, and count cells.
    pub fn empty(descr: Descr<'py>, shape: &[usize], strides: &[isize]) -> PyResult<Self> {
        /// From here on a result starts on a cache line, as NumPy's own do not, so that no vector straddles two.
        const LARGE: usize = 32 << 10;
        let dtype = element_type("the result", &descr)?;
        if shape.iter().product::<usize>() * dtype.size() >= LARGE {
            return Self::aligned(descr, dtype, &Layout::new(shape, strides, 0));
        }
        Self::new(descr, dtype, shape, strides, None)
    }

    /// A new dense array that starts on a cache line.
    pub fn aligned(descr: Descr<'py>, dtype: DType, layout: &Layout) -> PyResult<Self> {
        let memory =
            Self::new(numpy::dtype::<u8>(descr.py()), DType::U8, &[layout.len() * dtype.size() + 64], &[1], None)?;
        Self::new(descr, dtype, layout.shape(), layout.strides(), Some(memory))
    }

    /// A new array, from the first cache line of `memory` if that is given.
    fn new(
        descr: Descr<'py>,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        memory: Option<Self>,
    ) -> PyResult<Self> {
        let py = descr.py();
        let start =
            memory.as_ref().map_or(null_mut(), |memory| memory.start().map_addr(|start| start.next_multiple_of(64)));
        let mut bytes: [npy_intp; 64] = [0; 64];
        bytes.iter_mut().zip(strides).for_each(|(bytes, stride)| *bytes = stride * dtype.size() as isize);
        // SAFETY: both lists have `shape.len()` entries and are only read, dense strides stay inside what NumPy
        // allocates for that shape or inside `memory`, and the calls take over the references to that and the dtype.
        let object = unsafe {
            let (rank, shape) = (shape.len() as _, shape.as_ptr().cast_mut().cast());
            let class = npyffi::get_type_object(py, npyffi::NpyTypes::PyArray_Type);
            let descr = descr.into_dtype_ptr();
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                class,
                descr,
                rank,
                shape,
                bytes.as_mut_ptr(),
                start.cast(),
                if memory.is_some() { NPY_ARRAY_WRITEABLE } else { 0 },
                null_mut(),
            );
            let array = Bound::from_owned_ptr_or_err(py, array)?;
            if let Some(memory) = memory
                && PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.object.into_ptr()) < 0
            {
                return Err(PyErr::fetch(py));
            }
            array.cast_into_unchecked()
        };
        Ok(Self { object, dtype })
    }

    /// The cells of `object` with another's type, shape and dense strides: itself if it has them, or else a copy.
    pub fn conformed(
        name: &str,
        object: &Bound<'py, PyUntypedArray>,
        descr: Descr<'py>,
        whose: &str,
        shape: &[usize],
        strides: &[isize],
    ) -> PyResult<Self> {
        if object.shape() != shape {
            return Err(PyValueError::new_err(format!(
                "{name} has shape {:?}, but {whose} has {shape:?}",
                object.shape()
            )));
        }
        let (array, dtype) = (Self::readable(name, object)?, element_type(name, &descr)?);
        if array.dtype == dtype && array.has_strides(strides) {
            return Ok(array);
        }
        let copy = Self::empty(descr, shape, strides)?;
        copy.assign(&array.object)?;
        Ok(copy)
    }

    /// The cells of `object` in another type, and in C's order.
    pub fn row_major(name: &str, object: &Bound<'py, PyUntypedArray>, descr: Descr<'py>) -> PyResult<Self> {
        Self::conformed(name, object, descr, "", object.shape(), Layout::row_major(object.shape()).strides())
    }

    /// A copy whose axes have the same order in memory.
    pub fn copy(&self) -> PyResult<Self> {
        Ok(Self { object: self.object.call_method1("copy", ("K",))?.cast_into()?, dtype: self.dtype })
    }

    /// A view of the same cells to keep, whose shape and type do not change if the user changes this array's.
    pub fn detached(self) -> PyResult<Py<PyUntypedArray>> {
        Ok(self.object.call_method0("view")?.cast_into()?.unbind())
    }

    /// The array as a run takes it.
    pub fn raw(&self) -> RawArray<'_> {
        RawArray { start: self.start(), shape: self.shape(), dtype: Some(self.dtype) }
    }

    /// Checks that the user's `out` can take a result.
    pub fn out(object: &Object<'py>, dtype: DType, shape: &[usize]) -> PyResult<Self> {
        let Ok(object) = object.cast::<PyUntypedArray>() else {
            return Err(PyTypeError::new_err(format!("out must be a NumPy array, not {}", object.get_type().name()?)));
        };
        let out = Self { object: object.clone(), dtype };
        if element_type("out", &object.dtype())? != dtype {
            Err(PyTypeError::new_err(format!("out has dtype {}, but the result has {dtype}", object.dtype())))
        } else if object.shape() != shape {
            Err(PyValueError::new_err(format!("out has shape {:?}, but the result has {shape:?}", object.shape())))
        } else if out.flags() & NPY_ARRAY_WRITEABLE == 0 {
            Err(PyValueError::new_err("out is read-only"))
        } else {
            Ok(out)
        }
    }

    fn flags(&self) -> i32 {
        // SAFETY: the object is an array, and alive.
        unsafe { (*self.object.as_array_ptr()).fields.flags }
    }

    /// The cell whose indices are all 0.
    pub fn start(&self) -> *mut u8 {
        // SAFETY: the object is an array, and alive.
        unsafe { (*self.object.as_array_ptr()).fields.data.cast() }
    }

    fn is_addressable(&self) -> bool {
        let whole_cells =
            |(&len, &stride): (&usize, &isize)| len <= 1 || stride & (self.dtype.size() as isize - 1) == 0;
        self.flags() & NPY_ARRAY_ALIGNED != 0
            && !is_swapped(&self.object.dtype())
            && self.shape().iter().zip(self.object.strides()).all(whole_cells)
    }

    pub fn shape(&self) -> &[usize] {
        self.object.shape()
    }

    /// In cells.
    pub fn strides(&self) -> impl Iterator<Item = isize> + Clone {
        self.object.strides().iter().map(|stride| stride >> self.dtype.size().ilog2())
    }

    /// Whether the core can treat this array, whose shape is known to be right, as having these strides.
    pub fn has_strides(&self, strides: &[isize]) -> bool {
        let own = self.shape().iter().zip(self.strides());
        self.is_addressable() && own.zip(strides).all(|((&len, own), &stride)| len <= 1 || own == stride)
    }

    fn addresses(&self) -> Range<usize> {
        let moves = self.shape().iter().zip(self.object.strides()).map(|(&len, stride)| (len as isize - 1) * stride);
        let start = self.start().addr();
        moves.fold(start..start + self.dtype.size(), |span, by| {
            span.start.wrapping_add_signed(by.min(0))..span.end.wrapping_add_signed(by.max(0))
        })
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let (a, b) = (self.addresses(), other.addresses());
        a.start < b.end && b.start < a.end
    }

    pub fn assign(&self, from: &Bound<'py, PyUntypedArray>) -> PyResult<()> {
        self.object.set_item(self.object.py().Ellipsis(), from)
    }
}
