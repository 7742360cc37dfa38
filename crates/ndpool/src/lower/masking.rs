//! Masked cells, which a mask, `skip_nan` or a weight of 0 leaves out, and windows with too few valid cells.
//!
//! A masked cell is replaced, as it is read, by a value that changes nothing. A first pass counts the valid cells,
//! or else the fold itself does.

use super::lowering::Lowering;
use super::problem::Problem;
use super::weights::Taps;
use crate::array::{DType, Error, Scalar, invalid};
use crate::geometry::{Axis, Dim, Extension, Placement, window_shape};
use crate::ir::{Expr, FractionalDim, Leaf, Operation, Pass, Store, Table, View};
use crate::op::{Context, Fold, Function, Monoid, Operand, Tree, Type};

/// A sum over each window that says how much of it is valid. These are its values for each cell.
#[derive(Clone)]
pub(super) enum Tally {
    Weights(Expr),
    /// It comes last, and each tap that takes part weighs 1 in it.
    Count(Expr),
}

impl Lowering<'_> {
    pub fn skips_nan(&self) -> bool {
        self.options.skip_nan && self.context.input.is_float()
    }

    pub fn has_masked_cells(&self) -> bool {
        self.request.mask.is_some() || self.skips_nan() || self.request.cell_weights.is_some()
    }

    fn mask(&self) -> Option<Expr> {
        let strides = || self.dims.iter().map(|dim| dim.mask).collect();
        self.request.mask.map(|_| self.padded(View::new(Operand::Mask, DType::U8, strides()), Scalar::Integer(1)))
    }

    /// Bytes for each cell, of which one is 0 if the cell is masked.
    pub fn kept(&self) -> Vec<Expr> {
        let numbers = self.skips_nan().then(|| self.input().apply(Function::IsNumber(DType::U8)));
        numbers.into_iter().chain(self.mask()).chain(self.weighs_something()).collect()
    }

    /// A value for each cell, with `filler` for those that are masked.
    pub fn masked(&self, values: Expr, filler: f64) -> Expr {
        keep(values, self.kept(), filler)
    }

    /// The input, with the nearest cell to `filler` for each masked one, unless it is its weight that masks it.
    pub fn filled_input(&self, filler: f64) -> Expr {
        keep(self.input().apply(self.skips_nan().then_some(Function::ReplaceNan(filler))), self.mask(), filler)
    }

    /// 1 for each valid cell, and 0 for each masked one.
    pub fn valid_cells(&self, dtype: DType) -> Expr {
        let mut kept = self.mask().into_iter().chain(self.weighs_something());
        if self.skips_nan() {
            return keep(self.input().apply(Function::IsNumber(dtype)), kept, 0.0);
        }
        match kept.next() {
            Some(first) => keep(first.apply(Function::IsKept(dtype)), kept, 0.0),
            None => Leaf::Table(Table::Ones, dtype.into()).into(),
        }
    }

    /// The weight of each valid cell, which is 1 unless it has been given one, and 0 for each masked one.
    pub fn weight_of_cells(&self, dtype: DType) -> Expr {
        let Some(weights) = self.cell_weights() else { return self.valid_cells(dtype) };
        let numbers = self.skips_nan().then(|| self.input().apply(Function::IsNumber(DType::U8)));
        keep(weights.convert(dtype), numbers.into_iter().chain(self.mask()), 0.0)
    }

    /// A type that holds each window's count, and `min_count`.
    pub fn count_type(&self) -> DType {
        self.type_that_counts(self.options.least_cells())
    }

    fn type_that_counts(&self, cells: usize) -> DType {
        Context { cells: self.context.cells.max(cells as f64), ..self.context }.count_type()
    }

    /// Whether the fold of a forward pass should count its own valid cells. Under `skip_nan`, a pass for that alone would
    /// read the whole input again. The loops of the folds that are left out here take a single field.
    pub fn can_count_in_fold(&self, problem: &Problem, fold: &Fold) -> bool {
        let gains = match self.taps {
            Taps::Plain => self.skips_nan(),
            Taps::Separable(_) => self.has_masked_cells(),
            Taps::Areas(_) | Taps::Dense(_) => false,
        };
        gains
            && self.request.indices.is_none()
            && self.footprint.is_none()
            && !matches!(problem.geometry.placement, Placement::SpatialPyramid(_) | Placement::Fractional(_))
            && !fold.state.iter().any(|field| matches!(field.merge, Monoid::Formula(_)))
    }

    /// Sets [`counts`](Self::counts) to the field after a fold's own, and returns what goes into that.
    pub fn count_in_fold(&mut self, fold: &Fold) -> Tally {
        let tally = self.count_tally(fold);
        let (Tally::Count(values) | Tally::Weights(values)) = &tally;
        self.counts = Some(Leaf::State(fold.state.len(), values.ty()).into());
        tally
    }

    /// The count of valid cells, in a type that can be summed beside the fields of a fold.
    pub fn count_tally(&self, fold: &Fold) -> Tally {
        let is_plain = matches!(self.taps, Taps::Plain);
        Tally::Count(self.valid_cells(if is_plain { self.count_type() } else { self.type_of_sums(fold) }))
    }

    /// Merges some fields, and sums some tallies beside them.
    pub fn with_tallies(&self, mut fields: Vec<(Expr, Monoid)>, tallies: Vec<Tally>) -> Operation {
        let counts = matches!(tallies.last(), Some(Tally::Count(_)));
        fields.extend(tallies.into_iter().map(|(Tally::Count(values) | Tally::Weights(values))| (values, Monoid::Sum)));
        self.merged(fields, counts)
    }

    /// The windows, with one plane for all those that have the same valid cells and weights.
    pub fn distinct_planes(&self) -> Vec<Axis> {
        let per_channel = self.request.has_weights_per_channel();
        let axis = |(dim, extension): (&Dim, &Option<Extension>)| {
            let differs = dim.mask != 0 || dim.weight != 0 || (per_channel && dim.serial != 0) || self.skips_nan();
            if !differs && dim.axis.is_identity() && extension.is_none() { Axis::identity(1) } else { dim.axis.clone() }
        };
        self.dims.iter().zip(&self.extensions).map(axis).collect()
    }

    /// Sets [`counts`](Self::counts), if some window may have too few valid cells.
    pub fn count_valid_cells(&mut self) {
        if !self.has_masked_cells() {
            return self.count_all_cells(&self.axes());
        }
        let axes = self.distinct_planes();
        let counts = Operation::sum(self.valid_cells(self.count_type()));
        self.counts = Some(self.in_temporary(&axes, counts.state().remove(0), counts, None));
        if let Taps::Areas(_) = self.taps {
            // Weights are summed in floats, never in bytes.
            let valid = self.valid_cells(self.type_that_counts(256));
            let weights = self.with_tallies(Vec::new(), vec![Tally::Weights(valid)]);
            self.valid_weights = Some(self.in_temporary(&axes, weights.state().remove(0), weights, None));
        }
    }

    /// Adds a pass that stores a value of each window's state. Its result is broadcast along axes of one window.
    pub fn in_temporary(&mut self, axes: &[Axis], value: Expr, operation: Operation, refusal: Option<Error>) -> Expr {
        let mut view = self.program.arrays.temporary(&window_shape(axes), value.ty());
        self.push(Pass { refusal, ..Pass::new(axes.into(), operation, |_| vec![Store::new(view.clone(), value)]) });
        view.strides.iter_mut().zip(axes).filter(|(_, axis)| axis.count == 1).for_each(|(stride, _)| *stride = 0);
        view.into()
    }

    /// Sets [`counts`](Self::counts) where no cell is masked, so that only the edges or offsets can leave these windows with too few.
    pub fn count_all_cells(&mut self, windows: &[Axis]) {
        let may_be_empty = self.footprint.as_ref().is_some_and(|footprint| !footprint.fills_every_window(windows))
            || windows.iter().any(Axis::has_empty_windows);
        self.counts =
            (self.options.least_cells() > 1 || may_be_empty).then(|| self.cells(windows, false, DType::F64.into()));
    }

    /// Adds a pass that ends the run if one of these windows is empty, unless the result has a value for that. It comes
    /// before any result is written.
    pub fn refuse_empty_windows(&mut self, windows: &[Axis], fractional: Option<Vec<FractionalDim>>) {
        let Some(mut counts) = self.counts.clone().filter(|_| self.options.empty(self.context.output).is_none()) else {
            return;
        };
        let mut shape = window_shape(windows);
        if fractional.is_some() {
            // Only the windows that are chosen matter.
            let chosen = self.program.arrays.temporary(&self.output_shape, DType::F64);
            let axes = shape.iter().map(|&len| Axis::identity(len)).collect();
            let store = |count: &[Expr]| vec![Store::new(chosen.clone(), count[0].clone())];
            let pass = Pass::new(axes, Operation::sum(counts.convert(DType::F64)), store);
            self.program.passes.push(Pass { fractional, ..pass });
            (counts, shape) = (chosen.into(), self.output_shape.clone());
        }
        // Planes that share their counts are looked at once.
        match &mut counts {
            Tree::Leaf(Leaf::Load(view)) => {
                shape.iter_mut().zip(&view.strides).filter(|&(_, &stride)| stride == 0).for_each(|(len, _)| *len = 1);
            }
            Tree::Leaf(Leaf::Table(Table::Cells { axes, .. }, _)) => {
                axes.iter_mut().filter(|axis| axis.is_identity()).for_each(|axis| *axis = Axis::identity(1));
                shape = window_shape(axes);
            }
            _ => {}
        }
        let all: Vec<Axis> = shape.iter().map(|&len| Axis::blocks(1, len)).collect();
        let fewest = self.program.arrays.temporary(&window_shape(&all), DType::I64);
        let enough = Function::Within(self.options.least_cells().min(i64::MAX as usize) as i128, i64::MAX.into());
        let store = |count: &[Expr]| vec![Store::new(fewest, count[0].clone().convert(DType::I64).apply(enough))];
        let pass = Pass::new(all, Operation::Fold(vec![(counts, Monoid::Min)]), store);
        self.program.passes.push(Pass { refusal: Some(self.empty_window()), ..pass });
    }

    pub fn empty_window(&self) -> Error {
        let lack = match self.options.least_cells() {
            1 => "no valid cell".into(),
            least => format!("fewer than {least} valid cells (min_count)"),
        };
        let floats = if self.options.definition().converts { "ask for a float dtype" } else { "pool floats" };
        let dtype = self.context.output;
        invalid!(
            "a window has {lack}, and {dtype} has no NaN to say so: give a value for it as `empty`, {floats}, \
             or in Python pass a masked array"
        )
    }

    /// A value for each window, with `filler` for those that have too few valid cells.
    pub fn unless_empty(&self, values: Expr, filler: Scalar) -> Expr {
        let Some(counts) = self.counts.clone() else { return values };
        let unless_few = |values: Expr, filler| values.join(Function::KeepEnough(self.least, filler), counts.clone());
        match values.ty() {
            Type::Record(_) => {
                let are_enough = unless_few(counts.clone(), Scalar::Integer(0)).apply(Function::IsKept(DType::U8));
                values.join(Function::Keep(filler), are_enough)
            }
            _ => unless_few(values, filler),
        }
    }

    /// A gradient for each window, with 0 for those that have too few valid cells.
    pub fn zero_if_empty(&self, gradients: Expr) -> Expr {
        self.unless_empty(gradients, Scalar::Real(0.0))
    }
}

fn keep(values: Expr, kept: impl IntoIterator<Item = Expr>, filler: f64) -> Expr {
    kept.into_iter().fold(values, |values, kept| values.join(Function::Keep(Scalar::Real(filler)), kept))
}
