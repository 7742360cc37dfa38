//! The forward pass of folds and of weighted sampling.

use super::lowering::{Lowering, last_index};
use super::masking::Tally;
use super::problem::Problem;
use crate::array::{DType, Scalar};
use crate::geometry::{Axis, Dim, Placement, dense_strides, row_major};
use crate::ir::{Expr, FractionalDim, IndexFormat, Leaf, Operation, Pass, Store, Table, View};
use crate::op::{Fold, Function, Indexed, Operand, Symbol, Term};

impl Lowering<'_> {
    /// The state has a further field for each of the `tallies`.
    pub fn fold(&mut self, problem: &Problem, fold: &Fold, tallies: Vec<Tally>) {
        let axes = self.axes();
        let operation = self.with_tallies(self.fields_of_cells(fold), tallies);
        let stores = |state: &[Expr]| self.finish(&fold.result, state, &axes, 0, &dense_strides(&self.output_shape));
        let pass = Pass::new(axes.clone(), operation, stores);
        self.push_fold(fold, Pass { fractional: self.fractional(problem), ..pass });
    }

    pub fn sample(&mut self, problem: &Problem) {
        // An index that is kept beside a float has the float's size.
        let long = self.dims.iter().map(|dim| (dim.axis.extent() - 1) as f64 * dim.index as f64).sum::<f64>()
            > i32::MAX.into();
        let real = if long { DType::F64 } else { self.context.real() };
        // A part of an array gets the draws that the whole would.
        let starts = problem.part.iter().flatten().map(|axis| axis.windows.start as i64);
        let first = starts.zip(problem.draw_strides()).map(|(start, stride)| start * stride as i64).sum();
        let positions = Expr::positions(self.dims.iter().map(|dim| dim.serial).collect());
        let operation = Operation::Sample {
            cells: self.filled_input(0.0).convert(real),
            uniform: positions.apply(Function::Uniform(real, first)),
            index_strides: self.index_strides(),
            indexed: Indexed::new(real, false, last_index(&self.dims)),
        };
        let axes = self.axes();
        let cell = Term::from(Symbol::Field(0)).apply(Function::CellOf).convert(self.context.output);
        let stores = |state: &[Expr]| self.finish(&cell, state, &axes, 0, &dense_strides(&self.output_shape));
        self.push(Pass::new(axes.clone(), operation, stores));
    }

    /// Stores each window's result, and its argmax if that is asked for, at this offset and these strides. `windows` are
    /// those over the source.
    pub fn finish(
        &self,
        result: &Term,
        state: &[Expr],
        windows: &[Axis],
        offset: isize,
        strides: &[isize],
    ) -> Vec<Store> {
        let view = |operand, dtype: DType| View { offset, ..View::new(operand, dtype, strides.to_vec()) };
        let argmax = self.request.indices.map(|format| {
            let origins = || Table::Origins(self.dims.iter().map(|dim| (dim.axis.clone(), dim.index)).collect());
            let (index, none) = match format {
                IndexFormat::Index => (state[0].clone().apply(Function::IndexOf), -1),
                IndexFormat::Tap => {
                    (state[0].clone().join(Function::TapOf, Leaf::Table(origins(), DType::I64.into())), 0xFF)
                }
            };
            Store::new(view(Operand::Indices, format.dtype()), self.unless_empty(index, Scalar::Integer(none)))
        });
        let result = self.result(view(Operand::Output, self.context.output), self.of_windows(result, state, windows));
        argmax.into_iter().chain([result]).collect()
    }

    /// Stores a value for each window, or `empty` for those with too few valid cells.
    pub fn result(&self, view: View, values: Expr) -> Store {
        let dtype = self.context.output;
        let values = values.convert(dtype);
        match self.options.empty(dtype) {
            Some(empty) => Store::new(view, self.unless_empty(values, empty)),
            // An earlier pass has refused any empty window.
            None => Store::new(view, values),
        }
    }

    /// The whole result.
    pub fn output(&self) -> View {
        View::dense(Operand::Output, self.context.output, &self.output_shape)
    }

    pub fn fractional(&self, problem: &Problem) -> Option<Vec<FractionalDim>> {
        let Placement::Fractional(axes) = &problem.geometry.placement else { return None };
        let starts_before = |position: usize| axes[..position].iter().map(|axis| axis.count).sum();
        let role = |dim: &Dim| match dim.pooled {
            Some(position) => FractionalDim::Windows(starts_before(position)..starts_before(position + 1)),
            None => FractionalDim::Planes(dim.serial as usize),
        };
        Some(self.dims.iter().map(role).collect())
    }
}

impl Problem {
    /// What a step along each axis adds to a window's position in the whole result, on which its draw depends.
    pub(super) fn draw_strides(&self) -> Vec<isize> {
        let len = |axis: usize| self.part.as_ref().map_or(self.output.shape()[axis], |part| part[axis].whole.count);
        row_major(self.rank(), |axis| Some(len(axis)).filter(|&len| len > 1))
    }
}
