//! The reductions that can be done in any grouping, and so one axis at a time.

use super::halves::Stored;
use super::lines::Lines;
use super::scan::{Scan, ScanArgs};
use super::select::Selector;
use super::stencil::Stencils;
use crate::simd::{Compiled, Isa, Lane, Vector, Widths};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

pub(crate) trait Monoid {
    type Lane: Lane;
    const IDENTITY: Self::Lane;
    /// Whether combining loses digits, so that long chains need care.
    const ROUNDS: bool = false;
    /// Whether taking a cell twice changes nothing.
    const IDEMPOTENT: bool = true;

    fn combine<V: Vector<Lane = Self::Lane>>(so_far: V, next: V) -> V;

    /// For floats, of which it may lose a NaN if it is idempotent.
    #[inline(always)]
    fn combine_hastily<V: Vector<Lane = Self::Lane>>(so_far: V, next: V) -> V {
        Self::combine(so_far, next)
    }
}

pub(crate) struct Max<T>(PhantomData<T>);
pub(crate) struct Min<T>(PhantomData<T>);
pub(crate) struct Sum<T>(PhantomData<T>);

impl<T: Lane> Monoid for Max<T> {
    type Lane = T;
    const IDENTITY: T = T::LOWEST;

    #[inline(always)]
    fn combine<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.max(next)
    }

    #[inline(always)]
    fn combine_hastily<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.hasty_max(next)
    }
}

impl<T: Lane> Monoid for Min<T> {
    type Lane = T;
    const IDENTITY: T = T::HIGHEST;

    #[inline(always)]
    fn combine<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.min(next)
    }

    #[inline(always)]
    fn combine_hastily<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.hasty_min(next)
    }
}

impl<T: Lane> Monoid for Sum<T> {
    type Lane = T;
    const IDENTITY: T = T::ZERO;
    const ROUNDS: bool = T::IS_FLOAT;
    const IDEMPOTENT: bool = false;

    #[inline(always)]
    fn combine<V: Vector<Lane = T>>(so_far: V, next: V) -> V {
        so_far.add(next)
    }
}

/// A monoid's loops, compiled.
#[derive(Clone)]
pub(crate) struct Reducer {
    /// The bytes of one lane.
    pub size: usize,
    pub idempotent: bool,
    /// Writes the identity to this many aligned lanes.
    pub fill: unsafe fn(*mut u8, usize),
    pub stencils: Stencils,
    pub scan: Widths<ScanArgs>,
    /// A scan that does the work of the first stage of the input, which widens its cells.
    pub widening: Option<Widths<ScanArgs>>,
    pub lines: Option<Widths<ScanArgs>>,
    pub long_lines: Option<Compiled<ScanArgs>>,
    /// If it is idempotent, and has vectors for fractional windows.
    pub selector: Option<Selector>,
}

impl Reducer {
    pub fn new<M: Monoid>(isa: Isa) -> Self {
        let (stencils, scan) = (Stencils::folding::<M>(isa), Widths::new::<Scan<M, M::Lane>>(isa));
        let lines =
            if const { M::IDEMPOTENT || M::Lane::IS_FLOAT } { Some(Widths::new::<Lines<M, false>>(isa)) } else { None };
        let long_lines = if const { (M::IDEMPOTENT || M::Lane::IS_FLOAT) && matches!(size_of::<M::Lane>(), 4 | 8) } {
            Some(Compiled::widest::<Lines<M, true>>(isa))
        } else {
            None
        };
        let selector =
            if const { M::IDEMPOTENT && M::Lane::HAS_VECTORS } { Some(Selector::new::<M>(isa)) } else { None };
        let selector = selector.filter(|selector| selector.along.is_some());
        Self {
            size: size_of::<M::Lane>(),
            idempotent: M::IDEMPOTENT,
            fill: fill::<M>,
            stencils,
            scan,
            widening: None,
            lines,
            long_lines,
            selector,
        }
    }

    /// For an input of narrower cells.
    pub fn widening<M: Monoid, C: Stored<M::Lane>>(isa: Isa) -> Self {
        Self { widening: Some(Widths::new::<Scan<M, C>>(isa)), ..Self::new::<M>(isa) }
    }

    /// The same, for one of several sweeps whose rounding errors add up.
    pub fn with_short_chains(&self) -> Self {
        let mut reducer = self.clone();
        reducer.stencils.slides.blocks.take_if(|_| !self.idempotent);
        reducer
    }
}

unsafe fn fill<M: Monoid>(to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the lanes.
    unsafe { std::slice::from_raw_parts_mut(to.cast(), len) }.fill(MaybeUninit::new(M::IDENTITY));
}
