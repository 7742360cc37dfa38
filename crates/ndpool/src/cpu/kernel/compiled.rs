//! Tables of loops, each compiled for one reducer and one instruction set.

use super::loops::blocks::Blocks;
use super::loops::doubling::Doubling;
use super::loops::folding::{Combine, Folding};
use super::loops::formula_scan::{FormulaScan, FormulaStencil};
use super::loops::fractional::FractionalKernels;
use super::loops::gathered::Gathered;
use super::loops::horizontal::Horizontal;
use super::loops::joined_rows::JoinedRows;
use super::loops::pixels::Pixels;
use super::loops::ranks::query::RankQuery;
use super::loops::rolling::{Rolling, RollingShuffled};
use super::loops::shuffled::{LineReducer, Shuffled, ShuffledArgs};
use super::loops::slide::SlideArgs;
use super::loops::stencil::{Stencil, StencilArgs, TapReducer};
use super::loops::van_herk::{Ends, ScanArgs, VanHerk};
use super::loops::van_herk_along::VanHerkAlong;
use super::numbers::dispatch::with_real;
use super::numbers::record::WideRecord;
use super::numbers::stored::Stored;
use super::reducers::folds::{CompensatedTaps, FoldTaps};
use super::reducers::monoids::Sum;
use crate::array::DType;
use crate::cpu::simd::{Compiled, Isa, Kernel, Kind, Lane, Widths};
use crate::op::{Formula, MAX_FIELDS, Parameters, with_state};
use std::mem::MaybeUninit;
use std::sync::Arc;

/// A reducer's stencils.
#[derive(Clone)]
pub(crate) struct Stencils {
    /// The bytes of a lane.
    pub size: usize,
    pub across: Widths<StencilArgs>,
    pub shuffled: Option<Compiled<ShuffledArgs>>,
    pub pixels: Option<Compiled<StencilArgs>>,
    pub gathered: Option<Widths<StencilArgs>>,
    pub slides: Slides,
    /// Whether it can reduce one axis after another.
    pub separable: bool,
    /// Whether its vectors can take every second cell.
    pub strides: bool,
    /// For a stencil of ranks.
    pub query: RankQuery,
    /// What a tap costs, relative to one of a maximum.
    pub effort: f32,
    /// Whether it computes for long enough, on rows that it reads in order, for hardware to prefetch them in time.
    pub is_sequential: bool,
}

impl Stencils {
    pub fn folding<F: Folding>(isa: Isa) -> Self {
        let pixels =
            if const { size_of::<F::Lane>() <= 4 } { Compiled::narrowest::<Pixels<FoldTaps<F>>>(isa) } else { None };
        let gathered = if const { F::Lane::IS_FLOAT } { Some(Widths::new::<Gathered<FoldTaps<F>>>(isa)) } else { None };
        Self { pixels, gathered, slides: Slides::new::<F>(isa), ..Self::new::<FoldTaps<F>>(isa) }
    }

    pub fn new<R: TapReducer + LineReducer>(isa: Isa) -> Self {
        Self {
            shuffled: Compiled::shuffling::<Shuffled<R>>(isa),
            separable: R::SEPARABLE,
            ..Self::across::<Stencil<R>>(isa)
        }
    }

    /// For a kernel that has no shuffled form.
    pub fn across<K: Kernel<Args = StencilArgs>>(isa: Isa) -> Self {
        Self::of_kernels(size_of::<K::Lane>(), Widths::new::<K>(isa))
    }

    pub fn of_kernels(size: usize, across: Widths<StencilArgs>) -> Self {
        Self {
            size,
            across,
            shuffled: None,
            pixels: None,
            gathered: None,
            slides: Slides::default(),
            separable: false,
            strides: true,
            query: RankQuery::default(),
            effort: 1.0,
            is_sequential: false,
        }
    }
}

/// A reducer's loops for windows of stride 1, as far as it has them.
#[derive(Clone, Default)]
pub(crate) struct Slides {
    pub rolling: Option<Widths<SlideArgs>>,
    pub rolling_shuffled: Option<Widths<SlideArgs>>,
    pub blocks: Option<Widths<SlideArgs>>,
    pub doubling: Option<Widths<SlideArgs>>,
    pub joined_rows: Option<Widths<SlideArgs>>,
    pub van_herk_along: Option<Widths<SlideArgs>>,
    /// For a stencil of ranks, which then takes no other loop.
    pub insertion: Option<Widths<SlideArgs>>,
}

impl Slides {
    fn new<F: Folding>(isa: Isa) -> Self {
        let mut slides = Self::default();
        if const { F::Lane::HAS_VECTORS } {
            slides.blocks = Some(Widths::new::<Blocks<F>>(isa));
            slides.doubling = Compiled::shuffling::<Doubling<F>>(isa).map(Widths::from);
        }
        if const { F::Lane::IS_FLOAT } {
            slides.joined_rows = Some(Compiled::widest::<JoinedRows<F>>(isa).into());
            slides.van_herk_along = Some(Compiled::widest::<VanHerkAlong<F>>(isa).into());
        }
        // Each type takes time to compile, and a stencil serves the others.
        if const { matches!(F::Lane::KIND, Kind::U8 | Kind::I16 | Kind::F32) } {
            slides.rolling = Some(Widths::new::<Rolling<F>>(isa));
            slides.rolling_shuffled = Compiled::shuffling::<RollingShuffled<F>>(isa).map(Widths::from);
        }
        slides
    }
}

/// Van Herk's loop for one type of cell.
#[derive(Clone)]
pub(crate) struct Scan {
    pub kernels: Widths<ScanArgs>,
    /// The bytes of a cell that it reads, and of a result.
    pub src_size: usize,
    pub dst_size: usize,
    /// The cells that it takes side by side, at its best.
    pub strip: usize,
    /// If it is a scan of formulas.
    pub ends: Option<Ends>,
}

impl Scan {
    /// For cells of type `C`.
    pub fn new<M: Combine, C: Stored<M::Lane>>(isa: Isa) -> Self {
        let (kernels, dst_size) = (Widths::new::<VanHerk<M, C>>(isa), size_of::<M::Lane>());
        Self { strip: 4 * kernels.lanes(), kernels, src_size: size_of::<C>(), dst_size, ends: None }
    }

    /// For states that merge by this formula.
    fn of_formula(isa: Isa, merge: &Formula) -> Self {
        let kernels = with_state!(merge, S => with_real!(merge.float, R => Widths::new::<FormulaScan<S, R>>(isa)));
        let size = merge.result_type().size();
        Self { strip: 4 * kernels.lanes(), kernels, src_size: size, dst_size: size, ends: Some(Ends::default()) }
    }

    /// This scan of formulas, for floats whose states it makes itself.
    pub fn of_cells(&self, skips_nan: bool) -> Self {
        let ends = self.ends.map(|ends| Ends { reads_cells: true, skips_nan, ..ends });
        Self { src_size: self.src_size / MAX_FIELDS, ends, ..self.clone() }
    }

    /// This scan of formulas, storing the result of each state.
    pub fn finishing(&self, parameters: Parameters) -> Self {
        let ends = self.ends.map(|ends| Ends { finishes: true, parameters, ..ends });
        Self { dst_size: self.dst_size / MAX_FIELDS, ends, ..self.clone() }
    }
}

/// All the loops of one monoid.
#[derive(Clone)]
pub(crate) struct Reducer {
    /// The bytes of one state.
    pub size: usize,
    pub idempotent: bool,
    /// What a merge costs, relative to that of a maximum.
    pub effort: f32,
    /// Writes the identity to this many aligned states.
    pub fill: unsafe fn(*mut u8, usize),
    pub scan: Scan,
    pub stencils: Option<Stencils>,
    /// A stencil for any number of taps.
    pub long_stencil: Stencils,
    pub horizontal: Option<Widths<ScanArgs>>,
    pub long_horizontal: Option<Compiled<ScanArgs>>,
    /// If it is idempotent, and has vectors for fractional windows.
    pub fractional: Option<FractionalKernels>,
}

impl Reducer {
    pub fn new<M: Combine>(isa: Isa) -> Self {
        // The conditions are constants, so that loops which a monoid lacks are not compiled.
        let (mut horizontal, mut long_horizontal, mut fractional) = (None, None, None);
        if const { M::IDEMPOTENT || M::Lane::IS_FLOAT } {
            horizontal = Some(Widths::new::<Horizontal<M, false>>(isa));
        }
        if const { (M::IDEMPOTENT || M::Lane::IS_FLOAT) && matches!(size_of::<M::Lane>(), 4 | 8) } {
            long_horizontal = Some(Compiled::widest::<Horizontal<M, true>>(isa));
        }
        if const { M::IDEMPOTENT && M::Lane::HAS_VECTORS } {
            fractional = Some(FractionalKernels::new::<M>(isa)).filter(|kernels| kernels.along.is_some());
        }
        Self {
            size: size_of::<M::Lane>(),
            idempotent: M::IDEMPOTENT,
            effort: 1.0,
            fill: fill::<M>,
            scan: Scan::new::<M, M::Lane>(isa),
            stencils: Some(Stencils::folding::<M>(isa)),
            long_stencil: if const { M::ROUNDS } {
                Stencils::across::<Stencil<CompensatedTaps<M>>>(isa)
            } else {
                Stencils::across::<Stencil<FoldTaps<M>>>(isa)
            },
            horizontal,
            long_horizontal,
            fractional,
        }
    }

    pub fn of_formula(isa: Isa, merge: &Arc<Formula>) -> Self {
        let (size, effort) = (merge.result_type().size(), merge.instructions.len() as f32);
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
            horizontal: None,
            long_horizontal: None,
            fractional: None,
        }
    }

    /// The same without its longest chains of additions, for one of several passes whose rounding errors add up.
    pub fn with_short_chains(&self) -> Self {
        let mut reducer = self.clone();
        if let Some(stencils) = reducer.stencils.as_mut().filter(|_| !self.idempotent) {
            stencils.slides.blocks = None;
        }
        reducer
    }
}

/// # Safety
/// `dst` is aligned, and has room for `len` lanes.
unsafe fn fill<M: Combine>(dst: *mut u8, len: usize) {
    // SAFETY: that is the precondition.
    unsafe { std::slice::from_raw_parts_mut(dst.cast(), len) }.fill(MaybeUninit::new(M::IDENTITY));
}
