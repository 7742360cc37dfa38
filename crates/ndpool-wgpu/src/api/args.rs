//! The buffers of a run.

use bytemuck::Pod;
use ndpool::Element;
use ndpool::raw::{Goal, Operand, Samples};
use wgpu::Buffer;

#[derive(Clone, Copy, Debug)]
pub(super) enum Picks<'a> {
    None,
    Indices(&'a Buffer),
    At(&'a Buffer),
    Saved(&'a Buffer),
}

/// Weights or a mask, and their shape.
pub(super) type Shaped<'a> = Option<(&'a Buffer, &'a [usize])>;

/// The buffers of one forward pass of a [`Plan`](crate::Plan).
///
/// Each has the usage `STORAGE`, and at least the bytes of its array, rounded up to a multiple of 4. One that is written
/// is no other operand as well.
#[derive(Clone, Copy, Debug)]
pub struct Args<'a> {
    pub(super) input: &'a Buffer,
    pub(super) output: &'a Buffer,
    pub(super) picks: Picks<'a>,
    pub(super) weights: Shaped<'a>,
    pub(super) mask: Shaped<'a>,
    pub(super) seed: Option<u64>,
    pub(super) samples: Option<Samples<'a>>,
}

impl<'a> Args<'a> {
    /// An input that holds the plan's layout, and an output for its [result](crate::Plan::output_layout).
    pub fn new(input: &'a Buffer, output: &'a Buffer) -> Self {
        Self { input, output, picks: Picks::None, weights: None, mask: None, seed: None, samples: None }
    }

    /// As [`ndpool::Args::indices`]: an `i64` for each output.
    #[must_use]
    pub fn indices(self, indices: &'a Buffer) -> Self {
        Self { picks: Picks::Indices(indices), ..self }
    }

    /// Saves what a backward pass needs, in [`saved_bytes`](crate::Plan::saved_bytes).
    #[must_use]
    pub fn saving(self, picks: &'a Buffer) -> Self {
        Self { picks: Picks::Saved(picks), ..self }
    }

    /// As [`ndpool::Args::at`]: an `i64` for each value to unpool. One that lies outside the result makes the next
    /// [download](crate::Gpu::download) fail. [`Plan::check_indices`](crate::Plan::check_indices) finds it beforehand.
    #[must_use]
    pub fn at(self, indices: &'a Buffer) -> Self {
        Self { picks: Picks::At(indices), ..self }
    }

    /// As [`ndpool::Operands::weights`], row-major.
    #[must_use]
    pub fn weights(self, weights: &'a Buffer, shape: &'a [usize]) -> Self {
        Self { weights: Some((weights, shape)), ..self }
    }

    /// As [`ndpool::Operands::mask`]: a byte for each cell, in the [layout](crate::Plan::mask_layout) for its shape.
    #[must_use]
    pub fn mask(self, mask: &'a Buffer, shape: &'a [usize]) -> Self {
        Self { mask: Some((mask, shape)), ..self }
    }

    /// As [`ndpool::Operands::seed`]. A seed gives the CPU's random numbers, and so its draws, unless rounding decides one.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// As [`ndpool::Operands::samples`].
    #[must_use]
    pub fn samples<S: Element + Pod>(mut self, samples: &'a [S]) -> Self {
        self.samples = Some(Samples::new(samples));
        self
    }
}

/// The buffers of one backward pass of a [`Plan`](crate::Plan), on the same terms as [`Args`].
#[derive(Clone, Copy, Debug)]
pub struct BackwardArgs<'a> {
    pub(super) upstream: &'a Buffer,
    /// Those of the input, the weights and `p`.
    pub(super) gradients: [Option<&'a Buffer>; 3],
    pub(super) accumulate: bool,
    pub(super) picks: Picks<'a>,
    pub(super) input: Option<&'a Buffer>,
    pub(super) weights: Shaped<'a>,
    pub(super) mask: Shaped<'a>,
}

impl<'a> BackwardArgs<'a> {
    /// The gradient of the [result](crate::Plan::output_layout), and room for
    /// [that of the input](crate::Plan::gradient_layout).
    pub fn new(upstream: &'a Buffer, gradient: &'a Buffer) -> Self {
        Self::only(Goal::InputGradient, upstream, gradient)
    }

    /// For a graph, which asks for one gradient at a time.
    #[doc(hidden)]
    pub fn only(goal: Goal, upstream: &'a Buffer, gradient: &'a Buffer) -> Self {
        let gradients = [Goal::InputGradient, Goal::WeightsGradient(Operand::Weights), Goal::PGradient];
        let gradients = gradients.map(|each| (each == goal).then_some(gradient));
        Self { upstream, gradients, accumulate: false, picks: Picks::None, input: None, weights: None, mask: None }
    }

    /// Adds each gradient to what its buffer holds, instead of replacing that.
    #[must_use]
    pub fn accumulate(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }

    /// What the forward pass [saved](Args::saving).
    #[must_use]
    pub fn saved(self, picks: &'a Buffer) -> Self {
        Self { picks: Picks::Saved(picks), ..self }
    }

    /// The indices that the forward pass wrote, or that unpooling read.
    #[must_use]
    pub fn indices(self, indices: &'a Buffer) -> Self {
        Self { picks: Picks::Indices(indices), ..self }
    }

    /// As [`ndpool::BackwardArgs::input`].
    #[must_use]
    pub fn input(self, input: &'a Buffer) -> Self {
        Self { input: Some(input), ..self }
    }

    /// The forward pass's weights.
    #[must_use]
    pub fn weights(self, weights: &'a Buffer, shape: &'a [usize]) -> Self {
        Self { weights: Some((weights, shape)), ..self }
    }

    /// The forward pass's mask. Where that has saved picks or indices, it is not needed.
    #[must_use]
    pub fn mask(self, mask: &'a Buffer, shape: &'a [usize]) -> Self {
        Self { mask: Some((mask, shape)), ..self }
    }

    /// Asks for the gradient of the weights too.
    #[must_use]
    pub fn weights_gradient(mut self, gradient: &'a Buffer) -> Self {
        self.gradients[1] = Some(gradient);
        self
    }

    /// Asks `Gem` for the gradient of `p` too: one `f32`, whatever the plan's type.
    #[must_use]
    pub fn p_gradient(mut self, gradient: &'a Buffer) -> Self {
        self.gradients[2] = Some(gradient);
        self
    }
}
