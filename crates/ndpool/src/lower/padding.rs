//! Padding modes. A run pools the padded array, whose cells it reads through their extensions without making it.

use super::lowering::Lowering;
use super::problem::Problem;
use super::request::Request;
use crate::array::Scalar;
use crate::geometry::{Axis, Extension, Geometry, window_shape};
use crate::ir::{Expr, IndexFormat, Operation, Padded, Pass, Store, View};
use crate::op::{Goal, Operand};

impl Problem {
    /// The windows that a run needs, which may do without some extensions.
    pub(super) fn geometry_for(&self, request: Request) -> Geometry {
        let geometry = &self.geometry;
        let ignores_copies =
            self.kind.options().is_some_and(|options| options.definition().has_indices && options.least_cells() == 1);
        match (request.goal, request.indices) {
            // Indices name cells of the source, which may lie anywhere in it.
            (Goal::InputGradient, Some(IndexFormat::Index)) if !request.padded_indices => {
                let over_source =
                    geometry.unextended(|axis, extension| Some(Axis::anywhere(extension.len, axis.count)));
                Geometry { footprint: None, ..over_source }
            }
            // An extreme is the same whether it sees a cell once or twice.
            (Goal::Result, None) if ignores_copies && geometry.footprint.is_none() => geometry
                .unextended(|axis, extension| extension.repeats_own_cells(axis).then(|| extension.unpadded(axis))),
            _ => geometry.clone(),
        }
    }
}

impl Lowering<'_> {
    /// A value for each padded cell, from a view of its source.
    pub fn padded(&self, view: View, constant: Scalar) -> Expr {
        Padded::leaf(view, &self.extensions, constant).into()
    }

    /// Where a run leaves the gradient of each padded cell: in a temporary array, unless no cell is a copy.
    pub fn input_gradient(&self, value: Expr) -> Store {
        match &self.padded_gradient {
            Some(view) => Store::new(view.clone(), value),
            None => self.source_gradient(value, &self.input_shape()),
        }
    }

    /// Stores the gradient of each cell of the source, or of each weight that several share.
    pub fn source_gradient(&self, value: Expr, shape: &[usize]) -> Store {
        if let Some(view) = &self.cell_gradient {
            return Store::new(view.clone(), value);
        }
        Store { value, view: View::dense(Operand::Output, self.context.input, shape), adds: self.request.accumulate }
    }

    /// That of the input before it is padded.
    pub fn source_shape(&self) -> Vec<usize> {
        let len = |(len, extension): (usize, &Option<Extension>)| extension.map_or(len, |extension| extension.len);
        self.input_shape().into_iter().zip(&self.extensions).map(len).collect()
    }

    /// Adds up the gradients of each cell and its copies.
    pub fn unpad_gradient(&mut self) {
        let Some(source) = self.padded_gradient.take() else { return };
        let axis = |(len, extension): (usize, &Option<_>)| match *extension {
            Some(Extension { len: sources, .. }) => Axis::anywhere(len, sources),
            None => Axis::identity(len),
        };
        let axes: Vec<Axis> = self.input_shape().into_iter().zip(&self.extensions).map(axis).collect();
        let shape = window_shape(&axes);
        let operation = Operation::Unpad { source, extensions: self.extensions.clone() };
        let pass = Pass::new(axes, operation, |sum| {
            vec![self.source_gradient(sum[0].clone().convert(self.context.real()), &shape)]
        });
        self.program.passes.push(pass);
    }
}
