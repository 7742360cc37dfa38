//! Unpooling, and its gradient.

use super::problem::Problem;
use super::request::Request;
use crate::array::DType;
use crate::geometry::{Axis, Numbering, cell_shape, merged_dims, row_major, window_shape};
use crate::ir::{Expr, IndexFormat, Operation, Pass, Program, Store, View};
use crate::op::{Goal, Operand};

impl Problem {
    pub(super) fn lower_unpooling(&self, request: Request) -> Program {
        // Indices count the cells of the result.
        let index = row_major(self.rank(), |axis| self.windows_of(axis).map(|windows| windows.count));
        let dims =
            merged_dims(&self.input, &self.geometry.pooled, &Numbering { index, apart: true, ..Numbering::default() });
        let axes: Vec<Axis> = dims.iter().map(|dim| dim.axis.clone()).collect();
        let dtype = self.input_type;
        let values = cell_shape(&axes);
        let results = window_shape(&axes);
        let indices = self.indices(View::dense(Operand::Indices, DType::I64, &values), IndexFormat::Index, &dims);
        let pass = if request.goal == Goal::Result {
            let input = View::new(Operand::Input, dtype, dims.iter().map(|dim| dim.stride).collect());
            let store =
                |value: &[Expr]| vec![Store::new(View::dense(Operand::Output, dtype, &results), value[0].clone())];
            Pass::new(axes, Operation::Scatter { values: input.into(), indices }, store)
        } else {
            let view = View::dense(Operand::Output, dtype, &values);
            let adds = request.accumulate;
            let real = if adds && dtype.size() < 4 { DType::F32 } else { dtype };
            let operation = Operation::Gather { source: View::dense(Operand::Upstream, dtype, &results), indices };
            let store = |value: &[Expr]| vec![Store { value: value[0].clone().convert(real), view, adds }];
            Pass::new(axes.iter().map(Axis::backward).collect(), operation, store)
        };
        Program { arrays: self.declare(request), passes: vec![pass] }
    }
}
