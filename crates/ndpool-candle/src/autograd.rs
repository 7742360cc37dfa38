//! Puts a call into candle's graph.

use crate::call::Call;
use crate::memory::{Order, constant};
use candle_core::{CpuStorage, CustomOp1, CustomOp2, Error, Layout, Result, Shape, Tensor};
use ndpool::raw::Goal;
use std::sync::Mutex;

/// The result of a call as a tensor, which autograd follows back to the call's operands.
pub(crate) fn attach(output: CpuStorage, call: Call) -> Result<Tensor> {
    let order = Order::of(call.plan.output_layout());
    let shape = order.arrange(call.plan.output_layout().shape());
    if !call.is_tracked() {
        return order.restore(constant(output, shape));
    }
    let (input, parameter) = (call.input.clone(), call.parameter.clone());
    let node = Node { output: Mutex::new(Some((output, shape))), call };
    order.restore(match parameter {
        Some((_, parameter)) => input.apply_op2(&parameter, node)?,
        None => input.apply_op1(node)?,
    })
}

/// A custom operator can return only one tensor, and pooling may have indices too. So the call has been run already,
/// and this only hands its result over.
struct Node {
    output: Mutex<Option<(CpuStorage, Shape)>>,
    call: Call,
}

impl Node {
    fn hand_over(&self) -> Result<(CpuStorage, Shape)> {
        self.output
            .lock()
            .ok()
            .and_then(|mut output| output.take())
            .ok_or_else(|| Error::msg("ndpool's node ran twice"))
    }

    fn gradient(&self, goal: Goal, operand: &Tensor, upstream: &Tensor) -> Result<Option<Tensor>> {
        operand.track_op().then(|| self.call.gradient(goal, upstream)).transpose()
    }
}

impl CustomOp1 for Node {
    fn name(&self) -> &'static str {
        "ndpool"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.hand_over()
    }

    fn bwd(&self, input: &Tensor, _: &Tensor, upstream: &Tensor) -> Result<Option<Tensor>> {
        self.gradient(Goal::InputGradient, input, upstream)
    }
}

impl CustomOp2 for Node {
    fn name(&self) -> &'static str {
        "ndpool"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.hand_over()
    }

    fn bwd(
        &self,
        input: &Tensor,
        _: &Tensor,
        _: &Tensor,
        upstream: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let of_parameter =
            self.call.parameter.as_ref().map(|(goal, parameter)| self.gradient(*goal, parameter, upstream));
        Ok((self.gradient(Goal::InputGradient, input, upstream)?, of_parameter.transpose()?.flatten()))
    }
}
