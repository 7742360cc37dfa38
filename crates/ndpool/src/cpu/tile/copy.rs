//! The steps that move a tile's values as they are.

use super::Tile;
use super::nest::Nest;
use super::scratch::Workspace;
use super::step::{Action, Walk, Writes};
use super::transpose::Copier;
use crate::cpu::simd::NonTemporal;
use crate::cpu::tuning::Choice;

/// Transposes the tile, so that planes fill the lanes where rows are too short to.
pub(crate) const TRANSPOSE: Choice = Choice("Transpose");
/// Writes a large result with non-temporal stores, so that its lines are not read first.
pub(crate) const NON_TEMPORAL: Choice = Choice("NonTemporal");

pub(crate) struct CopyStep {
    pub copier: Copier,
    pub transposes: bool,
}

impl Action for CopyStep {
    fn name(&self) -> Choice {
        if self.transposes { TRANSPOSE } else { Choice("Copy") }
    }

    fn writes(&self) -> Writes {
        Writes::Anywhere
    }

    unsafe fn run(&self, _: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let mut nest = Nest::default();
        walk.nest(&mut nest, None);
        // SAFETY: the nest is the walk's loops, which are valid on both sides.
        unsafe { nest.copy(walk.at, &self.copier, &mut workspace.prefetcher) }
    }
}

/// Copies a buffer to an array, past the caches.
impl Action for NonTemporal {
    fn name(&self) -> Choice {
        NON_TEMPORAL
    }

    unsafe fn run(&self, _: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let mut nest = Nest::default();
        walk.nest(&mut nest, None);
        // SAFETY: the nest is the walk's loops, which are valid on both sides.
        unsafe { nest.non_temporal(walk.at, walk.step.dst.size, *self, &mut workspace.prefetcher) }
    }
}
