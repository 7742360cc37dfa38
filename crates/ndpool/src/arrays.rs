//! The one-call API. This is the only file that knows `ndarray`.

use crate::element::Element;
use crate::error::{Result, reserve};
use crate::layout::Layout;
use crate::plan::{RawArgs, RawPlan, Scratch};
use crate::pool::Pool;
use ndarray::{Array, ArrayBase, ArrayRef, Data, Dimension, ShapeBuilder};

/// An array that a [`Pool`] can read: any of `ndarray`'s, owned or a view, with any strides.
pub trait Input: Sealed {
    /// The type of its cells.
    type Cell: Element;
    /// An owned array of the same rank.
    type Owned<U>;

    /// Its layout, and its cell whose indices are all 0.
    #[doc(hidden)]
    fn parts(&self) -> (Layout, *const Self::Cell);

    /// The array of a dense layout of the same rank.
    #[doc(hidden)]
    fn owned<U>(layout: &Layout, cells: Vec<U>) -> Self::Owned<U>;
}

pub trait Sealed {}

impl<T: Element, D: Dimension> Sealed for ArrayRef<T, D> {}

impl<T: Element, D: Dimension> Input for ArrayRef<T, D> {
    type Cell = T;
    type Owned<U> = Array<U, D>;

    fn parts(&self) -> (Layout, *const T) {
        (Layout::new(self.shape(), self.strides(), 0), self.as_ptr())
    }

    fn owned<U>(layout: &Layout, cells: Vec<U>) -> Array<U, D> {
        let (mut shape, mut strides) = (D::zeros(layout.shape().len()), D::zeros(layout.shape().len()));
        for (axis, (&len, &stride)) in layout.shape().iter().zip(layout.strides()).enumerate() {
            (shape[axis], strides[axis]) = (len, if cells.is_empty() { 0 } else { stride as usize });
        }
        Array::from_shape_vec(shape.strides(strides), cells).expect("a dense layout fits its cells")
    }
}

impl<S: Data<Elem: Element>, D: Dimension> Sealed for ArrayBase<S, D> {}

impl<S: Data<Elem: Element>, D: Dimension> Input for ArrayBase<S, D> {
    type Cell = S::Elem;
    type Owned<U> = Array<U, D>;

    fn parts(&self) -> (Layout, *const S::Elem) {
        (**self).parts()
    }

    fn owned<U>(layout: &Layout, cells: Vec<U>) -> Array<U, D> {
        ArrayRef::<S::Elem, D>::owned(layout, cells)
    }
}

/// A result of `X`'s own type.
type Like<X> = <X as Input>::Owned<<X as Input>::Cell>;

impl Pool {
    /// Pools an array. The result has the same rank and type, and its axes have the same order in memory.
    pub fn forward<X: Input + ?Sized>(&self, input: &X) -> Result<Like<X>> {
        self.forward_as(input)
    }

    /// Pools an array into another type: a sum or a mean into any float, or a sum of integers into its `i64` or `u64`.
    ///
    /// ```
    /// use ndpool::{Pool, Window};
    ///
    /// let bytes = ndarray::array![200u8, 101];
    /// assert_eq!(Pool::sum(Window::global()).forward_as::<u64, _>(&bytes)?[0], 301);
    /// assert_eq!(Pool::mean(Window::global()).forward_as::<f32, _>(&bytes)?[0], 150.5);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    pub fn forward_as<U: Element, X: Input + ?Sized>(&self, input: &X) -> Result<X::Owned<U>> {
        let (layout, input) = input.parts();
        let plan = self.raw_plan(layout, X::Cell::DTYPE, Some(U::DTYPE))?;
        let mut output = Unwritten::<U>::new(&plan)?;
        let args = RawArgs { input: input.cast(), output: output.start().cast(), indices: None };
        // SAFETY: the plan is for this input and this new output, and a run that succeeds writes all of that.
        unsafe {
            Scratch::with_local(|scratch| plan.run(args, scratch))?;
            Ok(output.written::<X>())
        }
    }

    /// A maximum or minimum, and the index of the cell that each result came from.
    ///
    /// Indices are row-major over the pooled axes. The first of equal cells wins, and the last of NaNs.
    pub fn forward_with_indices<X: Input + ?Sized>(&self, input: &X) -> Result<(Like<X>, X::Owned<i64>)> {
        let (layout, input) = input.parts();
        let plan = self.raw_plan(layout, X::Cell::DTYPE, None)?;
        plan.check_indices()?;
        let (mut output, mut indices) = (Unwritten::<X::Cell>::new(&plan)?, Unwritten::new(&plan)?);
        let args = RawArgs { input: input.cast(), output: output.start().cast(), indices: Some(indices.start()) };
        // SAFETY: the plan is for this input and these new outputs, and a run that succeeds writes all of them.
        unsafe {
            Scratch::with_local(|scratch| plan.run(args, scratch))?;
            Ok((output.written::<X>(), indices.written::<X>()))
        }
    }
}

/// Room for a result, which is not zeroed because it is about to be written.
struct Unwritten<'a, U> {
    layout: &'a Layout,
    cells: Vec<U>,
}

impl<'a, U> Unwritten<'a, U> {
    fn new(plan: &'a RawPlan) -> Result<Self> {
        let layout = plan.output_layout();
        Ok(Self { layout, cells: reserve(layout.len())? })
    }

    fn start(&mut self) -> *mut U {
        self.cells.as_mut_ptr()
    }

    /// # Safety
    /// Every cell has been written.
    unsafe fn written<X: Input + ?Sized>(mut self) -> X::Owned<U> {
        // SAFETY: `new` reserved this many.
        unsafe { self.cells.set_len(self.layout.len()) };
        X::owned(self.layout, self.cells)
    }
}
