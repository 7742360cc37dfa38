//! About how much memory a schedule holds, for the cache of plans.

use super::Executable;
use super::steps::{Action, StencilStep, Step, TiledPass};
use crate::geometry::{Axis, Rule};

impl Executable {
    /// The bytes of its steps and their lists. The cache counts footprints itself.
    pub fn bytes(&self) -> usize {
        let of_pass = |pass: &TiledPass| {
            pass.steps.iter().map(Step::bytes).chain(pass.axes.iter().map(listed_bytes)).sum::<usize>()
        };
        self.passes.iter().map(of_pass).sum()
    }
}

fn listed_bytes(axis: &Axis) -> usize {
    match &axis.rule {
        Rule::Listed(windows) => size_of_val(&windows[..]),
        Rule::Pieces(whole, _) | Rule::Part(whole, _) | Rule::Backward(whole) => listed_bytes(whole),
        Rule::Sliding(_) | Rule::Adaptive(_) | Rule::Anywhere => 0,
    }
}

impl Step {
    fn bytes(&self) -> usize {
        let lists = match &self.action {
            Action::Stencil(step) => step.bytes(),
            Action::Chords(step) => step.stencil.bytes() + step.chords.parts.bytes(),
            Action::Network(step) => {
                let inputs = step.inputs.iter().map(|taps| size_of_val(taps) + size_of_val(&taps[..]));
                size_of_val(&step.exchanges[..]) + inputs.sum::<usize>()
            }
            _ => 0,
        };
        size_of::<Self>() + lists
    }
}

impl StencilStep {
    fn bytes(&self) -> usize {
        let segments = self.dims.iter().map(|dim| size_of_val(&dim.segments.list[..]));
        let groups = self.line.iter().flat_map(|line| &line.groups).flat_map(|(_, groups)| groups);
        let groups = groups.map(|group| size_of_val(group) + size_of_val(&group.columns[..]));
        size_of::<Self>() + segments.chain(groups).sum::<usize>()
    }
}
