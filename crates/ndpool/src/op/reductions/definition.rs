//! What it takes to define a reduction.

use super::options::Options;
use crate::array::DType;
use crate::op::formula::Formula;
use crate::op::function::Function;
use crate::op::operand::Goal;
use crate::op::quantile::Quantile;
use crate::op::tree::Tree;
use crate::op::types::Type;
use std::sync::Arc;

/// All that the library knows of a reduction.
pub(crate) struct Definition {
    pub name: &'static str,
    /// The options and the weights that it takes, beside the options for masking.
    pub options: &'static [&'static str],
    pub takes: Takes,
    /// The type of the result, given that of the input.
    pub result_type: fn(&Options, DType) -> DType,
    /// Whether the result may be asked for in any float type.
    pub converts: bool,
    /// The result that the state of no cells gives, if that is the right one for a window without a valid cell.
    pub of_no_cells: Option<f64>,
    /// Whether pyramids and Dask's trees merge its states. Otherwise each result goes back to the cells.
    pub mergeable: bool,
    /// Whether each result is a cell whose index can be returned.
    pub has_indices: bool,
    pub method: fn(&Options, &Context) -> Method,
}

impl Definition {
    /// One that takes any cells and no options, and gives the input's type.
    pub const fn new(name: &'static str, method: fn(&Options, &Context) -> Method) -> Self {
        Self {
            name,
            options: &[],
            takes: Takes::Any,
            result_type: |_, input| input,
            converts: false,
            of_no_cells: None,
            mergeable: false,
            has_indices: false,
            method,
        }
    }
}

/// The element types that a reduction is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Takes {
    Any,
    Floats,
    Integers,
}

/// What a definition knows of the run that it is for.
#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub input: DType,
    pub output: DType,
    pub goal: Goal,
    /// A bound on the cells in one window, or on the sum of their weights.
    pub cells: f64,
    /// The weight of a whole cell in a sum. Only area bins have another than 1.
    pub cell_weight: f64,
    /// Whether the run is given weights, for taps or for cells.
    pub is_weighted: bool,
    /// The highest index of a cell, if the run records the argmax.
    pub last_index: Option<f64>,
    pub precision: Precision,
}

/// How much range a run's numbers have. A run that finds its own too small is done again with more.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Precision {
    /// Whether it computes in `f64` even if its arrays are narrower.
    pub double: bool,
    /// Whether no sum may overflow or underflow.
    pub unbounded: bool,
}

impl Context {
    /// The float that arithmetic is done in.
    pub fn real(&self) -> DType {
        if self.precision.double || self.input == DType::F64 || self.output == DType::F64 {
            DType::F64
        } else {
            DType::F32
        }
    }

    /// The smallest type that counts the cells of a window exactly.
    pub fn count_type(&self) -> DType {
        match self.cells as u64 {
            ..=0xFF => DType::U8,
            0x100..=0x100_0000 => DType::F32,
            _ => DType::F64,
        }
    }

    /// The cell, as that float.
    pub fn real_cell(&self) -> Term {
        Term::from(Symbol::Cell).convert(self.real())
    }
}

/// How a reduction is computed.
pub(crate) enum Method {
    Fold(Fold),
    /// Draws a positive cell, with a chance in proportion to its value. Its gradient goes to that cell.
    Sample,
    /// Such a reduction has no small state.
    Rank(Ranks),
}

/// The one or two cells that a window's result is made of.
#[derive(Clone, Copy)]
pub(crate) enum Ranks {
    One(Rank),
    /// The mean of the cells below and above this quantile.
    Midpoint(f64),
    /// Those two, each weighted by how near it is.
    Linear(f64),
}

/// Which of a window's cells is wanted, once they are sorted. It is NaN if any cell is.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Rank {
    Quantile(Quantile),
    /// The smallest of the most frequent.
    Mode,
}

/// A reduction with a small *state*. Each cell becomes a state, states merge in any order, and the last gives the result.
pub(crate) struct Fold {
    pub state: Vec<Field>,
    /// Of [`Symbol::Field`]s and the [`Symbol::Divisor`].
    pub result: Term,
    pub gradient: Gradient,
    pub overflow: Overflow,
}

/// One field of a state.
pub(crate) struct Field {
    /// Its value for one [`Symbol::Cell`]. In a sum, lowering multiplies that by the weights of the cell and its tap.
    pub of_cell: Term,
    pub merge: Monoid,
    /// A cell that leaves the field as it is, if there is one. It can then stand in for a masked cell, which is faster
    /// than masking the field.
    pub neutral_cell: Option<f64>,
}

/// How two values of a field merge.
#[derive(Clone, Debug, PartialEq)]
pub enum Monoid {
    /// Integers wrap, so a definition must see that they have room.
    Sum,
    /// NaN if either is.
    Max,
    /// NaN if either is.
    Min,
    /// The merge of a state of several floats that depend on each other. A record of zeros stands for no cells.
    Formula(Arc<Formula>),
}

impl Monoid {
    /// The value for no cells.
    pub(crate) fn identity(&self) -> f64 {
        match self {
            Self::Sum | Self::Formula(_) => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}

/// The gradient that the context's goal asks for.
pub(crate) enum Gradient {
    /// Each window hands its upstream gradient to its argmax. This gives a cell's gradient from the [`Symbol::Sum`] of
    /// those and the [`Symbol::Cell`].
    ToArgmax(Term),
    /// Each window hands the same `terms` to all its cells. They are of its state and its [`Symbol::Upstream`], and
    /// `merge` sums them. `of_cell` gives a cell's gradient from those [`Symbol::Sum`]s and the [`Symbol::Cell`].
    ToAll { terms: Vec<Term>, merge: Monoid, of_cell: Term },
    /// The gradient of a weight in a window is a polynomial in the cell that it weighs. These are its coefficients, each
    /// with its power. They are of the window's state and its [`Symbol::Upstream`].
    OfWeights(Vec<(Term, usize)>),
    /// The sum of this over all windows, which is the gradient of an option.
    Total(Term),
    /// The result does not depend on the values of the cells.
    None,
}

/// Whether a state can leave the range of its type while the result does not.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overflow {
    Never,
    /// The processor's overflow flag tells. Fields that an [unbounded](Precision::unbounded) state has after its first
    /// are multiples of that.
    InSum,
    /// Its overflow and underflow flags tell. The unbounded state is of another kind, and only that is handed out.
    InSquares,
    /// The functions that read a sum of powers tell.
    InPowers,
    /// A cell that is too large for a sum of 64 bits tells. The unbounded state is wider, and its result may not fit.
    InIntegers,
}

/// An expression in a definition.
pub(crate) type Term = Tree<Symbol>;

/// What a [`Term`] is made of. Lowering puts arrays and numbers in their place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Symbol {
    Cell,
    /// The cell's weight as this type: 1 unless it is given one, and 0 if it is masked.
    Weight(DType),
    /// The cell's index.
    Index,
    /// A field of the window's state.
    Field(usize),
    /// What a mean divides the window's sum by, as this type.
    Divisor(Type),
    /// The gradient of the window's result, as [`Context::real`].
    Upstream,
    /// The sum of one term of a gradient over the windows that hold the cell.
    Sum(usize),
}

impl Term {
    /// Converts a value, unless it turns out to have that type already.
    pub(crate) fn convert(self, to: impl Into<Type>) -> Self {
        self.apply(Function::Convert(to.into()))
    }

    pub(crate) fn has(&self, wanted: fn(&Symbol) -> bool) -> bool {
        self.leaves().into_iter().any(wanted)
    }
}

impl Method {
    /// Whether each result is one cell, which the forward pass must record for the gradient.
    pub fn has_argmax(&self) -> bool {
        matches!(self, Self::Sample | Self::Fold(Fold { gradient: Gradient::ToArgmax(_), .. }))
    }

    /// Whether the gradient must be told which windows are empty. No argmax belongs to one, and a term that is a record
    /// has its window's count to go by, unless that is a sum of weights.
    pub fn gradient_needs_counts(&self, context: &Context) -> bool {
        let is_record =
            matches!(self, Self::Fold(Fold { gradient: Gradient::ToAll { merge: Monoid::Formula(_), .. }, .. }));
        !self.has_argmax() && (!is_record || context.is_weighted)
    }

    /// Whether the gradient reads the input's cells.
    pub fn gradient_reads_cells(&self) -> bool {
        let reads = |term: &Term| term.has(|symbol| matches!(symbol, Symbol::Cell | Symbol::Field(_)));
        match self {
            Self::Fold(Fold { gradient: Gradient::ToArgmax(term) | Gradient::Total(term), .. }) => reads(term),
            Self::Fold(Fold { gradient: Gradient::ToAll { terms, of_cell, .. }, .. }) => {
                terms.iter().chain([of_cell]).any(reads)
            }
            Self::Sample | Self::Fold(Fold { gradient: Gradient::None, .. }) => false,
            Self::Rank(_) | Self::Fold(Fold { gradient: Gradient::OfWeights(_), .. }) => true,
        }
    }
}
