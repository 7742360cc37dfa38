//! The arithmetic of formulas, on vectors.

use super::real::Real;
use crate::cpu::simd::Vector;
use crate::op::Arithmetic;
use std::ops::{Add, Div, Mul, Sub};

/// One value of a formula, for as many cells as a vector has lanes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Lanes<V>(pub V);

impl<R: Real, V: Vector<Lane = R>> Lanes<V> {
    #[inline(always)]
    fn splat(self, lane: R) -> V {
        // SAFETY: there is a vector already.
        unsafe { V::splat(lane) }
    }
}

impl<R: Real, V: Vector<Lane = R>> Arithmetic for Lanes<V> {
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self(self.splat(R::of(value)))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(self.0.max_ignoring_nan(other.0))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.sqrt())
    }

    #[inline(always)]
    fn if_positive(self, then: Self, otherwise: Self) -> Self {
        Self(then.0.select(self.0.exceeds(self.splat(R::ZERO)), otherwise.0))
    }

    #[inline(always)]
    fn power_of_two(self) -> Self {
        let (exponent, lowest_bit) = R::EXPONENT_BITS;
        let zero = self.splat(R::ZERO);
        let least = self.splat(R::with_bits(lowest_bit));
        let most = self.splat(R::with_bits(exponent - 2 * lowest_bit));
        let power = self.0.and(self.splat(R::with_bits(exponent))).min_ignoring_nan(most).max_ignoring_nan(least);
        Self(power.select(self.0.and(self.splat(R::with_bits(exponent | (lowest_bit - 1)))).exceeds(zero), zero))
    }

    #[inline(always)]
    fn inverse_power_of_two(self) -> Self {
        let (exponent, lowest_bit) = R::EXPONENT_BITS;
        // Flipping the bits of the exponent negates it, but for one.
        Self(self.0.xor(self.splat(R::with_bits(exponent))).add_bits(self.splat(R::with_bits(-lowest_bit))))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<V: Vector> $trait for Lanes<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
