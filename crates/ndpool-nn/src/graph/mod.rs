//! A tape of operations on tensors.

mod backward;
mod operations;

use crate::call::Call;
use crate::error::ensure;
use crate::{Layer, Mode, Tensor};
use ndpool::Result;
use std::sync::atomic::{AtomicU64, Ordering};

/// A reverse-mode graph for pooling pipelines. Each node is computed as it is added, so a graph serves one step.
///
/// It borrows its [layers](Self::layer) for `'a`. They outlive it, with their parameters, gradients and seeds.
///
/// ```
/// use ndpool::{Pool, Window};
/// use ndpool_nn::{Graph, Mode, Tensor};
///
/// let mut graph = Graph::new(Mode::Training);
/// let x = graph.variable(Tensor::from_vec(vec![1.0f32, 5.0, 2.0], &[3])?);
/// let peaks = graph.pool(x, &Pool::max(Window::sliding([2]).stride([1])))?;
/// let both = graph.concatenate(&[x, peaks], 0)?;
/// let loss = graph.sum(both)?;
/// graph.backward(loss)?;
/// assert_eq!(*graph.gradient(x)?.cells::<f32>()?, [1.0, 3.0, 1.0]);
/// # Ok::<(), ndpool::Error>(())
/// ```
#[derive(Debug)]
pub struct Graph<'a> {
    id: u64,
    mode: Mode,
    nodes: Vec<Node<'a>>,
}

/// Names a node of one [`Graph`]. Any other graph refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId {
    graph: u64,
    index: usize,
}

#[derive(Debug)]
struct Node<'a> {
    value: Tensor,
    operation: Operation<'a>,
    /// Earlier nodes.
    inputs: Vec<usize>,
    /// Whether it depends on a variable or a parameter, and so has a gradient.
    varies: bool,
    gradient: Option<Tensor>,
}

#[derive(Debug)]
enum Operation<'a> {
    Variable,
    Constant,
    /// Its inputs are the call's input, and then its learned operands.
    Call(Box<Call>),
    Layer(&'a mut dyn Layer),
    Add,
    Subtract,
    Multiply,
    Scale(f64),
    Concatenate(usize),
    Reshape,
}

impl<'a> Graph<'a> {
    /// An empty graph. Its layers run in this mode, and in [`Mode::Inference`] it has no gradients.
    pub fn new(mode: Mode) -> Self {
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        Self { id: GRAPHS.fetch_add(1, Ordering::Relaxed), mode, nodes: Vec::new() }
    }

    /// A tensor whose gradient is wanted.
    pub fn variable(&mut self, value: Tensor) -> NodeId {
        self.push(value, Operation::Variable, &[])
    }

    /// A tensor that gets no gradient.
    pub fn constant(&mut self, value: Tensor) -> NodeId {
        self.push(value, Operation::Constant, &[])
    }

    /// What a node computed.
    pub fn value(&self, node: NodeId) -> Result<&Tensor> {
        Ok(&self.node(node)?.value)
    }

    fn node(&self, node: NodeId) -> Result<&Node<'a>> {
        ensure!(node.graph == self.id, "node {} belongs to another graph", node.index);
        Ok(&self.nodes[node.index])
    }

    fn any_varies(&self, nodes: &[NodeId]) -> bool {
        self.mode == Mode::Training && nodes.iter().any(|node| self.nodes[node.index].varies)
    }

    /// `inputs` are of this graph.
    fn push(&mut self, value: Tensor, operation: Operation<'a>, inputs: &[NodeId]) -> NodeId {
        let learns = match &operation {
            Operation::Variable => true,
            Operation::Layer(layer) => !layer.parameters().is_empty(),
            _ => false,
        };
        let (varies, inputs) = (learns || self.any_varies(inputs), inputs.iter().map(|node| node.index).collect());
        self.nodes.push(Node { value, operation, inputs, varies, gradient: None });
        NodeId { graph: self.id, index: self.nodes.len() - 1 }
    }
}
