//! An operator as one value. It holds no data, so it is also the key of the cache of plans.

use super::reductions::{Options, Reduction};
use super::window::Window;
use std::ops::Range;

/// Windows over some axes, and what is done with them. [`Pool`](crate::Pool) and [`Unpool`](crate::Unpool) build one.
#[derive(Clone, Debug, PartialEq)]
pub struct Operator {
    pub(crate) kind: OperatorKind,
    pub(crate) window: Window,
    /// `None` if the window has a size for every axis.
    pub(crate) axes: Option<Vec<isize>>,
    /// If it computes only a box of the results of a larger array.
    pub(crate) part: Option<Part>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum OperatorKind {
    /// Reduces each window.
    Pool(Options),
    /// Writes each value at its index. The size is that of the pooled axes of the result, or of all.
    Unpool { output_size: Option<Vec<usize>> },
}

/// A box of the results of an array that is too large to have whole.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    /// That of the whole array.
    pub shape: Vec<usize>,
    /// A range of windows on each axis.
    pub windows: Vec<Range<usize>>,
}

impl OperatorKind {
    /// The reduction and its options, unless this unpools.
    pub fn options(&self) -> Option<&Options> {
        match self {
            Self::Pool(options) => Some(options),
            Self::Unpool { .. } => None,
        }
    }

    pub fn is(&self, reduction: Reduction) -> bool {
        self.options().is_some_and(|options| options.reduction == reduction)
    }

    /// What errors call it.
    pub fn name(&self) -> &'static str {
        self.options().map_or("unpooling", |options| options.definition().name)
    }
}

impl Operator {
    pub(crate) fn new(kind: OperatorKind, window: Window) -> Self {
        Self { kind, window, axes: None, part: None }
    }

    /// Whether it pools with this reduction.
    pub fn is(&self, reduction: Reduction) -> bool {
        self.kind.is(reduction)
    }

    /// The operator for a range of windows on each axis of an array of this shape. Its input has just the cells of those
    /// windows, but its padding, bins, indices and draws are those of the whole array. It runs only forward.
    #[must_use]
    pub fn part(&self, shape: Vec<usize>, windows: Vec<Range<usize>>) -> Self {
        Self { part: Some(Part { shape, windows }), ..self.clone() }
    }
}
