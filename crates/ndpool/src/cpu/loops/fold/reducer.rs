//! All the loops of one monoid, compiled for one instruction set.

use super::stages::AxisLoop;
use crate::array::DType;
use crate::cpu::loops::fractional::kernel::FractionalKernels;
use crate::cpu::loops::scan::{Scan, ScanLoop, scans_of_monoid, scans_of_records};
use crate::cpu::loops::stencil::Stencils;
use crate::cpu::loops::stencil::fold_taps::{CompensatedTaps, FoldTaps};
use crate::cpu::loops::stencil::kernel::Stencil;
use crate::cpu::loops::stencil::records::FormulaStencil;
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::numbers::record::WideRecord;
use crate::cpu::reducers::folding::Combine;
use crate::cpu::reducers::monoids::Sum;
use crate::cpu::simd::{Isa, Lane};
use crate::op::{Formula, with_state};
use std::mem::MaybeUninit;
use std::sync::Arc;

/// What one instruction of a formula adds to the [effort](Reducer::effort) of its merge.
const INSTRUCTION: f32 = 0.42;
/// The effort of a tap of the long stencil: if it is a float that is summed, and otherwise.
const SUMMED_TAP: f32 = 1.1;
const MERGED_TAP: f32 = 1.2;

#[derive(Clone)]
pub(crate) struct Reducer {
    /// The bytes of one state.
    pub size: usize,
    pub idempotent: bool,
    /// What a merge costs, relative to that of a maximum.
    pub effort: f32,
    /// Writes the identity to this many aligned states.
    pub fill: unsafe fn(*mut u8, usize),
    /// The kernel that every one of `scans` is built on.
    pub scan: Scan,
    pub scans: Vec<Arc<dyn ScanLoop>>,
    /// States of several floats have none.
    pub stencils: Option<Stencils>,
    /// A stencil for any number of taps.
    pub long_stencil: Stencils,
    /// If it is idempotent, and has vectors for fractional windows.
    pub fractional: Option<FractionalKernels>,
}

impl Reducer {
    pub fn new<M: Combine>(isa: Isa) -> Self {
        Self {
            size: size_of::<M::Lane>(),
            idempotent: M::IDEMPOTENT,
            effort: 1.0,
            fill: fill::<M>,
            scan: Scan::new::<M, M::Lane>(isa),
            scans: scans_of_monoid::<M>(isa),
            stencils: Some(Stencils::folding::<M>(isa)),
            // The conditions are constants, so that loops which a monoid lacks are not compiled.
            long_stencil: if const { M::ROUNDS } {
                Stencils { effort: SUMMED_TAP, ..Stencils::across::<Stencil<CompensatedTaps<M>>>(isa) }
            } else {
                Stencils { effort: MERGED_TAP, ..Stencils::across::<Stencil<FoldTaps<M>>>(isa) }
            },
            fractional: if const { M::IDEMPOTENT && M::Lane::HAS_VECTORS } {
                Some(FractionalKernels::new::<M>(isa)).filter(|kernels| kernels.along.is_some())
            } else {
                None
            },
        }
    }

    pub fn of_formula(isa: Isa, merge: &Arc<Formula>) -> Self {
        let size = merge.result_type().size();
        let effort = INSTRUCTION * merge.instructions.len() as f32;
        let stencil =
            with_state!(merge, S => with_real!(merge.float, R => Stencils::across::<FormulaStencil<S, R>>(isa)));
        Self {
            size,
            idempotent: false,
            effort,
            long_stencil: Stencils { size, effort, strides: false, ..stencil },
            fill: if merge.float == DType::F32 { fill::<Sum<i128>> } else { fill::<Sum<WideRecord>> },
            scan: Scan::of_formula(isa, merge),
            stencils: None,
            scans: scans_of_records(isa, merge),
            fractional: None,
        }
    }

    /// This reducer without its longest chains of additions, for one of several passes whose rounding errors add up.
    pub fn with_short_chains(&self) -> Self {
        let mut reducer = self.clone();
        if let Some(stencils) = reducer.stencils.as_mut().filter(|_| !self.idempotent) {
            stencils.loops.retain(|each| !each.traits().has_long_chains);
        }
        reducer
    }

    pub fn loops(&self) -> Vec<&dyn AxisLoop> {
        let stencils = self.stencils.iter().flat_map(Stencils::axis_loops);
        self.scans.iter().map(|each| &**each as &dyn AxisLoop).chain(stencils).collect()
    }
}

/// # Safety
/// `dst` is aligned, and has room for `len` lanes.
pub(crate) unsafe fn fill<M: Combine>(dst: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the lanes, which need not have been written.
    unsafe { std::slice::from_raw_parts_mut(dst.cast(), len) }.fill(MaybeUninit::new(M::IDENTITY));
}
