//! What loops make of the taps of a window.

pub(crate) mod argmax;
pub(crate) mod byte_mean;
pub(crate) mod correlate;
pub(crate) mod folds;
pub(crate) mod half_mean;
pub(crate) mod median;
pub(crate) mod monoids;
pub(crate) mod separable_argmax;
pub(crate) mod weighted;
