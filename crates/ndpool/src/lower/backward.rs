//! Gradients of folds and of weighted sampling.
//!
//! A gradient is pooling again: each cell sums what the windows that hold it hand back. So it needs no atomics, and its
//! sums have a fixed order. States are computed afresh, so nothing is saved but the input or the argmax.

use super::lowering::Lowering;
use super::problem::Problem;
use crate::array::DType;
use crate::geometry::{Axis, Dim, Placement, window_shape};
use crate::ir::{Expr, Operation, Pass, Store, View};
use crate::op::{Fold, Goal, Gradient, Monoid, Operand, Symbol, Term};

impl Lowering<'_> {
    pub fn fold_gradient(&mut self, problem: &Problem, fold: &Fold) {
        match &fold.gradient {
            Gradient::ToArgmax(of_cell) => self.argmax_gradient(problem, of_cell),
            Gradient::ToAll { terms, merge, of_cell } => {
                let terms = match &problem.geometry.placement {
                    Placement::SpatialPyramid(pyramid) => {
                        terms.iter().map(|term| self.term_of_atoms(problem, pyramid, term)).collect()
                    }
                    _ => self.terms(fold, terms),
                };
                self.hand_back(fold, terms, merge, |lowering, sums| {
                    lowering.times_cell_weights(lowering.of_cells(of_cell, &lowering.input(), sums))
                });
            }
            Gradient::OfWeights(coefficients) => {
                let (terms, powers): (Vec<Term>, Vec<usize>) = coefficients.iter().cloned().unzip();
                let coefficients = self.terms(fold, &terms).into_iter().zip(powers).collect();
                match self.request.goal {
                    Goal::WeightsGradient(Operand::CellWeights) => self.gradient_of_cell_weights(fold, coefficients),
                    _ => self.gradient_of_tap_weights(coefficients),
                }
            }
            Gradient::None => unreachable!("the run has checked that there is a gradient"),
            Gradient::Total(term) => {
                let terms = self.terms(fold, &[term.clone().convert(DType::F64)]).remove(0);
                let all: Vec<Axis> = self.output_shape.iter().map(|&len| Axis::blocks(1, len)).collect();
                let view = View::dense(Operand::Output, DType::F64, &window_shape(&all));
                let store = |sum: &[Expr]| vec![Store { value: sum[0].clone(), view, adds: self.request.accumulate }];
                self.program.passes.push(Pass::new(all, Operation::sum(terms), store));
            }
        }
    }

    /// Each cell merges the terms of the windows that hold it, and `of_cell` makes its gradient of those sums.
    pub fn hand_back(
        &mut self,
        fold: &Fold,
        terms: Vec<Expr>,
        merge: &Monoid,
        of_cell: impl FnOnce(&Self, &[Expr]) -> Expr,
    ) {
        let (axes, taps) = self.taps.adjoint(&self.axes());
        let sums =
            taps.operation(terms.into_iter().map(|term| (term, merge.clone())).collect(), false, self.summation());
        // An adjoint that slides has its taps in reverse.
        let footprint = self.footprint.as_ref().map(|own| own.flipped(|dim| axes[dim].sliding().is_some()).into());
        let stores = |sums: &[Expr]| vec![self.input_gradient(self.masked(of_cell(self, sums), 0.0))];
        // A pass that adds to its array cannot be done again.
        let detects = self.detects(fold).filter(|_| !self.request.accumulate);
        self.program.passes.push(Pass { footprint, detects, ..Pass::new(axes, sums, stores) });
    }

    /// What each window hands back. Terms that read its state take a pass of their own, into temporary arrays.
    fn terms(&mut self, fold: &Fold, terms: &[Term]) -> Vec<Expr> {
        let axes = self.axes();
        let operation = terms
            .iter()
            .any(|term| term.has(|symbol| matches!(symbol, Symbol::Field(_))))
            .then(|| self.fold_of_cells(fold));
        let state = operation.as_ref().map_or(Vec::new(), Operation::state);
        let values: Vec<Expr> =
            terms.iter().map(|term| self.zero_if_empty(self.of_windows(term, &state, &axes))).collect();
        let Some(operation) = operation else { return values };
        let store = |value: Expr| Store::new(self.program.arrays.temporary(&self.output_shape, value.ty()), value);
        let stores: Vec<Store> = values.into_iter().map(store).collect();
        let loads = stores.iter().map(|store| store.view.clone().into()).collect();
        self.push_fold(fold, Pass::new(axes, operation, |_| stores));
        loads
    }

    /// Hands each window's gradient to the cell that the forward pass recorded. `of_cell` gives a cell's from their sum.
    pub fn argmax_gradient(&mut self, problem: &Problem, of_cell: &Term) {
        let format = self.request.indices.expect("the run has checked that the argmax is given");
        let indices =
            problem.indices(View::dense(Operand::Indices, format.dtype(), &self.output_shape), format, &self.dims);
        let operation = Operation::ScatterAdd {
            values: self.upstream(),
            indices,
            are_extremes: !problem.samples && self.footprint.is_none(),
        };
        let stores = |sum: &[Expr]| vec![self.input_gradient(self.of_cells(of_cell, &self.input(), sum))];
        self.program.passes.push(Pass::new(self.backward_axes(problem), operation, stores));
    }

    /// For each cell, the windows that may hold it.
    pub fn backward_axes(&self, problem: &Problem) -> Vec<Axis> {
        let direct = matches!(problem.geometry.placement, Placement::Direct);
        let backward = |(dim, &windows): (&Dim, &usize)| {
            if direct || dim.pooled.is_none() { dim.axis.backward() } else { Axis::anywhere(windows, dim.axis.len) }
        };
        self.dims.iter().zip(&self.output_shape).map(backward).collect()
    }
}
