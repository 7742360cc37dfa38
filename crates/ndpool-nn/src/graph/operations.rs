//! The nodes that a graph computes from others.

use super::{Graph, NodeId, Operation};
use crate::call::{Call, Record};
use crate::error::ensure;
use crate::{Layer, Operands, Tensor};
use ndpool::{Pool, Reduction, Result, Unpool, Window};

impl<'a> Graph<'a> {
    /// Pools a node. The pool's axes are `[2, 3]` for NCHW, and `[1, 2]` for NHWC.
    pub fn pool(&mut self, input: NodeId, pool: &Pool) -> Result<NodeId> {
        self.pool_with(input, pool, Operands::new())
    }

    /// Like [`pool`](Self::pool), with weights or a `p` that are nodes too, or with a seed.
    pub fn pool_with(&mut self, input: NodeId, pool: &Pool, operands: Operands<NodeId>) -> Result<NodeId> {
        let (output, call, inputs) = self.call(input, pool, &operands, false)?;
        Ok(self.push(output, Operation::Call(call.into()), &inputs))
    }

    /// Like [`pool_with`](Self::pool_with), for a maximum or minimum, and with the
    /// [indices](Pool::forward_with_indices) that [`unpool`](Self::unpool) takes.
    pub fn pool_with_indices(
        &mut self,
        input: NodeId,
        pool: &Pool,
        operands: Operands<NodeId>,
    ) -> Result<(NodeId, Tensor)> {
        let (output, call, inputs) = self.call(input, pool, &operands, true)?;
        let indices = call.recorded_indices();
        Ok((self.push(output, Operation::Call(call.into()), &inputs), indices))
    }

    fn call(
        &self,
        input: NodeId,
        pool: &Pool,
        operands: &Operands<NodeId>,
        with_indices: bool,
    ) -> Result<(Tensor, Call, Vec<NodeId>)> {
        let (value, tensors) = (self.value(input)?, operands.try_map(|&node| self.value(node).cloned())?);
        // No gradient passes through a count.
        let passes_on = !pool.operator().is(Reduction::Count);
        let inputs: Vec<NodeId> =
            [input].into_iter().chain(operands.learned().copied()).filter(|_| passes_on).collect();
        let record = match with_indices {
            true => Record::Indices,
            false if self.any_varies(&inputs) => Record::Picks,
            false => Record::Nothing,
        };
        let (output, call) = Call::pool(pool, value, tensors, record)?;
        Ok((output, call, inputs))
    }

    /// Writes each cell of a node at its index, into zeros.
    pub fn unpool(&mut self, input: NodeId, unpool: &Unpool, indices: &Tensor) -> Result<NodeId> {
        let (output, call) = Call::unpool(unpool, self.value(input)?, indices)?;
        Ok(self.push(output, Operation::Call(call.into()), &[input]))
    }

    /// Runs a layer on a node. A backward pass adds to the layer's own [gradients](Layer::gradients).
    pub fn layer(&mut self, input: NodeId, layer: &'a mut dyn Layer) -> Result<NodeId> {
        let output = layer.forward(self.value(input)?, self.mode)?;
        Ok(self.push(output, Operation::Layer(layer), &[input]))
    }

    /// As [`Tensor::add`].
    pub fn add(&mut self, first: NodeId, second: NodeId) -> Result<NodeId> {
        Ok(self.push(self.value(first)?.add(self.value(second)?)?, Operation::Add, &[first, second]))
    }

    /// As [`Tensor::sub`].
    pub fn sub(&mut self, first: NodeId, second: NodeId) -> Result<NodeId> {
        Ok(self.push(self.value(first)?.sub(self.value(second)?)?, Operation::Subtract, &[first, second]))
    }

    /// As [`Tensor::mul`].
    pub fn mul(&mut self, first: NodeId, second: NodeId) -> Result<NodeId> {
        Ok(self.push(self.value(first)?.mul(self.value(second)?)?, Operation::Multiply, &[first, second]))
    }

    /// As [`Tensor::scale`].
    pub fn scale(&mut self, input: NodeId, factor: f64) -> Result<NodeId> {
        Ok(self.push(self.value(input)?.scale(factor)?, Operation::Scale(factor), &[input]))
    }

    /// As [`Tensor::reshape`].
    pub fn reshape(&mut self, input: NodeId, shape: &[usize]) -> Result<NodeId> {
        Ok(self.push(self.value(input)?.reshape(shape)?, Operation::Reshape, &[input]))
    }

    /// Joins nodes whose shapes differ only along `axis`, which counts from the end if it is negative.
    pub fn concatenate(&mut self, parts: &[NodeId], axis: isize) -> Result<NodeId> {
        let values: Vec<&Tensor> = parts.iter().map(|&part| self.value(part)).collect::<Result<_>>()?;
        let (joined, axis) = Tensor::concatenate(&values, axis)?;
        Ok(self.push(joined, Operation::Concatenate(axis), parts))
    }

    /// The sum of all the cells of a node that has some. It has no axes.
    pub fn sum(&mut self, input: NodeId) -> Result<NodeId> {
        self.reduce(input, Reduction::Sum)
    }

    /// The mean of all the cells of a node that has some. It has no axes.
    pub fn mean(&mut self, input: NodeId) -> Result<NodeId> {
        self.reduce(input, Reduction::Mean)
    }

    fn reduce(&mut self, input: NodeId, reduction: Reduction) -> Result<NodeId> {
        let value = self.value(input)?;
        ensure!(!value.is_empty(), "there is no cell to take the {reduction} of in shape {:?}", value.shape());
        let row = self.reshape(input, &[value.len()])?;
        let total = self.pool(row, &Pool::new(reduction, Window::global()))?;
        self.reshape(total, &[])
    }
}
