//! Medians, quantiles and modes, and their gradients.

use super::lowering::{Lowering, last_index};
use super::problem::Problem;
use crate::array::{DType, Scalar};
use crate::ir::{Expr, IndexFormat, Operation, Pass, Store, View};
use crate::op::{Function, Indexed, Quantile, Rank, Ranks, Rounding};

impl Lowering<'_> {
    /// The ranks to look for: only one, if the two name the same cell in every window.
    fn distinct(&self, ranks: Ranks) -> Vec<Rank> {
        let both = match ranks {
            Ranks::One(rank) => return vec![rank],
            Ranks::Midpoint(q) | Ranks::Linear(q) => {
                [Rounding::Down, Rounding::Up].map(|rounding| Quantile { q, rounding })
            }
        };
        let coincide = |cells: i128| both[0].rank(cells as usize) == both[1].rank(cells as usize);
        let count = if self.same_cells(&self.axes(), false).is_some_and(coincide) { 1 } else { 2 };
        both.into_iter().take(count).map(Rank::Quantile).collect()
    }

    /// A real for each window, times the weight of one of the two cells that its result is made of.
    fn weighed(&self, values: Expr, ranks: Ranks, rank: Rank) -> Expr {
        let (Ranks::Linear(_), Rank::Quantile(quantile)) = (ranks, rank) else {
            return values.apply(Function::Scale(0.5));
        };
        if let Some(cells) = self.same_cells(&self.axes(), false) {
            return values.apply(Function::Scale(quantile.weight(cells as f64)));
        }
        let counts = self.counts.clone().unwrap_or_else(|| self.cells(&self.axes(), false, DType::F64.into()));
        let weights = counts.convert(DType::F64).apply(Function::Weight(quantile)).convert(values.ty());
        values.join(Function::Multiply, weights)
    }

    fn push_rank(&mut self, cells: Expr, ranks: &[Rank], store: impl FnOnce(&Self, &[Expr]) -> Store) {
        let operation = Operation::Rank { cells, kept: self.kept(), rank: ranks[0], and_above: ranks.len() > 1 };
        self.push(Pass::new(self.axes(), operation, |state| vec![store(self, state)]));
    }

    pub fn ranks(&mut self, ranks: Ranks) {
        let distinct = self.distinct(ranks);
        let real = self.context.real();
        self.push_rank(self.input(), &distinct, |lowering, state| {
            let value = match (state.to_vec().try_into(), ranks) {
                (Err(_), _) => state[0].clone(),
                (Ok::<[Expr; 2], _>(both), Ranks::Linear(_)) => {
                    lowering.interpolated(both.map(|cell| cell.convert(real)), ranks, [distinct[0], distinct[1]])
                }
                (Ok([below, above]), _) if lowering.context.output == lowering.context.input => {
                    above.join(Function::Midpoint, below)
                }
                (Ok([below, above]), _) => above.convert(real).join(Function::Midpoint, below.convert(real)),
            };
            lowering.result(lowering.output(), value)
        });
    }

    /// The first formula is exact for equal cells, and the second serves where their distance is not finite.
    fn interpolated(&self, [below, above]: [Expr; 2], ranks: Ranks, [lower, upper]: [Rank; 2]) -> Expr {
        let distance = above.clone().join(Function::Subtract, below.clone());
        let near = self.weighed(distance, ranks, upper).join(Function::Add, below.clone());
        near.join(
            Function::FiniteOr,
            self.weighed(below, ranks, lower).join(Function::Add, self.weighed(above, ranks, upper)),
        )
    }

    /// Finds the cells of those ranks again, now with their indices, and shares the gradient among them.
    pub fn rank_gradient(&mut self, problem: &Problem, ranks: Ranks) {
        let distinct = self.distinct(ranks);
        let mut earlier = None;
        for (number, &rank) in distinct.iter().enumerate() {
            let indices = problem.indices(self.locate(rank), IndexFormat::Index, &self.dims);
            let values = if distinct.len() > 1 { self.weighed(self.upstream(), ranks, rank) } else { self.upstream() };
            let operation = Operation::ScatterAdd { values, indices, are_extremes: false };
            let add = |sum: Expr, earlier: View| sum.join(Function::Add, earlier);
            let sum = earlier.take().into_iter().fold(operation.state().remove(0), add);
            let store = if number + 1 < distinct.len() {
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
        self.push_rank(cells, &[rank], |lowering, state| {
            Store::new(
                view.clone(),
                lowering.unless_empty(state[0].clone().apply(Function::IndexOf), Scalar::Integer(-1)),
            )
        });
        view
    }
}
