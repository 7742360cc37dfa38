//! The weights of taps and of cells. They multiply the values of a fold's sums, and a mean divides by theirs.

use super::lowering::Lowering;
use super::masking::Tally;
use super::problem::Problem;
use super::request::{Request, TapWeights};
use crate::array::{DType, Scalar, invalid};
use crate::geometry::{AreaWeights, Axis, Dim, dense_strides, product, window_shape};
use crate::ir::{Expr, Leaf, Operation, Pass, Store, Summation, Sums, View, Weights};
use crate::op::{Fold, Function, Goal, Monoid, Operand, Reduction};

/// Sums of weights get an array of their own if they are this few, or take this share of the input's bytes.
const FEW_SUMS: usize = 4096;
const SHARE_OF_SUMS: usize = 16;
/// Up to this magnitude, `f64`s give a weighted mean of integers to within 0.01.
const LARGEST_INTEGER: i128 = 1 << 40;

/// What the taps of a window weigh.
#[derive(Clone)]
pub(super) enum Taps {
    /// Each weighs 1.
    Plain,
    /// With an entry for each dim.
    Areas(Vec<Option<AreaWeights>>),
    Dense(Weights),
    /// The pooled dims, in the order in which they were given, each with its own weights.
    Separable(Vec<(usize, View)>),
}

impl Taps {
    pub fn new(problem: &Problem, request: Request, dims: &[Dim]) -> Self {
        let kernel = problem.kernel_shape();
        match request.tap_weights {
            Some(TapWeights::Dense { per_channel, dtype }) => {
                let shape = problem.weights_shape(per_channel);
                let strides = dense_strides(&kernel);
                Self::Dense(Weights {
                    view: View::new(Operand::Weights, dtype, vec![1, shape[0] as isize]),
                    shape,
                    tap_strides: dims.iter().map(|dim| dim.pooled.map(|position| strides[position])).collect(),
                    channel_strides: dims.iter().map(|dim| dim.serial).collect(),
                })
            }
            Some(TapWeights::Separable) => {
                let along = |position: usize| {
                    let dim = dims.iter().position(|dim| dim.pooled == Some(position)).expect("each axis has its dim");
                    let offset = kernel[..position].iter().sum::<usize>() as isize;
                    (dim, View { offset, ..View::new(Operand::AxisWeights, DType::F64, vec![1]) })
                };
                Self::Separable((0..kernel.len()).map(along).collect())
            }
            None if problem.geometry.has_area_weights() => {
                Self::Areas(dims.iter().map(|dim| problem.geometry.weights[dim.pooled?]).collect())
            }
            None => Self::Plain,
        }
    }

    /// The axes that carry a gradient back over these windows, and what their taps weigh.
    pub fn adjoint(&self, forward: &[Axis]) -> (Vec<Axis>, Self) {
        let axes: Vec<Axis> = forward.iter().map(Axis::adjoint).collect();
        let taps = match self {
            Self::Plain => Self::Plain,
            Self::Areas(weights) => {
                Self::Areas(weights.iter().map(|own| own.as_ref().map(AreaWeights::transposed)).collect())
            }
            Self::Dense(_) => return (forward.iter().map(Axis::backward).collect(), self.clone()),
            Self::Separable(weights) => {
                // An adjoint that slides has its taps in reverse.
                let along = |(dim, view): &(usize, View)| match axes[*dim].sliding() {
                    Some(sliding) => {
                        let offset = view.offset + sliding.kernel as isize - 1;
                        (*dim, View { offset, strides: vec![-1], ..*view })
                    }
                    None => (*dim, view.clone()),
                };
                Self::Separable(weights.iter().map(along).collect())
            }
        };
        (axes, taps)
    }

    /// Merges some fields. Unless the taps are plain, those must be sums. `counts` and `summation` are as in [`Sums`].
    pub fn operation(&self, fields: Vec<(Expr, Monoid)>, counts: bool, summation: Summation) -> Operation {
        let values = |fields: Vec<(Expr, Monoid)>| {
            assert!(fields.iter().all(|(_, monoid)| *monoid == Monoid::Sum), "only sums take weights");
            fields.into_iter().map(|(values, _)| values).collect()
        };
        let sums = |fields| Sums { fields: values(fields), counts, summation };
        match self.clone() {
            Self::Plain => Operation::Fold(fields),
            Self::Areas(weights) => Operation::WeighAreas { fields: values(fields), weights },
            Self::Dense(weights) => Operation::Weigh { sums: sums(fields), weights },
            Self::Separable(weights) => Operation::WeighAxes { sums: sums(fields), weights },
        }
    }
}

impl Lowering<'_> {
    /// The weights of cells as they were given. Constant padding weighs 1.
    pub fn cell_weights(&self) -> Option<Expr> {
        let dtype = self.request.cell_weights?.dtype;
        let view = View::new(Operand::CellWeights, dtype, self.dims.iter().map(|dim| dim.weight).collect());
        Some(self.padded(view, Scalar::Integer(1)))
    }

    /// If cells have weights, a byte for each that is 0 where that is.
    pub fn weighs_something(&self) -> Option<Expr> {
        let weights = self.cell_weights()?;
        let real = if weights.ty().is_real() { weights.ty() } else { DType::F32.into() };
        Some(weights.convert(real).apply(Function::IsKept(DType::U8)))
    }

    /// A real for each cell, times the weight of that if it has one.
    pub fn times_cell_weights(&self, values: Expr) -> Expr {
        let ty = values.ty();
        self.cell_weights()
            .into_iter()
            .fold(values, |values, weights| values.join(Function::Weigh, weights.convert(ty)))
    }

    /// In a mean, the cell under a weight of 0 is not real.
    pub fn summation(&self) -> Summation {
        if self.is_weighted_mean() { Summation::Nonzero } else { Summation::All }
    }

    /// Merges some fields with the weights of the taps. With `counts`, the last is a [`Tally::Count`].
    pub fn merged(&self, fields: Vec<(Expr, Monoid)>, counts: bool) -> Operation {
        self.taps.operation(fields, counts, self.summation())
    }

    pub fn is_weighted_mean(&self) -> bool {
        self.context.is_weighted && self.options.reduction == Reduction::Mean
    }

    /// Whether a sum of weights that is 0 ends the run, since its result has no value for an empty window.
    pub fn refuses_zero_weights(&self) -> bool {
        self.is_weighted_mean() && self.options.empty(self.context.output).is_none()
    }

    /// The real in which a fold of sums is kept.
    pub fn type_of_sums(&self, fold: &Fold) -> DType {
        if self.fields_of_cells(fold)[0].0.ty() == DType::F64.into() { DType::F64 } else { DType::F32 }
    }

    /// Sets [`valid_weights`](Self::valid_weights) for a weighted mean: to 0 if a window is empty. Returns the tallies
    /// that the fold must make for that itself, as it does if they would take much memory.
    pub fn sum_valid_weights(&mut self, fold: &Fold) -> Vec<Tally> {
        let forward = self.request.goal == Goal::Result;
        let real = self.type_of_sums(fold);
        let mut tallies = vec![Tally::Weights(self.weight_of_cells(real))];
        let is_area = matches!(self.taps, Taps::Areas(_));
        let mut counts = None;
        if self.least > 1 && is_area {
            let all = Operation::sum(self.valid_cells(self.count_type()));
            counts = Some(self.in_temporary(&self.distinct_planes(), all.state().remove(0), all, None));
        } else if self.least > 1 {
            tallies.push(self.count_tally(fold));
        }
        let state = self.with_tallies(Vec::new(), tallies.clone()).state_types();
        let sum_from = |lowering: &Self, first: usize| {
            let mut fields = state.iter().zip(first..).map(|(&ty, field)| Expr::from(Leaf::State(field, ty)));
            let sum = fields.next().expect("the weights are a tally");
            let enough = Function::KeepEnough(lowering.least, Scalar::Integer(0));
            let sum = fields.chain(counts.clone()).fold(sum, |sum, counts| sum.join(enough.clone(), counts));
            sum.apply(lowering.refuses_zero_weights().then_some(Function::Positive))
        };

        let factors = self.factors_of_weights();
        let budget = product(self.input_shape()) / SHARE_OF_SUMS * self.context.input.size() / real.size();
        let are_many = factors.iter().any(|(axes, _)| product(window_shape(axes)) > budget.max(FEW_SUMS));
        let weights = if forward && (are_many || self.skips_nan()) {
            sum_from(self, fold.state.len())
        } else {
            let (all, tallies) = (self.taps.clone(), std::mem::take(&mut tallies));
            let sum = |(axes, taps): (Vec<Axis>, Taps)| {
                self.taps = taps;
                let operation = self.with_tallies(Vec::new(), tallies.clone());
                let refusal = self.refuses_zero_weights().then(|| self.empty_window());
                self.in_temporary(&axes, sum_from(self, 0), operation, refusal)
            };
            let product = factors.into_iter().map(sum).reduce(|all, own| all.join(Function::Multiply, own));
            self.taps = all;
            product.expect("there is a factor")
        };
        // Without a `min_count`, an empty window gives NaN by itself, as 0 over 0.
        let is_told = !forward || self.least > 1 || self.options.empty.is_some();
        self.counts =
            (is_told && !self.refuses_zero_weights()).then(|| weights.clone().apply(Function::IsKept(DType::U8)));
        (self.valid_weights, self.least) = (Some(weights), 1);
        tallies
    }

    /// Windows whose sums of weights, broadcast and multiplied, are those of all. Where every cell is valid, one whole
    /// window stands for all others, and separable weights can be summed an axis at a time.
    fn factors_of_weights(&self) -> Vec<(Vec<Axis>, Taps)> {
        let mut axes = self.distinct_planes();
        if self.has_masked_cells() {
            return vec![(axes, self.taps.clone())];
        }
        for (axis, _) in
            axes.iter_mut().zip(&self.dims).filter(|(axis, dim)| dim.pooled.is_some() && axis.has_no_edges())
        {
            *axis = Axis::blocks(1, axis.max_cells());
        }
        match &self.taps {
            Taps::Separable(weights) if self.least == 1 && product(window_shape(&axes)) > FEW_SUMS => {
                let alone = |(dim, view): &(usize, View)| {
                    let axis = |other: usize| if other == *dim { axes[other].clone() } else { Axis::identity(1) };
                    ((0..axes.len()).map(axis).collect(), Taps::Separable(vec![(*dim, view.clone())]))
                };
                weights.iter().map(alone).collect()
            }
            _ => vec![(axes, self.taps.clone())],
        }
    }

    /// Adds a pass that ends the run if a weighted mean of integers would not be right to its last digit.
    pub fn refuse_huge_integers(&mut self) {
        let input = self.context.input;
        if !self.is_weighted_mean() || self.context.output.is_float() || input.size() < size_of::<f64>() {
            return;
        }
        let least = if input.is_unsigned() { 0 } else { -LARGEST_INTEGER };
        let cells = self.masked(self.input(), 0.0).apply(Function::Within(least, LARGEST_INTEGER));
        let all: Vec<Axis> = self.input_shape().into_iter().map(|len| Axis::blocks(1, len)).collect();
        let unread = self.program.arrays.temporary(&window_shape(&all), input);
        let refusal = Some(invalid!(
            "a weighted mean of {input} is exact only for cells within {LARGEST_INTEGER} of 0: ask for a float dtype"
        ));
        let pass = Pass::new(all, Operation::sum(cells), |sum| vec![Store::new(unread, sum[0].clone())]);
        self.program.passes.push(Pass { refusal, ..pass });
    }
}
