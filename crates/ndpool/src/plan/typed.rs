//! Plans on slices, which check all that [`RawPlan`] takes on trust.

use super::{RawArgs, RawPlan, Scratch};
use crate::element::Element;
use crate::error::{Result, require};
use crate::layout::Layout;
use std::fmt;
use std::marker::PhantomData;

/// A [`Pool`](crate::Pool) made ready for one layout, with cells of type `T` and results of type `U`.
///
/// It holds no data, and many threads may run it at once.
///
/// ```
/// use ndpool::{Args, Layout, Pool, Scratch, Window};
///
/// let plan = Pool::max(Window::sliding([2])).plan::<f32>(&Layout::row_major(&[4]))?;
/// let (mut output, mut indices, mut scratch) = ([0.0; 2], [0; 2], Scratch::new());
/// plan.run(Args::new(&[1.0, 5.0, 4.0, 2.0], &mut output).indices(&mut indices), &mut scratch)?;
/// assert_eq!((output, indices), ([5.0, 4.0], [1, 2]));
/// # Ok::<(), ndpool::Error>(())
/// ```
pub struct Plan<T, U = T> {
    raw: RawPlan,
    types: PhantomData<fn(T) -> U>,
}

/// The slices of one run of a [`Plan`].
#[derive(Debug)]
pub struct Args<'a, T, U = T> {
    input: &'a [T],
    output: &'a mut [U],
    indices: Option<&'a mut [i64]>,
}

impl<'a, T, U> Args<'a, T, U> {
    /// An input that holds the plan's layout, and an output that is exactly its [result](Plan::output_layout).
    pub fn new(input: &'a [T], output: &'a mut [U]) -> Self {
        Self { input, output, indices: None }
    }

    /// Asks a maximum or minimum where each result came from: row-major over the pooled axes, laid out like the output.
    #[must_use]
    pub fn indices(self, indices: &'a mut [i64]) -> Self {
        Self { indices: Some(indices), ..self }
    }
}

impl<T: Element, U: Element> Plan<T, U> {
    /// `raw` was made for these types.
    pub(crate) fn new(raw: RawPlan) -> Self {
        Self { raw, types: PhantomData }
    }

    /// The layout of the result: dense, with its axes in the same order in memory as the input's.
    pub fn output_layout(&self) -> &Layout {
        self.raw.output_layout()
    }

    /// Pools the input into the output.
    pub fn run(&self, args: Args<'_, T, U>, scratch: &mut Scratch) -> Result<()> {
        let layout = self.raw.input_layout();
        layout.check_within("input", args.input.len())?;
        check_dense("output", args.output.len(), self.output_layout())?;
        if let Some(indices) = &args.indices {
            check_dense("indices", indices.len(), self.output_layout())?;
        }
        let args = RawArgs {
            input: args.input.as_ptr().wrapping_add(layout.offset()).cast(),
            output: args.output.as_mut_ptr().cast(),
            indices: args.indices.map(<[i64]>::as_mut_ptr),
        };
        // SAFETY: the slices were just checked to hold their layouts, and their borrows keep them apart.
        unsafe { self.raw.run(args, scratch) }
    }
}

fn check_dense(name: &str, len: usize, layout: &Layout) -> Result<()> {
    let (shape, cells) = (layout.shape(), layout.len());
    require!(len == cells, "the slice for the {name} has {len} cells, but shape {shape:?} has {cells}");
    Ok(())
}

impl<T, U> fmt::Debug for Plan<T, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("input", self.raw.input_layout())
            .field("output", self.raw.output_layout())
            .finish()
    }
}
