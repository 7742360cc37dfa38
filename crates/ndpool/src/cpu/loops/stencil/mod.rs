//! A *stencil* reduces a short list of taps, the same for every result.
//!
//! Its [step] lists the taps of each edge and corner of a tile, and hands each list to one of these loops.

pub(crate) mod blocks;
pub(crate) mod chain;
pub(crate) mod doubling;
pub(crate) mod fold_taps;
pub(crate) mod gathered;
pub(crate) mod groups;
pub(crate) mod joined_rows;
pub(crate) mod kernel;
pub(crate) mod pixels;
pub(crate) mod plain;
pub(crate) mod records;
pub(crate) mod rolling;
pub(crate) mod shuffled;
pub(crate) mod slide;
pub(crate) mod step;
pub(crate) mod van_herk_along;

use super::fold::stages::{AxisLoop, Stage};
use crate::cpu::reducers::folding::Folding;
use crate::cpu::reducers::query::RankQuery;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Isa, Kernel, Widths};
use crate::cpu::tuning::Choice;
use fold_taps::FoldTaps;
use kernel::{Stencil, StencilArgs, TapReducer};
use plain::PlainLoop;
use shuffled::{LineReducer, ShuffledLoop};
use std::sync::Arc;
use step::Inner;

macro_rules! list_loops {
    ($($each:ty),* $(,)?) => {
        pub(crate) const CHOICES: &[Choice] = &[$(<$each>::CHOICE),*];

        fn loops_of<F: Folding>(isa: Isa) -> Vec<Arc<dyn StencilLoop>> {
            [$(<$each>::compile::<F>(isa).map(|each| Arc::new(each) as _)),*].into_iter().flatten().collect()
        }
    };
}

// Each has a `CHOICE`, and a `compile` that gives `None` for a fold or an instruction set that it does not serve.
list_loops![
    plain::PlainLoop,
    blocks::BlocksLoop,
    shuffled::ShuffledLoop,
    rolling::RollingShuffledLoop,
    rolling::RollingLoop,
    doubling::DoublingLoop,
    van_herk_along::VanHerkAlongLoop,
    pixels::PixelsLoop,
    gathered::GatheredLoop,
    joined_rows::JoinedRowsLoop,
];

/// A loop that can be a stencil's innermost.
pub(crate) trait StencilLoop: AxisLoop {
    /// Readies it for the tiles of a pass. `tap_index` says what one tap along a dim adds to a tap index.
    fn inner(
        &self,
        writer: &mut Writer<'_>,
        stage: &Stage,
        stencils: &Stencils,
        tap_index: &dyn Fn(usize) -> i64,
    ) -> Box<dyn Inner>;
}

/// A reducer's stencils.
#[derive(Clone)]
pub(crate) struct Stencils {
    /// The bytes of a lane.
    pub size: usize,
    /// The plain kernel, which takes any taps.
    pub across: Widths<StencilArgs>,
    pub loops: Vec<Arc<dyn StencilLoop>>,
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
        Self { loops: loops_of::<F>(isa), ..Self::across::<Stencil<FoldTaps<F>>>(isa) }
    }

    /// For a reducer that has a plain and a shuffled form.
    pub fn new<R: TapReducer + LineReducer>(isa: Isa) -> Self {
        Self::across::<Stencil<R>>(isa).with(ShuffledLoop::new::<R>(isa))
    }

    /// For a kernel that has only its plain form.
    pub fn across<K: Kernel<Args = StencilArgs>>(isa: Isa) -> Self {
        Self::of_kernels(size_of::<K::Lane>(), Widths::new::<K>(isa))
    }

    pub fn of_kernels(size: usize, across: Widths<StencilArgs>) -> Self {
        Self {
            size,
            across,
            loops: vec![Arc::new(PlainLoop)],
            strides: true,
            query: RankQuery::default(),
            effort: 1.0,
            is_sequential: false,
        }
    }

    /// Adds a loop, if there is one.
    pub fn with(mut self, another: Option<impl StencilLoop + 'static>) -> Self {
        self.loops.extend(another.map(|each| Arc::new(each) as _));
        self
    }

    pub fn axis_loops(&self) -> impl Iterator<Item = &dyn AxisLoop> {
        self.loops.iter().map(|each| &**each as _)
    }
}
