//! What some operators need beside their input.

use ndpool::Result;
use ndpool::raw::Operand;

/// What some operators need beside their input: [`Tensor`](crate::Tensor)s for a layer, or the
/// [`NodeId`](crate::NodeId)s of a graph.
#[derive(Clone, Debug)]
pub struct Operands<T> {
    pub(crate) weights: Option<T>,
    pub(crate) axis_weights: Option<T>,
    pub(crate) cell_weights: Option<T>,
    pub(crate) p: Option<T>,
    pub(crate) mask: Option<T>,
    pub(crate) seed: Option<u64>,
}

impl<T> Operands<T> {
    /// None.
    pub fn new() -> Self {
        Self { weights: None, axis_weights: None, cell_weights: None, p: None, mask: None, seed: None }
    }

    /// As [`ndpool::Operands::weights`], of the input's type. They get a gradient.
    #[must_use]
    pub fn weights(self, weights: T) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// As [`ndpool::Operands::axis_weights`], one list after another in a tensor of one axis. They get a gradient.
    #[must_use]
    pub fn axis_weights(self, weights: T) -> Self {
        Self { axis_weights: Some(weights), ..self }
    }

    /// As [`ndpool::Operands::cell_weights`], of the input's type. They get a gradient.
    #[must_use]
    pub fn cell_weights(self, weights: T) -> Self {
        Self { cell_weights: Some(weights), ..self }
    }

    /// The exponent of [`Gem`](ndpool::Reduction::Gem), in place of the pool's own: one cell of any float type. It gets
    /// a gradient.
    #[must_use]
    pub fn p(self, p: T) -> Self {
        Self { p: Some(p), ..self }
    }

    /// As [`ndpool::Operands::mask`]: `i64`s, or floats that are all 0 or 1. It may be on any device.
    #[must_use]
    pub fn mask(self, mask: T) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// As [`ndpool::Operands::seed`]. A layer draws afresh on each call, and the seed makes that sequence repeatable.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Its weights, of any kind.
    pub(crate) fn all_weights(&self) -> impl Iterator<Item = (Operand, &T)> {
        let all = Operand::WEIGHTS.into_iter().zip([&self.weights, &self.axis_weights, &self.cell_weights]);
        all.filter_map(|(operand, weights)| Some((operand, weights.as_ref()?)))
    }

    /// Those that get a gradient.
    pub(crate) fn learned(&self) -> impl Iterator<Item = &T> {
        self.all_weights().map(|(_, weights)| weights).chain(&self.p)
    }

    pub(crate) fn learned_mut(&mut self) -> impl Iterator<Item = &mut T> {
        [&mut self.weights, &mut self.axis_weights, &mut self.cell_weights, &mut self.p].into_iter().flatten()
    }

    pub(crate) fn try_map<U>(&self, map: impl Fn(&T) -> Result<U>) -> Result<Operands<U>> {
        let map = |operand: &Option<T>| operand.as_ref().map(&map).transpose();
        Ok(Operands {
            weights: map(&self.weights)?,
            axis_weights: map(&self.axis_weights)?,
            cell_weights: map(&self.cell_weights)?,
            p: map(&self.p)?,
            mask: map(&self.mask)?,
            seed: self.seed,
        })
    }
}

impl<T> Default for Operands<T> {
    fn default() -> Self {
        Self::new()
    }
}
