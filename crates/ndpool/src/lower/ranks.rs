//! Medians and modes, and the gradient of a median.

use super::lowering::{Lowering, last_index};
use super::problem::Problem;
use crate::array::{DType, Scalar};
use crate::geometry::Dim;
use crate::ir::{Expr, IndexFormat, Operation, Pass, Store, View};
use crate::op::{Function, Indexed, Rank};

impl Lowering<'_> {
    /// Only the first rank, if every window has an odd number of cells and so the two are the same cell.
    fn distinct<'a>(&self, ranks: &'a [Rank]) -> &'a [Rank] {
        let odd = |dim: &Dim| dim.axis.interior().len() == dim.axis.count && dim.axis.max_cells() % 2 == 1;
        if !self.has_masked_cells() && self.dims.iter().all(odd) { &ranks[..1] } else { ranks }
    }

    fn push_rank(&mut self, cells: Expr, rank: Rank, store: impl FnOnce(&Self, Expr) -> Store) {
        let operation = Operation::Rank { cells, kept: self.kept(), rank };
        let pass = Pass::new(self.axes(), operation, |state| vec![store(self, state[0].clone())]);
        self.program.passes.push(pass);
    }

    pub fn ranks(&mut self, ranks: &[Rank]) {
        let (&last, others) = self.distinct(ranks).split_last().expect("a rank is asked for");
        let lower = others.first().map(|&rank| {
            let view = self.program.arrays.temporary(&self.output_shape, self.context.input);
            self.push_rank(self.input(), rank, |_, cell| Store::new(view.clone(), cell));
            view
        });
        self.push_rank(self.input(), last, |lowering, cell| {
            let value = lower.into_iter().fold(cell, |cell, lower| cell.join(Function::Midpoint, lower));
            lowering.result(lowering.output(), value)
        });
    }

    /// Finds the cells of those ranks again, now with their indices, and shares the gradient among them.
    pub fn rank_gradient(&mut self, problem: &Problem, ranks: &[Rank]) {
        let (ranks, mut earlier) = (self.distinct(ranks), None);
        let shares = self.upstream().apply((ranks.len() > 1).then_some(Function::Scale(1.0 / ranks.len() as f64)));
        for (number, &rank) in ranks.iter().enumerate() {
            let indices = problem.indices(self.locate(rank), IndexFormat::Index, &self.dims);
            let operation = Operation::ScatterAdd { values: shares.clone(), indices, are_extremes: false };
            let add = |sum: Expr, earlier: View| sum.join(Function::Add, earlier);
            let sum = earlier.take().into_iter().fold(operation.state().remove(0), add);
            let store = if number + 1 < ranks.len() {
                Store::new(earlier.insert(self.program.arrays.temporary(&self.input_shape(), sum.ty())).clone(), sum)
            } else {
                self.input_gradient(sum)
            };
            self.program.passes.push(Pass::new(self.backward_axes(problem), operation, |_| vec![store]));
        }
    }

    /// The index of each window's cell of this rank, or -1.
    fn locate(&mut self, rank: Rank) -> View {
        let long = Indexed::new(self.context.real(), false, last_index(&self.dims)).long;
        // The cell fills half of an indexed value, since that is where a search for ranks looks for NaNs.
        let indexed = Indexed { cell: if long { DType::F64 } else { DType::F32 }, reversed: false, long };
        let cells = self
            .input()
            .convert(indexed.cell)
            .join(Function::WithIndex(indexed), Expr::positions(self.index_strides()));
        let view = self.program.arrays.temporary(&self.output_shape, DType::I64);
        self.push_rank(cells, rank, |lowering, cell| {
            Store::new(view.clone(), lowering.unless_empty(cell.apply(Function::IndexOf), Scalar::Integer(-1)))
        });
        view
    }
}
