//! What some operators need beside their input.

use candle_core::Tensor;

/// What some operators need beside their input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands<'a> {
    pub(crate) weights: Option<&'a Tensor>,
    pub(crate) p: Option<&'a Tensor>,
    pub(crate) mask: Option<&'a Tensor>,
    pub(crate) offsets: Option<&'a Tensor>,
    pub(crate) seed: Option<u64>,
}

impl<'a> Operands<'a> {
    /// None.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`ndpool::Operands::weights`]. They are converted to the input's type, and get a gradient in their own.
    #[must_use]
    pub fn weights(self, weights: &'a Tensor) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// The exponent of [`Gem`](ndpool::Reduction::Gem), in place of the pool's own: one cell, which gets a gradient.
    #[must_use]
    pub fn p(self, p: &'a Tensor) -> Self {
        Self { p: Some(p), ..self }
    }

    /// As [`ndpool::Operands::mask`]: integers, or floats that are all 0 or 1.
    #[must_use]
    pub fn mask(self, mask: &'a Tensor) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// As [`ndpool::Operands::offsets`], of any integer type.
    #[must_use]
    pub fn offsets(self, offsets: &'a Tensor) -> Self {
        Self { offsets: Some(offsets), ..self }
    }

    /// As [`ndpool::Operands::seed`].
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }
}
