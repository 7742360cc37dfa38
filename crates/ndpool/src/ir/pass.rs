//! One pass over some arrays.

use super::expr::{Expr, Leaf, View};
use crate::array::{DType, Error};
use crate::geometry::{AreaWeights, Axis, Extension, Footprint, Fractional};
use crate::op::{Function, Indexed, Monoid, Rank, Type};
use std::ops::Range;
use std::sync::Arc;

/// Reads a value for each *cell*, makes a state for each *window*, and stores functions of that.
///
/// A backward pass swaps the two: its cells are the forward pass's windows.
#[derive(Clone, Debug)]
pub struct Pass {
    /// One for each dim, outermost in memory first.
    pub axes: Vec<Axis>,
    /// The taps that belong to a window, unless all do. It is for a fold, a sample or a rank.
    pub footprint: Option<Arc<Footprint>>,
    pub operation: Operation,
    pub stores: Vec<Store>,
    /// With fractional windows the axes have stride 1, and each plane stores only its own choice of their windows.
    pub fractional: Option<Vec<FractionalDim>>,
    pub detects: Option<Detects>,
    /// The run's error if a value is not [`Within`](Function::Within) its bounds. Without one, it is done again with more
    /// precision.
    pub refusal: Option<Error>,
}

/// What, if it happens to a float in a pass, means that the run must be done again with more precision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detects {
    Overflow,
    OverflowAndUnderflow,
}

/// What makes the state of a window. Unless they say otherwise, the expressions have a value for each cell.
#[derive(Clone, Debug)]
pub enum Operation {
    /// Each field of the state merges the values of the window's cells.
    Fold(Vec<(Expr, Monoid)>),
    /// A positive cell with its index, drawn with a chance in proportion to its value. `uniform` has a number in
    /// `(0, 1]` for each window. Where no cell is positive, the cell is 0 and the index -1.
    Sample { cells: Expr, uniform: Expr, index_strides: Vec<isize>, indexed: Indexed },
    /// The cell of some rank, among those for which no expression of `kept` is 0. With `and_above` the rank is a
    /// quantile, and a second field has the same quantile rounded up.
    Rank { cells: Expr, kept: Vec<Expr>, rank: Rank, and_above: bool },
    /// Sums in which each value is multiplied by the weight of its tap.
    Weigh { sums: Sums, weights: Weights },
    /// The same along one dim after another. Each has a view of an `f64` for each tap of its kernel.
    WeighAxes { sums: Sums, weights: Vec<(usize, View)> },
    /// The mean of `f64`s along the only dim that is pooled, as SciPy has it: from the start of each line, a sum gains the
    /// difference of the cell that enters the window and the one that leaves.
    RunningMean { cells: Expr, dim: usize },
    /// Each field sums the values of the window's cells, each times its share of an area bin along every pooled dim.
    WeighAreas { fields: Vec<Expr>, weights: Vec<Option<AreaWeights>> },
    /// The gradient of weights. Its state belongs to a weight, not a window: the sum over the windows of that tap's cell
    /// times `upstream`, as an `f64`. With `skips_zeros`, a window whose `upstream` is 0 adds nothing, even of NaN.
    Correlate { cells: Expr, upstream: Expr, weights: Weights, skips_zeros: bool },
    /// The gradient of an argmax: the sum of the values whose index names this window. `are_extremes` says that two
    /// forward windows which chose among the same cells chose alike.
    ScatterAdd { values: Expr, indices: Indices, are_extremes: bool },
    /// Unpooling: the last value whose index names this window, or 0. An index that names none stops the run.
    Scatter { values: Expr, indices: Indices },
    /// The gradient of unpooling: the cell of a dense array that the window's index names.
    Gather { source: View, indices: Indices },
    /// The gradient of padding: the sum, as an `f64`, of the reals at all padded cells that this window is the source of.
    Unpad { source: View, extensions: Vec<Option<Extension>> },
}

/// The fields of a state that is made with the weights of taps.
#[derive(Clone, Debug)]
pub struct Sums {
    /// A value for each cell. All are reals of one type.
    pub fields: Vec<Expr>,
    /// Whether the last field is a count, in which each tap that takes part weighs 1.
    pub counts: bool,
    pub summation: Summation,
}

/// Which taps take part in a weighted sum, and in what order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Summation {
    /// All, in any order.
    All,
    /// Those whose weight is not 0, in any order. So a NaN under another does no harm.
    Nonzero,
    /// Those that `scipy.ndimage` takes, in its order. After each dim but the last, sums are [cast](Function::Cast) to
    /// this type.
    Scipy(DType),
}

impl Sums {
    /// Whether this field is the count.
    pub(crate) fn is_count(&self, field: usize) -> bool {
        self.counts && field + 1 == self.fields.len()
    }
}

/// Writes a value for each window.
#[derive(Clone, Debug)]
pub struct Store {
    /// It is rounded to the view's type.
    pub value: Expr,
    pub view: View,
    /// Whether what the view holds is added first.
    pub adds: bool,
}

/// Where each tap's weight is.
#[derive(Clone, Debug)]
pub struct Weights {
    /// The weights, over the shape `[taps, channels]`.
    pub view: View,
    pub shape: [usize; 2],
    /// What a tap along each dim adds to the number of the tap, if the dim is pooled.
    pub tap_strides: Vec<Option<isize>>,
    /// What a step along each dim adds to the number of the channel.
    pub channel_strides: Vec<isize>,
}

/// How an argmax is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IndexFormat {
    /// An `i64` that counts row-major through the pooled axes.
    Index,
    /// A byte that counts row-major through the cells that the window spans.
    Tap,
}

/// Indices, and how they name a cell of their plane.
#[derive(Clone, Debug)]
pub struct Indices {
    pub view: View,
    pub format: IndexFormat,
    /// The pooled dims, in the order in which an index counts them: slowest first.
    pub order: Vec<usize>,
    /// What a step along each dim adds to an index.
    pub strides: Vec<isize>,
    /// For each dim, the fractional windows that the indices were found in, if they were.
    pub fractional: Vec<Option<Fractional>>,
}

/// One dim's part in the choice of fractional windows. A run has a list of starts for each plane.
#[derive(Clone, Debug)]
pub enum FractionalDim {
    /// What a step along it adds to the number of the plane.
    Planes(usize),
    /// Its part of a plane's list.
    Windows(Range<usize>),
}

impl IndexFormat {
    pub fn dtype(self) -> DType {
        match self {
            Self::Index => DType::I64,
            Self::Tap => DType::U8,
        }
    }
}

impl FractionalDim {
    /// How many results are stored along its axis.
    pub(crate) fn stored(&self, axis: &Axis) -> usize {
        if let Self::Windows(starts) = self { starts.len() } else { axis.count }
    }

    /// The length of one plane's list of starts.
    pub fn starts_per_plane(dims: &[Self]) -> usize {
        dims.iter().map(|dim| if let Self::Windows(starts) = dim { starts.len() } else { 0 }).sum()
    }
}

impl Store {
    pub(crate) fn new(view: View, value: Expr) -> Self {
        Self { value, view, adds: false }
    }

    /// What ends up in the view, with the addition and the rounding written out.
    pub(crate) fn written(&self) -> Expr {
        let earlier = self.adds.then(|| Expr::from(self.view.clone()).convert(self.value.ty()));
        earlier
            .into_iter()
            .fold(self.value.clone(), |value, earlier| value.join(Function::Add, earlier))
            .convert(self.view.ty)
    }
}

impl Operation {
    /// The type of each field of the state.
    pub fn state_types(&self) -> Vec<Type> {
        match self {
            Self::Fold(fields) => fields.iter().map(|(values, _)| values.ty()).collect(),
            Self::WeighAreas { fields, .. }
            | Self::Weigh { sums: Sums { fields, .. }, .. }
            | Self::WeighAxes { sums: Sums { fields, .. }, .. } => fields.iter().map(Expr::ty).collect(),
            Self::Sample { indexed, .. } => vec![Type::Indexed(*indexed)],
            Self::Correlate { .. } | Self::Unpad { .. } | Self::RunningMean { .. } => vec![DType::F64.into()],
            Self::Rank { cells, and_above, .. } => vec![cells.ty(); 1 + usize::from(*and_above)],
            Self::ScatterAdd { values, .. } | Self::Scatter { values, .. } => {
                vec![values.ty()]
            }
            Self::Gather { source, .. } => vec![source.ty],
        }
    }

    /// Each field of the state, for stores to read.
    pub(crate) fn state(&self) -> Vec<Expr> {
        self.state_types().into_iter().enumerate().map(|(field, ty)| Leaf::State(field, ty).into()).collect()
    }

    pub(crate) fn sum(values: Expr) -> Self {
        Self::Fold(vec![(values, Monoid::Sum)])
    }
}

impl Pass {
    /// A pass whose stores are made from the fields of its state.
    pub(crate) fn new(axes: Vec<Axis>, operation: Operation, stores: impl FnOnce(&[Expr]) -> Vec<Store>) -> Self {
        let stores = stores(&operation.state());
        Self { axes, stores, operation, footprint: None, fractional: None, detects: None, refusal: None }
    }

    /// The shape over which its stores write.
    pub fn stored_shape(&self) -> Vec<usize> {
        let len =
            |(dim, axis): (usize, &Axis)| self.fractional.as_ref().map_or(axis.count, |dims| dims[dim].stored(axis));
        match &self.operation {
            Operation::Correlate { weights, .. } => weights.shape.into(),
            _ => self.axes.iter().enumerate().map(len).collect(),
        }
    }
}
