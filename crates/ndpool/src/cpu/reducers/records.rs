//! Running totals of states of several floats.
//!
//! A [plain sum](super::total) carries its rounding error forward. That takes a subtraction, which a [`RecordState`] lacks,
//! so these merge in a tree instead.

use crate::cpu::numbers::lanes::Lanes;
use crate::cpu::numbers::real::Real;
use crate::cpu::numbers::record::Record;
use crate::cpu::simd::{Lane, Vector};
use crate::op::{MAX_FIELDS, RecordState};
use std::marker::PhantomData;

/// The states that merge in one chain. Its rounding errors grow with its length, so longer chains become trees.
const CHAIN: usize = 64;
/// The levels of such a tree above its first chains: enough for 2^36 cells, after which the last chain grows.
const LEVELS: usize = 5;
/// The vectors that go side by side. Their states fit in registers, and one merges while the other waits.
pub(crate) const WIDTH: usize = 2;

/// A state for each of those.
pub(crate) type States<V> = [Record<V>; WIDTH];

#[inline(always)]
pub(crate) fn merged<S: RecordState, R: Real, V: Vector<Lane = R>>(a: States<V>, b: States<V>) -> States<V> {
    [S::merge(a[0], b[0]), S::merge(a[1], b[1])]
}

/// The first cell of each vector of the strips that cover `len` cells, which fill one. The last ones overlap.
#[inline(always)]
pub(crate) fn strips<V: Vector>(len: usize) -> impl Iterator<Item = [usize; WIDTH]> {
    (0..len)
        .step_by(WIDTH * V::LANES)
        .map(move |first| [first.min(len - V::LANES), (first + V::LANES).min(len - V::LANES)])
}

/// The full chains so far. It is apart from [`RecordTotal`], so that the compiler keeps that in registers.
pub(crate) struct Levels<V> {
    /// Each has merged `lens[level]` full chains of the one below.
    states: [States<V>; LEVELS],
    lens: [usize; LEVELS],
    all: States<V>,
}

/// The states of no cells.
///
/// # Safety
/// The processor has `V`.
#[inline(always)]
unsafe fn empty<V: Vector>() -> States<V> {
    // SAFETY: the caller has seen that the processor has `V`.
    [[Lanes(unsafe { V::splat(Lane::ZERO) }); MAX_FIELDS]; WIDTH]
}

impl<V: Vector> Levels<V> {
    /// Levels start as zeros, since the compiler may merge a state before it knows that it must, and an overflow would count.
    ///
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    pub unsafe fn new() -> Self {
        // SAFETY: the caller has seen that the processor has `V`.
        unsafe { Self { states: [empty(); LEVELS], lens: [0; LEVELS], all: empty() } }
    }
}

/// The merged state of the cells so far.
pub(crate) struct RecordTotal<S, V> {
    chain: States<V>,
    cells: usize,
    state: PhantomData<S>,
}

impl<S: RecordState, R: Real, V: Vector<Lane = R>> RecordTotal<S, V> {
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    pub unsafe fn new() -> Self {
        // SAFETY: the caller has seen that the processor has `V`.
        Self { chain: unsafe { empty() }, cells: 0, state: PhantomData }
    }

    #[inline(always)]
    pub fn push(&mut self, levels: &mut Levels<V>, next: States<V>) {
        if self.cells.is_multiple_of(CHAIN) {
            if self.cells > 0 {
                self.settle(levels);
            }
            self.chain = next;
        } else {
            self.chain = merged::<S, R, V>(self.chain, next);
        }
        self.cells += 1;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.cells == 0
    }

    /// Moves a full chain into the levels.
    #[cold]
    #[cfg_attr(not(unoptimized), inline(always))]
    fn settle(&self, levels: &mut Levels<V>) {
        if self.cells == CHAIN {
            levels.lens = [0; LEVELS];
        }
        let mut states = self.chain;
        let mut carries = true;
        for level in 0..LEVELS {
            if levels.lens[level] > 0 {
                states = merged::<S, R, V>(levels.states[level], states);
            }
            if carries {
                carries = levels.lens[level] + 1 == CHAIN && level + 1 < LEVELS;
                levels.lens[level] = if carries { 0 } else { levels.lens[level] + 1 };
                levels.states[level] = states;
            }
        }
        levels.all = states;
    }

    #[inline(always)]
    pub fn value(&self, levels: &Levels<V>) -> States<V> {
        if self.cells > CHAIN { merged::<S, R, V>(levels.all, self.chain) } else { self.chain }
    }
}
