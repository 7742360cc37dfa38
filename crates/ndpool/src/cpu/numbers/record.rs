//! The widest value, which is only ever copied whole.

use super::lanes::Lanes;
use crate::cpu::simd::{Kind, Lane};
use crate::op::MAX_FIELDS;

/// A record of four `f64`s. Its arithmetic is there because copying loops take any [`Lane`].
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct WideRecord([f64; 4]);

impl WideRecord {
    fn zip(self, other: Self, function: fn(f64, f64) -> f64) -> Self {
        Self(std::array::from_fn(|field| function(self.0[field], other.0[field])))
    }
}

impl Lane for WideRecord {
    const KIND: Kind = Kind::Wide;
    const ZERO: Self = Self([0.0; 4]);
    const LOWEST: Self = Self([f64::NEG_INFINITY; 4]);
    const HIGHEST: Self = Self([f64::INFINITY; 4]);

    fn plus(self, other: Self) -> Self {
        self.zip(other, f64::plus)
    }

    fn minus(self, other: Self) -> Self {
        self.zip(other, f64::minus)
    }

    fn times(self, other: Self) -> Self {
        self.zip(other, f64::times)
    }
}

/// The fields of a record, for the cells of one vector.
pub(crate) type Record<V> = [Lanes<V>; MAX_FIELDS];
