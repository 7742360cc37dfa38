//! The gradients of a graph's nodes.

use super::{Graph, Node, NodeId, Operation};
use crate::error::ensure;
use crate::{Mode, Tensor};
use ndpool::Result;

impl<'a> Graph<'a> {
    /// Adds the gradient of `loss`, which has one cell, to that of each node and parameter that it depends on.
    pub fn backward(&mut self, loss: NodeId) -> Result<()> {
        let value = self.value(loss)?;
        ensure!(value.len() == 1, "a loss is a single cell, but this has shape {:?}: use backward_with", value.shape());
        self.backward_with(loss, &value.full_like(1.0)?)
    }

    /// Like [`backward`](Self::backward), from any node and the gradient of its value.
    pub fn backward_with(&mut self, node: NodeId, upstream: &Tensor) -> Result<()> {
        let value = &self.varying(node)?.value;
        upstream.check("the gradient", "the node", value.shape(), value.dtype())?;

        // Apart from the nodes' own sums, so that what earlier passes left there is not passed on again.
        let mut pending: Vec<Option<Tensor>> = vec![None; node.index];
        pending.push(Some(upstream.clone()));
        while let Some(upstream) = pending.pop() {
            let Some(upstream) = upstream else { continue };
            let (earlier, later) = self.nodes.split_at_mut(pending.len());
            let node = &mut later[0];
            let inputs: Vec<&Node<'_>> = node.inputs.iter().map(|&input| &earlier[input]).collect();
            for (&input, gradient) in node.inputs.iter().zip(node.operation.gradients(&inputs, &upstream)?) {
                if let Some(gradient) = gradient {
                    accumulate(&mut pending[input], gradient)?;
                }
            }
            accumulate(&mut node.gradient, upstream)?;
        }
        Ok(())
    }

    /// The sum of a node's gradients since [`zero_grad`](Self::zero_grad): zeros, if no backward pass has reached it.
    ///
    /// It is an error for a node that depends on no variable or parameter.
    pub fn gradient(&self, node: NodeId) -> Result<Tensor> {
        let Node { value, gradient, .. } = self.varying(node)?;
        gradient.clone().map_or_else(|| value.full_like(0.0), Ok)
    }

    /// Clears the gradients of all nodes, and those of the layers' parameters.
    pub fn zero_grad(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            node.gradient = None;
            if let Operation::Layer(layer) = &mut node.operation {
                layer.zero_grad()?;
            }
        }
        Ok(())
    }

    fn varying(&self, id: NodeId) -> Result<&Node<'a>> {
        let node = self.node(id)?;
        ensure!(self.mode == Mode::Training, "a graph in Mode::Inference has no gradients");
        ensure!(node.varies, "node {} has no gradient, since it depends on no variable or parameter", id.index);
        node.value.check_float("a node with a gradient")?;
        Ok(node)
    }
}

fn accumulate(sum: &mut Option<Tensor>, gradient: Tensor) -> Result<()> {
    *sum = Some(match sum {
        Some(sum) => sum.add(&gradient)?,
        None => gradient,
    });
    Ok(())
}

impl Node<'_> {
    fn if_varies(&self, gradient: impl FnOnce() -> Result<Tensor>) -> Result<Option<Tensor>> {
        self.varies.then(gradient).transpose()
    }
}

impl Operation<'_> {
    /// The gradient of each input that has one.
    fn gradients(&mut self, inputs: &[&Node<'_>], upstream: &Tensor) -> Result<Vec<Option<Tensor>>> {
        let each = |gradient: &dyn Fn(usize) -> Result<Tensor>| {
            inputs.iter().enumerate().map(|(place, input)| input.if_varies(|| gradient(place))).collect()
        };
        match self {
            Self::Variable | Self::Constant => Ok(Vec::new()),
            Self::Call(call) => {
                let operands = inputs[1..].iter().zip(call.operand_gradients(upstream));
                let of_input = inputs[0].if_varies(|| call.input_gradient(upstream));
                [of_input].into_iter().chain(operands.map(|(node, gradient)| node.if_varies(gradient))).collect()
            }
            Self::Layer(layer) => {
                // The layer may be the user's own, and the nodes before it rely on its gradient's shape.
                let (gradient, input) = (layer.backward(upstream)?, &inputs[0].value);
                gradient.check(
                    &format!("the gradient from {}", layer.name()),
                    "its input",
                    input.shape(),
                    input.dtype(),
                )?;
                each(&|_| Ok(gradient.clone()))
            }
            Self::Add => each(&|_| Ok(upstream.clone())),
            Self::Subtract => each(&|place| if place == 0 { Ok(upstream.clone()) } else { upstream.scale(-1.0) }),
            Self::Multiply => each(&|place| upstream.mul(&inputs[1 - place].value)),
            Self::Scale(factor) => each(&|_| upstream.scale(*factor)),
            Self::Concatenate(axis) => {
                let mut end = 0;
                let part = |input: &&Node<'_>| {
                    let start = end;
                    end += input.value.shape()[*axis];
                    input.if_varies(|| upstream.slice(*axis, start..end))
                };
                inputs.iter().map(part).collect()
            }
            Self::Reshape => each(&|_| upstream.reshape(inputs[0].value.shape())),
        }
    }
}
