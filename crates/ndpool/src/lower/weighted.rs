//! Weighted sums, and their two gradients.

use super::lowering::Lowering;
use super::problem::Problem;
use crate::geometry::dense_strides;
use crate::ir::{Expr, Operation, Pass, Store, View, Weights};
use crate::op::{Goal, Operand};

impl Lowering<'_> {
    pub fn weighted(&mut self, problem: &Problem) {
        let shape = problem.weights_shape(self.request.weights_per_channel);
        let kernel_strides = dense_strides(&problem.kernel_shape());
        let weights = Weights {
            view: View::new(Operand::Weights, self.context.input, vec![1, shape[0] as isize]),
            shape,
            tap_strides: self.dims.iter().map(|dim| dim.pooled.map(|position| kernel_strides[position])).collect(),
            channel_strides: self.dims.iter().map(|dim| dim.serial).collect(),
        };
        let cells = self.filled_input(0.0).convert(self.context.real());
        let upstream = self.zero_if_empty(self.upstream());
        let pass = match self.request.goal {
            Goal::Result => Pass::new(self.axes(), Operation::Weigh { cells, weights }, |sum| {
                vec![self.result(self.output(), sum[0].clone())]
            }),
            Goal::WeightsGradient => {
                let view = View { array: Operand::Output.into(), ..weights.view.clone() };
                // Only with a `min_count` can an empty window have valid cells.
                let operation =
                    Operation::Correlate { cells, upstream, weights, skips_zeros: self.options.least_cells() > 1 };
                Pass::new(self.axes(), operation, |sum| {
                    vec![Store { value: sum[0].clone(), view, adds: self.request.accumulate }]
                })
            }
            Goal::InputGradient | Goal::PGradient => {
                let store = |sum: &[Expr]| vec![self.input_gradient(self.masked(sum[0].clone(), 0.0))];
                Pass::new(self.backward_axes(problem), Operation::Weigh { cells: upstream, weights }, store)
            }
        };
        self.program.passes.push(pass);
    }
}
