//! Maxima, minima and sums of lanes.

use super::folding::Combine;
use crate::cpu::simd::{Lane, Vector};
use std::marker::PhantomData;

pub(crate) struct Max<T>(PhantomData<T>);
pub(crate) struct Min<T>(PhantomData<T>);
pub(crate) struct Sum<T>(PhantomData<T>);

impl<T: Lane> Combine for Max<T> {
    type Lane = T;
    const IDENTITY: T = T::LOWEST;

    #[inline(always)]
    fn combine<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.max(next)
    }

    #[inline(always)]
    fn combine_ignoring_nan<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.max_ignoring_nan(next)
    }
}

impl<T: Lane> Combine for Min<T> {
    type Lane = T;
    const IDENTITY: T = T::HIGHEST;

    #[inline(always)]
    fn combine<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.min(next)
    }

    #[inline(always)]
    fn combine_ignoring_nan<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.min_ignoring_nan(next)
    }
}

impl<T: Lane> Combine for Sum<T> {
    type Lane = T;
    const IDENTITY: T = T::ZERO;
    const ROUNDS: bool = T::IS_FLOAT;
    const IDEMPOTENT: bool = false;

    #[inline(always)]
    fn combine<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.add(next)
    }
}
