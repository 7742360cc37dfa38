//! The values that a pass reads and writes: one for each of its cells, or one for each of its windows.

use crate::array::{DType, Scalar};
use crate::geometry::{Axis, Extension, Footprint, dense_strides};
use crate::op::{Function, Operand, Symbol, Term, Tree, Type};
use std::sync::Arc;

/// A value for each cell of a pass, or for each window.
pub type Expr = Tree<Leaf>;

/// What an [`Expr`] is made of. Each has the type that it says.
#[derive(Clone, Debug, PartialEq)]
pub enum Leaf {
    Load(View),
    Padded(Padded),
    Table(Table, Type),
    /// The same divisor for all.
    Integer(i128, Type),
    /// One of the values that the pass's [`Operation`] gives each window.
    State(usize, Type),
}

/// An array of a program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Array {
    Operand(Operand),
    /// One array of the partial states that the program merges.
    StateIn(usize),
    /// One array of the partial states that it hands out.
    StateOut(usize),
    /// What one pass leaves for later ones.
    Temporary(usize),
}

/// Part of an array. The offset and the strides count cells, from the one whose indices are all 0.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub array: Array,
    pub ty: Type,
    pub offset: isize,
    pub strides: Vec<isize>,
}

/// A view of the source of padded cells.
#[derive(Clone, Debug, PartialEq)]
pub struct Padded {
    pub view: View,
    /// One for each dim. Some dim has one.
    pub extensions: Vec<Option<Extension>>,
    /// The value of constant padding.
    pub constant: Scalar,
}

/// Numbers that depend only on where a cell or a window is.
#[derive(Clone, Debug, PartialEq)]
pub enum Table {
    /// The sum over the dims of the position, times this stride.
    Positions(Vec<isize>),
    /// The sum over the dims of where the window starts, its padding included, times a stride.
    Origins(Vec<(Axis, isize)>),
    /// How many cells each window has, with or without its padding.
    Cells { axes: Vec<Axis>, footprint: Option<Arc<Footprint>>, padding: bool },
    /// 1 everywhere, as a byte or a real.
    Ones,
}

impl From<Operand> for Array {
    fn from(operand: Operand) -> Self {
        Self::Operand(operand)
    }
}

impl View {
    pub(crate) fn new(array: impl Into<Array>, ty: impl Into<Type>, strides: Vec<isize>) -> Self {
        Self { array: array.into(), ty: ty.into(), offset: 0, strides }
    }

    pub(crate) fn dense(array: impl Into<Array>, ty: impl Into<Type>, shape: &[usize]) -> Self {
        Self::new(array, ty, dense_strides(shape))
    }
}

impl<F> From<View> for Tree<Leaf, F> {
    fn from(view: View) -> Self {
        Self::Leaf(Leaf::Load(view))
    }
}

impl Padded {
    /// The leaf that reads a view through these extensions: a plain load if there are none.
    pub(crate) fn leaf(view: View, extensions: &[Option<Extension>], constant: Scalar) -> Leaf {
        if extensions.iter().all(Option::is_none) {
            return Leaf::Load(view);
        }
        Leaf::Padded(Self { view, extensions: extensions.into(), constant })
    }

    /// The shape of the view, given that of the padded cells.
    pub(crate) fn source_shape(&self, padded: &[usize]) -> Vec<usize> {
        padded
            .iter()
            .zip(&self.extensions)
            .map(|(&len, extension)| extension.map_or(len, |extension| extension.len))
            .collect()
    }
}

impl<F> Tree<Leaf, F> {
    /// Whether its values can be read where they are, without a buffer.
    pub(crate) fn is_in_place(&self) -> bool {
        matches!(self, Self::Leaf(leaf) if !matches!(leaf, Leaf::Padded(_)))
    }
}

impl Leaf {
    pub fn ty(&self) -> Type {
        match *self {
            Self::Padded(Padded { view: View { ty, .. }, .. })
            | Self::Load(View { ty, .. })
            | Self::Table(_, ty)
            | Self::Integer(_, ty)
            | Self::State(_, ty) => ty,
        }
    }
}

impl Expr {
    pub(crate) fn positions(strides: Vec<isize>) -> Self {
        Leaf::Table(Table::Positions(strides), DType::I64.into()).into()
    }

    /// The type of its values, or the function that does not take its operands.
    pub(crate) fn try_type(&self) -> std::result::Result<Type, &Function> {
        match self {
            Self::Leaf(leaf) => Ok(leaf.ty()),
            Self::Apply(function, first, second) => {
                let second = second.as_ref().map(|second| second.try_type()).transpose()?;
                function.result_type(first.try_type()?, second).ok_or(function)
            }
        }
    }

    /// The type of its values. It panics if the verifier would refuse the expression.
    pub fn ty(&self) -> Type {
        self.try_type().unwrap_or_else(|function| panic!("{function:?} does not take its operands"))
    }

    /// Converts it, unless it has that type already.
    pub(crate) fn convert(self, to: impl Into<Type>) -> Self {
        let to = to.into();
        if self.ty() == to { self } else { self.apply(Function::Convert(to)) }
    }

    /// A definition's term, with an expression in place of each symbol.
    pub(crate) fn of(term: &Term, symbol: &impl Fn(Symbol) -> Self) -> Self {
        match term {
            Tree::Leaf(leaf) => symbol(*leaf),
            Tree::Apply(Function::Convert(to), first, _) => Self::of(first, symbol).convert(*to),
            Tree::Apply(function, first, second) => {
                let of = |term: &Term| Box::new(Self::of(term, symbol));
                Self::Apply(function.clone(), of(first), second.as_deref().map(of))
            }
        }
    }
}
