//! The gradients of weights. In each window, that of a weight is a polynomial in the cell that it weighs.

use super::lowering::Lowering;
use super::weights::Taps;
use crate::array::DType;
use crate::geometry::{Axis, Dim, window_shape};
use crate::ir::{Expr, Operation, Pass, Store, View, Weights};
use crate::op::{Fold, Function, Monoid, Operand};

/// A coefficient for each window, and the power of the cell that it multiplies.
pub(super) type Coefficients = Vec<(Expr, usize)>;

impl Lowering<'_> {
    /// Each cell sums the coefficients of its windows, and takes the polynomial's value.
    pub fn gradient_of_cell_weights(&mut self, fold: &Fold, coefficients: Coefficients) {
        let shape = self.source_shape();
        if self.dims.iter().zip(&shape).any(|(dim, &len)| dim.weight == 0 && len > 1) {
            self.cell_gradient = Some(self.program.arrays.temporary(&shape, self.context.real()));
        }
        let (terms, powers): (Vec<Expr>, Vec<usize>) = coefficients.into_iter().unzip();
        self.hand_back(fold, terms, &Monoid::Sum, |lowering, sums| {
            let cells = lowering.input().convert(lowering.context.real());
            let times_cell = |value: Expr, _| value.join(Function::Multiply, cells.clone());
            let terms = sums.iter().zip(&powers).map(|(sum, &power)| (0..power).fold(sum.clone(), times_cell));
            terms.reduce(|all, own| all.join(Function::Add, own)).expect("there is a coefficient")
        });
    }

    /// Adds up the gradients of the cells that share a weight.
    pub fn sum_shared_gradients(&mut self) {
        let Some(cells) = self.cell_gradient.take() else { return };
        let axis = |(len, dim): (usize, &Dim)| if dim.weight == 0 { Axis::blocks(1, len) } else { Axis::identity(len) };
        let axes: Vec<Axis> = self.source_shape().into_iter().zip(&self.dims).map(axis).collect();
        let shape = window_shape(&axes);
        let pass =
            Pass::new(axes, Operation::sum(cells.into()), |sum| vec![self.source_gradient(sum[0].clone(), &shape)]);
        self.program.passes.push(pass);
    }

    /// Each tap sums, over all windows, the polynomial's value at its cell, times any other weights that this has.
    pub fn gradient_of_tap_weights(&mut self, coefficients: Coefficients) {
        let real = self.context.real();
        let of_power = |(coefficient, power): (Expr, usize)| match power {
            0 => (self.weight_of_cells(real), coefficient),
            _ => (self.times_cell_weights(self.filled_input(0.0).convert(real)), coefficient),
        };
        let products: Vec<(Expr, Expr)> = coefficients.into_iter().map(of_power).collect();
        let all = match self.taps.clone() {
            Taps::Dense(weights) => return self.correlate(self.axes(), products, weights),
            Taps::Separable(weights) => weights,
            Taps::Plain | Taps::Areas(_) => unreachable!("the run has the weights of taps"),
        };
        for (dim, view) in &all {
            // The other dims are pooled first, which leaves a kernel of one dim.
            let others: Vec<(usize, View)> = all.iter().filter(|(other, _)| other != dim).cloned().collect();
            let mut first = self.axes();
            let own = std::mem::replace(&mut first[*dim], Axis::identity(self.dims[*dim].axis.len));
            let mut products = products.clone();
            for (cells, _) in products.iter_mut().filter(|_| !others.is_empty()) {
                let sums = vec![(cells.clone(), Monoid::Sum)];
                let operation = Taps::Separable(others.clone()).operation(sums, false, self.summation());
                *cells = self.in_temporary(&first, operation.state().remove(0), operation, None);
            }
            let weights = Weights {
                view: View { strides: vec![1, 1], ..*view },
                shape: [own.sliding().expect("weights are for sliding windows").kernel, 1],
                tap_strides: (0..first.len()).map(|other| (other == *dim).then_some(1)).collect(),
                channel_strides: vec![0; first.len()],
            };
            let mut axes: Vec<Axis> = window_shape(&first).into_iter().map(Axis::identity).collect();
            axes[*dim] = own;
            self.correlate(axes, products, weights);
        }
    }

    /// Writes the gradient of some weights: the sum of each pair's correlation of cells with coefficients.
    fn correlate(&mut self, axes: Vec<Axis>, products: Vec<(Expr, Expr)>, weights: Weights) {
        let view = View { array: Operand::Output.into(), ty: self.context.input.into(), ..weights.view.clone() };
        let adds = self.request.accumulate;
        let to_output = |sum: &[Expr]| vec![Store { value: sum[0].clone(), view: view.clone(), adds }];
        // Only with a `min_count` can an empty window have cells that take part.
        let skips_zeros = self.options.least_cells() > 1;
        let operation =
            |(cells, upstream)| Operation::Correlate { cells, upstream, weights: weights.clone(), skips_zeros };
        if let [only] = &products[..] {
            return self.program.passes.push(Pass::new(axes, operation(only.clone()), to_output));
        }
        let in_temporary = |product| {
            let sums = self.program.arrays.temporary(&weights.shape, DType::F64);
            let store = |sum: &[Expr]| vec![Store::new(sums.clone(), sum[0].clone())];
            self.program.passes.push(Pass::new(axes.clone(), operation(product), store));
            Expr::from(sums)
        };
        let total = products.into_iter().map(in_temporary).reduce(|all, own| all.join(Function::Add, own));
        let total = Operation::sum(total.expect("there is a coefficient"));
        self.program.passes.push(Pass::new(weights.shape.map(Axis::identity).into(), total, to_output));
    }
}
