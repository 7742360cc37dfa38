//! What some operators need beside their input.

use ndpool::Result;

/// What some operators need beside their input: [`Tensor`](crate::Tensor)s for a layer, or the
/// [`NodeId`](crate::NodeId)s of a graph.
#[derive(Clone, Debug)]
pub struct Operands<T> {
    pub(crate) weights: Option<T>,
    pub(crate) p: Option<T>,
    pub(crate) mask: Option<T>,
    pub(crate) seed: Option<u64>,
}

impl<T> Operands<T> {
    /// None.
    pub fn new() -> Self {
        Self { weights: None, p: None, mask: None, seed: None }
    }

    /// As [`ndpool::Operands::weights`], of the input's type. They get a gradient.
    #[must_use]
    pub fn weights(self, weights: T) -> Self {
        Self { weights: Some(weights), ..self }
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

    /// Those that get a gradient.
    pub(crate) fn learned(&self) -> impl Iterator<Item = &T> {
        self.weights.iter().chain(&self.p)
    }

    pub(crate) fn learned_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.weights.iter_mut().chain(&mut self.p)
    }

    pub(crate) fn try_map<U>(&self, map: impl Fn(&T) -> Result<U>) -> Result<Operands<U>> {
        let map = |operand: &Option<T>| operand.as_ref().map(&map).transpose();
        Ok(Operands { weights: map(&self.weights)?, p: map(&self.p)?, mask: map(&self.mask)?, seed: self.seed })
    }
}

impl<T> Default for Operands<T> {
    fn default() -> Self {
        Self::new()
    }
}
