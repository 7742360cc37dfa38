//! Masked cells, which a mask or `skip_nan` leaves out, and windows with too few valid cells.
//!
//! A masked cell is replaced, as it is read, by a value that changes nothing. A first pass counts the valid cells,
//! or else the fold itself does.

use super::lowering::Lowering;
use super::problem::Problem;
use crate::array::{DType, Error, Scalar, invalid};
use crate::geometry::{Axis, Placement, window_shape};
use crate::ir::{Expr, FractionalDim, Leaf, Operation, Pass, Store, Table, View};
use crate::op::{Function, Method, Monoid, Operand, Tree};

/// The smallest type that counts this far exactly.
pub(super) fn count_type(cells: f64) -> DType {
    match cells as u64 {
        ..=0xFF => DType::U8,
        0x100..=0x100_0000 => DType::F32,
        _ => DType::F64,
    }
}

impl Lowering<'_> {
    fn skips_nan(&self) -> bool {
        self.options.skip_nan && self.context.input.is_float()
    }

    pub fn has_masked_cells(&self) -> bool {
        self.request.mask.is_some() || self.skips_nan()
    }

    fn mask(&self) -> Option<Expr> {
        let strides = || self.dims.iter().map(|dim| dim.mask).collect();
        self.request.mask.map(|_| self.padded(View::new(Operand::Mask, DType::U8, strides()), Scalar::Integer(1)))
    }

    /// Bytes for each cell, of which one is 0 if the cell is masked.
    pub fn kept(&self) -> Vec<Expr> {
        let numbers = self.skips_nan().then(|| self.input().apply(Function::IsNumber(DType::U8)));
        numbers.into_iter().chain(self.mask()).collect()
    }

    /// A value for each cell, with `filler` for those that are masked.
    pub fn masked(&self, values: Expr, filler: f64) -> Expr {
        keep(values, self.kept(), filler)
    }

    /// The input, with the nearest cell to `filler` for each masked one.
    pub fn filled_input(&self, filler: f64) -> Expr {
        keep(self.input().apply(self.skips_nan().then_some(Function::ReplaceNan(filler))), self.mask(), filler)
    }

    /// 1 for each valid cell, and 0 for each masked one. There must be a mask, or NaNs to skip.
    pub fn valid_cells(&self, dtype: DType) -> Expr {
        match self.mask() {
            Some(mask) if !self.skips_nan() => mask.apply(Function::IsKept(dtype)),
            mask => keep(self.input().apply(Function::IsNumber(dtype)), mask, 0.0),
        }
    }

    /// A type that holds each window's count, and `min_count`.
    pub fn count_type(&self) -> DType {
        count_type(self.context.cells.max(self.options.least_cells() as f64))
    }

    /// Whether the fold of a forward pass should count its own valid cells. Under `skip_nan`, a pass for that alone would
    /// read the whole input again. The loops of the folds that are left out here take a single field.
    pub fn can_count_in_fold(&self, problem: &Problem, method: &Method) -> bool {
        let Method::Fold(fold) = method else { return false };
        self.skips_nan()
            && self.request.indices.is_none()
            && self.footprint.is_none()
            && !matches!(problem.geometry.placement, Placement::SpatialPyramid(_) | Placement::Fractional(_))
            && !self.is_weighted()
            && !fold.state.iter().any(|field| matches!(field.merge, Monoid::Formula(_)))
    }

    /// Sets [`counts`](Self::counts), if some window may have too few valid cells.
    pub fn count_valid_cells(&mut self) {
        let mut axes = self.axes();
        if !self.has_masked_cells() {
            return self.count_all_cells(&axes);
        }
        // Planes that share a mask share its counts.
        for ((axis, dim), extension) in axes.iter_mut().zip(&self.dims).zip(&self.extensions) {
            if dim.mask == 0 && axis.is_identity() && extension.is_none() && !self.skips_nan() {
                *axis = Axis::identity(1);
            }
        }
        self.counts = Some(self.sum_in_temporary(&axes, Operation::sum(self.valid_cells(self.count_type()))));
        if self.is_weighted() {
            // Weights are summed in floats, never in bytes.
            let valid = self.valid_cells(count_type(self.context.cells.max(256.0)));
            self.valid_weights = Some(self.sum_in_temporary(&axes, Operation::sum(valid).weighted_by(&self.weights)));
        }
    }

    /// Adds a pass that makes a sum for each window. Its result is broadcast along axes of one window.
    fn sum_in_temporary(&mut self, axes: &[Axis], operation: Operation) -> Expr {
        let mut view = self.program.arrays.temporary(&window_shape(axes), operation.state_types()[0]);
        self.push(Pass::new(axes.into(), operation, |sum| vec![Store::new(view.clone(), sum[0].clone())]));
        view.strides.iter_mut().zip(axes).filter(|(_, axis)| axis.count == 1).for_each(|(stride, _)| *stride = 0);
        view.into()
    }

    /// Sets [`counts`](Self::counts) where no cell is masked, so that only the edges can leave these windows with too few.
    pub fn count_all_cells(&mut self, windows: &[Axis]) {
        let may_be_empty = self.footprint.as_ref().is_some_and(|footprint| !footprint.fills_every_window(windows));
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

    fn empty_window(&self) -> Error {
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
        match &self.counts {
            Some(counts) => values.join(Function::KeepEnough(self.options.least_cells(), filler), counts.clone()),
            None => values,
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
