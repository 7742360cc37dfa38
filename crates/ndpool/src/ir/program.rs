//! Passes, and the arrays that they may touch.

use super::expr::{Array, View};
use super::pass::Pass;
use crate::array::Layout;
use crate::geometry::product;
use crate::op::Type;
use std::ops::Range;

/// The passes of one kind of run, in order.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub arrays: Declarations,
    pub passes: Vec<Pass>,
}

/// The arrays that a run has.
#[derive(Clone, Debug, Default)]
pub struct Declarations(Vec<Declaration>);

#[derive(Clone, Debug)]
pub struct Declaration {
    pub array: Array,
    pub ty: Type,
    /// Counted from the cell whose indices are all 0.
    pub cells: Range<i128>,
    pub writable: bool,
}

impl Declarations {
    /// Declares an array that has this layout's cells.
    pub(crate) fn declare(&mut self, array: impl Into<Array>, ty: impl Into<Type>, layout: &Layout, writable: bool) {
        let span = layout.span();
        let first = layout.offset() as i128;
        self.0.push(Declaration {
            array: array.into(),
            ty: ty.into(),
            cells: span.start - first..span.end - first,
            writable,
        });
    }

    /// Declares a dense array for one pass to write and later ones to read.
    pub(crate) fn temporary(&mut self, shape: &[usize], ty: impl Into<Type>) -> View {
        let view = View::dense(Array::Temporary(self.temporaries().count()), ty, shape);
        let cells = 0..product(shape.iter().copied()) as i128;
        self.0.push(Declaration { array: view.array, ty: view.ty, cells, writable: true });
        view
    }

    /// In the order of their numbers.
    pub(crate) fn temporaries(&self) -> impl Iterator<Item = &Declaration> {
        self.0.iter().filter(|declaration| matches!(declaration.array, Array::Temporary(_)))
    }

    pub fn get(&self, array: Array) -> Option<&Declaration> {
        self.0.iter().find(|declaration| declaration.array == array)
    }
}
