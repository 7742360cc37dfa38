//! The arrays of the one-call API. This is the only file that knows `ndarray`.

use crate::array::{Element, Layout, Result, reserve};
use ndarray::{Array, ArrayBase, ArrayD, ArrayRef, ArrayViewMut, Data, Dimension, IxDyn, ShapeBuilder, StrideShape};
use std::borrow::Cow;

/// An array that can be pooled: any of `ndarray`'s, owned or a view, with any strides.
pub trait Input: Sealed {
    /// The type of its cells.
    type Cell: Element;
    /// An owned array of the same rank.
    type Owned<U: Element>: Input<Cell = U>;
    /// An owned array of any rank.
    type AnyRank;

    /// Its layout, and its cell whose indices are all 0.
    #[doc(hidden)]
    fn parts(&self) -> (Layout, *const Self::Cell);

    /// Its cells in a dense layout of the same shape.
    #[doc(hidden)]
    fn cells(&self, layout: &Layout) -> Result<Cow<'_, [Self::Cell]>>;

    /// The array of a dense layout of the same rank.
    #[doc(hidden)]
    fn owned<U: Element>(layout: &Layout, cells: Vec<U>) -> Self::Owned<U>;

    /// The array of a dense layout of any rank.
    #[doc(hidden)]
    fn any_rank(layout: &Layout, cells: Vec<Self::Cell>) -> Self::AnyRank;
}

pub trait Sealed {}

fn shape<D: Dimension>(layout: &Layout) -> StrideShape<D> {
    let mut shape = D::zeros(layout.shape().len());
    let mut strides = D::zeros(layout.shape().len());
    for (axis, (&len, &stride)) in layout.shape().iter().zip(layout.strides()).enumerate() {
        (shape[axis], strides[axis]) = (len, if layout.is_empty() { 0 } else { stride as usize });
    }
    shape.strides(strides)
}

fn cells<'a, T: Element, D: Dimension>(array: &'a ArrayRef<T, D>, layout: &Layout) -> Result<Cow<'a, [T]>> {
    let same = array
        .shape()
        .iter()
        .zip(array.strides())
        .zip(layout.strides())
        .all(|((&len, own), wanted)| len <= 1 || own == wanted);
    if let Some(cells) = array.as_slice_memory_order().filter(|_| same) {
        return Ok(cells.into());
    }
    let mut cells = reserve(layout.len())?;
    cells.extend(array.first().into_iter().flat_map(|&first| std::iter::repeat_n(first, layout.len())));
    ArrayViewMut::from_shape(shape::<D>(layout), &mut cells).expect("a dense layout fits its cells").assign(array);
    Ok(cells.into())
}

macro_rules! input {
    ([$($generics:tt)*] $array:ty) => {
        impl<T: Element, D: Dimension, $($generics)*> Sealed for $array {}

        impl<T: Element, D: Dimension, $($generics)*> Input for $array {
            type Cell = T;
            type Owned<U: Element> = Array<U, D>;
            type AnyRank = ArrayD<T>;

            fn parts(&self) -> (Layout, *const T) {
                (Layout::new(self.shape(), self.strides(), 0), self.as_ptr())
            }

            fn cells(&self, layout: &Layout) -> Result<Cow<'_, [T]>> {
                cells(self, layout)
            }

            fn owned<U: Element>(layout: &Layout, cells: Vec<U>) -> Array<U, D> {
                Array::from_shape_vec(shape(layout), cells).expect("a dense layout fits its cells")
            }

            fn any_rank(layout: &Layout, cells: Vec<T>) -> ArrayD<T> {
                ArrayRef::<T, IxDyn>::owned(layout, cells)
            }
        }
    };
}

input!([] ArrayRef<T, D>);
input!([S: Data<Elem = T>] ArrayBase<S, D>);
