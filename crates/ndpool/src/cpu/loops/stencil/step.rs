//! Runs a stencil on a tile: once for the inside, and once for each edge and corner, where fewer taps are real.

use super::Stencils;
use super::kernel::{StencilArgs, Tap};
use crate::array::{Result, make_room};
use crate::cpu::loops::fold::stages::Stage;
use crate::cpu::numbers::real::float_bits;
use crate::cpu::reducers::folding::Setting;
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::simd::Compiled;
use crate::cpu::threads::Checkpoint;
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tile::scratch::{Lists, StepCache, Workspace, allocated};
use crate::cpu::tile::step::{Action, Step, Walk, Writes};
use crate::cpu::tuning::Choice;
use crate::geometry::{Footprint, Zones, product};
use std::sync::Arc;

pub(crate) struct StencilStep {
    stage: Stage,
    stencils: Stencils,
    /// The dims whose taps are listed, the slowest in the order of the taps first.
    dims: Vec<StencilDim>,
    /// The footprint along the listed dims. A box has none.
    footprint: Option<Footprint>,
    /// The most taps that are listed at once: of the first dim, of the first two, and so on.
    listed_taps: usize,
    constant: Constant,
    inner: Box<dyn Inner>,
}

struct StencilDim {
    dim: usize,
    zones: Zones,
    /// What one tap along this dim adds to a tap index.
    tap_index: i64,
}

/// What a stencil is told, beside its taps.
#[derive(Clone, Copy)]
pub(crate) enum Constant {
    /// A lane with these bits.
    Bits(i64),
    /// A float: the number of each window's cells.
    Cells,
}

/// The loop that a stencil hands each list of taps to.
pub(crate) trait Inner: Send + Sync {
    /// The buffer that its kernel works in, if it has one.
    fn room(&self) -> Option<usize> {
        None
    }

    /// As [`Action::bytes`].
    fn bytes(&self) -> usize {
        0
    }

    /// # Safety
    /// The call's taps are real cells throughout its loops from `at`, which lie as the loop [needs](Traits::needs).
    unsafe fn run(&self, call: &mut Call<'_, '_>, at: Cursor);
}

/// One list of taps, and all else that an [`Inner`] loop needs.
pub(crate) struct Call<'a, 'b> {
    pub tile: &'a Tile<'a>,
    pub walk: &'a mut Walk<'b>,
    pub stencils: &'a Stencils,
    pub taps: *const [Tap],
    pub setting: Setting,
    /// The bytes of a tap index in memory.
    pub index_size: usize,
    /// Whether tap indices are read.
    pub collects: bool,
    pub room: *mut [u8],
    pub prefetcher: *mut Prefetcher,
    pub checkpoint: &'a mut Checkpoint,
}

/// A stack of lists: the taps of the first dim, of the first two, and so on.
#[derive(Default)]
pub(crate) struct TapLists {
    pub taps: Vec<Tap>,
    /// With a footprint, the place of each tap before the last dim's.
    places: Vec<usize>,
}

impl Lists for TapLists {
    fn bytes(&self) -> usize {
        allocated(&self.taps) + allocated(&self.places)
    }
}

impl Writer<'_> {
    /// The step of a stage that is a stencil. `tap_index` says what one tap along a dim adds to a tap index.
    pub fn stencil(
        &mut self,
        stage: &Stage,
        stencils: &Stencils,
        constant: Constant,
        tap_index: impl Fn(usize) -> i64,
        footprint: Option<&Arc<Footprint>>,
    ) -> StencilStep {
        let chosen = stencils.loops.iter().find(|each| each.choice() == stage.choice);
        let inner =
            chosen.expect("the loop was chosen among those that exist").inner(self, stage, stencils, &tap_index);
        let axes = &self.pass.axes;
        let (dims, _) = stage.listed_and_own();
        let footprint = footprint.map(|footprint| footprint.arranged(dims.iter().copied().map(Some)));
        let stencil_dim = |&dim: &usize| StencilDim { dim, zones: axes[dim].zones(), tap_index: tap_index(dim) };
        let boxes = (0..=dims.len()).map(|outer| product(dims[..outer].iter().map(|&dim| axes[dim].max_cells())));
        let mut listed: Vec<usize> = boxes.collect();
        listed[dims.len()] = listed[dims.len()].min(footprint.as_ref().map_or(usize::MAX, Footprint::area));
        StencilStep {
            stage: stage.clone(),
            stencils: stencils.clone(),
            dims: dims.iter().map(stencil_dim).collect(),
            footprint,
            listed_taps: listed.into_iter().fold(0, usize::saturating_add),
            constant,
            inner,
        }
    }

    /// Pools the dims of a stage with a stencil that has no use for tap indices.
    pub fn fold_taps(
        &mut self,
        src: Block,
        stage: &Stage,
        transposed_at: usize,
        stencils: &Stencils,
        constant: Constant,
    ) -> Block {
        let src = self.fit(src, stage, transposed_at);
        let step = self.stencil(stage, stencils, constant, |_| 0, None);
        let dst = self.results(&src, stage, transposed_at, stencils.size);
        self.push(Box::new(step), src, None, &dst, None);
        dst
    }
}

impl Action for StencilStep {
    fn name(&self) -> Choice {
        self.stage.choice
    }

    fn dims(&self) -> Vec<usize> {
        self.stage.dims.to_vec()
    }

    fn writes(&self) -> Writes {
        self.stage.line().map_or(Writes::LongRuns, Writes::Lines)
    }

    fn reserve(&self, cache: &mut StepCache) -> Result<()> {
        make_room(&mut cache.lists::<TapLists>().taps, self.listed_taps)
    }

    fn bytes(&self) -> usize {
        self.dims.iter().map(|dim| size_of_val(&dim.zones.list[..])).sum::<usize>() + self.inner.bytes()
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let Step { src, src2, dst2, .. } = walk.step;
        let size = self.stencils.size;
        let tap_indices = src2.as_ref().filter(|src2| Some(src2.pooled) == src.as_ref().map(|src| src.pooled));
        if let Some(tap_indices) = tap_indices {
            // They are laid out like the input, so a cell's address leads to its tap index.
            walk.at.src2 = walk.at.src2.wrapping_sub(walk.at.src.addr() / (size / tap_indices.size));
            walk.loops.iter_mut().for_each(|level| level.src2 = 0);
        }
        let at = Cursor { dst: walk.at.dst.wrapping_add(tile.totals), ..walk.at };
        let mut lister = Lister::new(self, tile, walk, workspace);
        lister.call.index_size = tap_indices.or(dst2.as_ref()).map_or(size, |tap_indices| tap_indices.size);
        lister.call.setting.bytes = lister.call.index_size < size;
        lister.call.collects = tap_indices.is_some();
        // A window starts as one tap, which each dim multiplies.
        lister.taps.push(Tap { offset: 0, tap_index: 0 });
        lister.places.extend(self.footprint.as_ref().map(|_| 0));
        // SAFETY: the walk is valid, and the one tap so far is the cell itself.
        unsafe { lister.visit(&self.dims, at, 0) }
    }
}

impl StencilStep {
    /// Runs a plain stencil with these taps, whatever its dims.
    ///
    /// # Safety
    /// `walk` is valid at each tap.
    pub unsafe fn run_with(
        &self,
        taps: impl Iterator<Item = Tap>,
        tile: &Tile<'_>,
        walk: &mut Walk<'_>,
        workspace: &mut Workspace,
    ) {
        let at = walk.at;
        let mut lister = Lister::new(self, tile, walk, workspace);
        lister.taps.extend(taps);
        // SAFETY: the caller vouches for every tap of the list.
        unsafe { lister.call_loop(at, 0) }
    }
}

/// Lists the taps of a tile's windows, a dim at a time.
struct Lister<'a, 'b> {
    step: &'a StencilStep,
    call: Call<'a, 'b>,
    /// The two stacks of [`TapLists`].
    taps: &'a mut Vec<Tap>,
    places: &'a mut Vec<usize>,
}

impl<'a, 'b> Lister<'a, 'b> {
    /// A lister that has no taps yet, and no tap indices.
    #[inline]
    fn new(step: &'a StencilStep, tile: &'a Tile<'a>, walk: &'a mut Walk<'b>, workspace: &'a mut Workspace) -> Self {
        let room = step.inner.room().map_or(&raw mut *<&mut [u8]>::default(), |room| workspace.room(room));
        let Workspace { caches, prefetcher, checkpoint, .. } = workspace;
        let TapLists { taps, places } = caches[walk.number].lists();
        taps.clear();
        places.clear();
        let stencils = &step.stencils;
        let call = Call {
            tile,
            walk,
            stencils,
            taps: &[],
            setting: Setting {
                constant: 0,
                counted: false,
                bytes: false,
                out_of_range: tile.out_of_range,
                query: stencils.query,
            },
            index_size: stencils.size,
            collects: false,
            room,
            prefetcher,
            checkpoint,
        };
        Self { step, call, taps, places }
    }

    /// Runs every combination of one zone from each of `dims`. The taps so far start at `top` of the stack.
    ///
    /// # Safety
    /// Along the earlier dims, those taps are real cells throughout the loops from `at`.
    unsafe fn visit(&mut self, dims: &[StencilDim], at: Cursor, top: usize) {
        let [StencilDim { dim, zones, tap_index }, rest @ ..] = dims else {
            // SAFETY: each pooled dim's loop now covers one zone, and the taps are real throughout it.
            return unsafe { self.call_loop(at, top) };
        };
        let windows = &self.call.tile.windows[*dim];
        let cells = &self.call.tile.cells[*dim];
        let whole = self.call.walk.loops[*dim];
        let end = self.taps.len();
        let step = zones.window_step;
        for zone in zones.within(windows) {
            let first_cell = zone.first_cell - cells.start as i64;
            let taps = 0..zone.taps as i64;
            let tap_step = zones.tap_step;
            for number in top..end {
                self.call.checkpoint.pass(zone.taps);
                let earlier = self.taps[number];
                let further = |tap: i64| Tap {
                    offset: earlier.offset + (first_cell + tap * zones.dilation as i64) as isize * whole.src,
                    tap_index: earlier
                        .tap_index
                        .wrapping_add((zone.first_tap + tap * tap_step).wrapping_mul(*tap_index)),
                };
                let Some(footprint) = &self.step.footprint else {
                    self.taps.extend(taps.clone().map(further));
                    continue;
                };
                let stride = footprint.stride(self.step.dims.len() - dims.len()) as i64;
                let place = |tap: i64| self.places[number] as i64 + (zone.first_tap + tap * tap_step) * stride;
                let first = place(0);
                if !rest.is_empty() {
                    self.taps.extend(taps.clone().map(further));
                    self.places.extend(taps.clone().map(|tap| (first + tap * tap_step * stride) as usize));
                } else if tap_step == 1 {
                    let places = footprint.places_in(first as usize..first as usize + zone.taps);
                    self.taps.extend(places.map(|place| further(place as i64 - first)));
                } else {
                    self.taps.extend(taps.clone().filter(|&tap| footprint.has(place(tap) as usize)).map(further));
                }
            }
            let [_, dst, src2, dst2] = whole.strides().map(|stride| stride.wrapping_mul(step as isize));
            let src = whole.src.wrapping_mul(zones.stride as isize);
            self.call.walk.loops[*dim] = Loop { len: zone.windows, src, dst, src2, dst2 };
            let skipped = zone.first_window - windows.start;
            // SAFETY: this dim's loop now covers one zone, whose taps are all real.
            unsafe { self.visit(rest, at.advanced(&Loop { src: 0, ..whole }, skipped), end) };
            self.taps.truncate(end);
            self.places.truncate(end);
        }
        self.call.walk.loops[*dim] = whole;
    }

    /// Runs the inner loop with the taps from `top` of the stack.
    ///
    /// # Safety
    /// They are real cells throughout the loops from `at`.
    unsafe fn call_loop(&mut self, at: Cursor, top: usize) {
        let call = &mut self.call;
        call.taps = &raw const self.taps[top..];
        (call.setting.constant, call.setting.counted) = match self.step.constant {
            Constant::Bits(bits) => (bits, false),
            Constant::Cells => (float_bits(call.taps.len() as f64, call.stencils.size), true),
        };
        // SAFETY: the taps are real, and the writer has laid the tile out as the loop needs it.
        unsafe { self.step.inner.run(call, at) }
    }
}

impl Call<'_, '_> {
    /// Runs a kernel on part of each line along `dim`, from its window `first` on.
    ///
    /// # Safety
    /// Each vector of `rows` and `run` ends within the results of the line, and within the cells that those read.
    pub unsafe fn along_line(
        &self,
        kernel: &Compiled<StencilArgs>,
        dim: usize,
        at: Cursor,
        first: usize,
        rows: Loop,
        run: Loop,
    ) {
        let Self { taps, setting, prefetcher, .. } = *self;
        let mut nest = Nest::default();
        self.walk.loops[..dim].iter().for_each(|&level| nest.push(level));
        let planes = nest.pop();
        // SAFETY: the nest and the planes are the lines, and the caller vouches for each.
        nest.for_each(at.advanced(&self.walk.loops[dim], first), |at| unsafe {
            kernel.call(&StencilArgs { at, planes, rows, run, taps, setting, prefetcher })
        });
    }
}
