//! The linear filters of `scipy.ndimage`, to their last bit. It computes in `f64`, and casts the result of each axis.

use super::lowering::Lowering;
use super::weights::Taps;
use crate::array::DType;
use crate::geometry::Axis;
use crate::ir::{Expr, Operation, Padded, Pass, Store, Summation, View};
use crate::op::{Function, Monoid, Operand};

impl Lowering<'_> {
    pub fn as_scipy(&mut self) {
        if let Taps::Plain = self.taps {
            return self.running_means();
        }
        let sums = vec![(self.input().convert(DType::F64), Monoid::Sum)];
        self.push_cast(self.axes(), self.taps.operation(sums, false, Summation::Scipy(self.context.output)));
    }

    /// The first axis is pooled from the input, and each further one in place: a tile has whole lines, and reads them first.
    fn running_means(&mut self) {
        let mut pooled: Vec<usize> = (0..self.dims.len()).filter(|&dim| self.dims[dim].pooled.is_some()).collect();
        pooled.sort_by_key(|&dim| self.dims[dim].pooled);
        let mut source =
            View::new(Operand::Input, self.context.input, self.dims.iter().map(|dim| dim.stride).collect());
        for dim in pooled {
            let mut axes: Vec<Axis> = self.output_shape.iter().map(|&len| Axis::identity(len)).collect();
            let mut extensions = vec![None; axes.len()];
            (axes[dim], extensions[dim]) = (self.dims[dim].axis.clone(), self.extensions[dim]);
            let cells = Padded::leaf(std::mem::replace(&mut source, self.output()), &extensions, self.padding_value);
            self.push_cast(axes, Operation::RunningMean { cells: Expr::from(cells).convert(DType::F64), dim });
        }
    }

    fn push_cast(&mut self, axes: Vec<Axis>, operation: Operation) {
        // A conversion to a float is C's cast already.
        let cast = Some(self.context.output).filter(|output| !output.is_float()).map(Function::Cast);
        let store = |sum: &[Expr]| vec![Store::new(self.output(), sum[0].clone().apply(cast))];
        self.program.passes.push(Pass::new(axes, operation, store));
    }
}
