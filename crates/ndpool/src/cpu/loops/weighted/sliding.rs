//! Weighs the sliding windows of one dim, with the [loop over a table](super::table).

use super::orders::{Listing, NEIGHBOURS, pair_up};
use super::scipy::list_as_scipy;
use super::table::{STRIP, Slide, Sweep, TableLoop};
use crate::array::Result;
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::simd::Isa;
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::scratch::{StepCache, Workspace};
use crate::cpu::tile::step::{Action, Walk, Writes};
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::{Axis, Sliding, WeightedCell, WindowTable, Zones, product};
use crate::ir::{Summation, View};
use std::ops::RangeInclusive;

/// Gathers strips of the cells where many windows read each.
pub(super) const GATHERED_STRIPS: Choice = Choice("GatheredStrips");
/// Copies each line of narrow cells between zeros, with those side by side that lie a stride apart. Vectors can then run
/// along it from end to end.
pub(super) const SPREAD_LINES: Choice = Choice("SpreadLines");

/// Strips are gathered if each of their cells is read this many times.
const FEWEST_READS: usize = 8;
/// The numbers of taps that are worth summing in pairs. In any order, more would make too long a chain.
const PAIRED_TAPS: RangeInclusive<usize> = 5..=127;

/// For each vector, by its taps: on its own, and if its neighbours share their loads. Most odd kernels mirror themselves.
const ALONE: Linear = Linear { each: 0.9, fixed: 2.0 };
const MIRRORED: Linear = Linear { each: 0.5, fixed: 3.0 };
/// For starting on a row, on a call of the kernel, and for each tap that is listed for that.
const ROW_START: f32 = 15.0;
const CALL: f32 = 120.0;
const LISTING: f32 = 3.0;
/// For copying a vector, or else one of some cells that lie apart.
const COPY: f32 = 1.5;

/// The weights of one dim's taps.
#[derive(Clone)]
pub(super) struct Taps {
    pub dim: usize,
    /// An `f64` for each tap of the kernel.
    pub weights: View,
    pub summation: Summation,
    /// Whether each tap that takes part weighs 1.
    pub counts: bool,
}

/// A tile's lines along one dim, as estimates see them.
pub(super) struct Lines<'a> {
    pub axis: &'a Axis,
    pub windows: usize,
    pub lines: usize,
    /// The contiguous cells at each position.
    pub inner: usize,
    pub is_transposed: bool,
}

impl Lines<'_> {
    fn can_spread(&self) -> bool {
        let is_near = |own: &Sliding| own.extent() / 4 <= self.axis.len && own.stride / 2 <= own.extent();
        !self.is_transposed && self.axis.sliding().is_some_and(is_near)
    }

    /// Whether it pays to [spread](SPREAD_LINES) them.
    fn are_narrow(&self, of: &TableLoop) -> bool {
        let is_one_run = self.axis.has_no_edges() && self.axis.sliding().is_some_and(|own| own.stride == 1);
        self.inner < STRIP / 2 * of.kernels.lanes() && !is_one_run
    }

    /// Whether it pays to [gather](GATHERED_STRIPS) their strips.
    fn are_reread(&self, of: &TableLoop) -> bool {
        let reads = self.windows.saturating_mul(self.axis.max_cells()) / self.axis.max_cells_with_halo(self.windows);
        self.inner > STRIP * of.kernels.lanes() && reads >= FEWEST_READS
    }

    /// Whether the windows are rows that fill strips, and not just part of one long run.
    fn are_rows(&self, of: &TableLoop) -> bool {
        self.inner >= STRIP / 2 * of.kernels.lanes() && self.axis.max_cells() >= *PAIRED_TAPS.start()
    }

    pub fn cycles(&self, of: &TableLoop) -> f32 {
        let Self { axis, windows, lines, inner, .. } = *self;
        let forward = axis.forward().sliding().expect("weights are for sliding windows");
        let stride = if axis.sliding().is_some() { 1 } else { forward.stride };
        let taps = axis.max_cells().min(forward.kernel.div_ceil(stride)) as f32;
        let cells = axis.max_cells_with_halo(windows);
        // A short run has too few vectors to hide how long each sum waits for the one before.
        let run = |len: usize| ROW_START + of.kernels.vectors(len).max(STRIP / 2) as f32 * ALONE.of(taps);
        let edges = (axis.count - axis.regular().0.len()) as f32 * windows as f32 / axis.count as f32;
        let copies = if self.are_reread(of) { COPY * (cells * of.kernels.vectors(inner)) as f32 } else { 0.0 };
        let may_mirror = forward.kernel % 2 == 1 && axis.unit_kernel().is_some() && windows >= NEIGHBOURS;
        let line = if self.can_spread() && self.are_narrow(of) {
            let copies = if forward.stride == 1 { of.kernels.vectors(cells * inner) } else { cells * inner };
            CALL + COPY * copies as f32 + run(windows * inner)
        } else if self.are_rows(of) && may_mirror {
            let vectors = of.kernels.vectors(inner).next_multiple_of(STRIP / 2) * windows.next_multiple_of(NEIGHBOURS);
            copies + vectors as f32 * MIRRORED.of(taps)
        } else if forward.stride == 1 && !self.are_rows(of) {
            run(windows * inner) + edges * run(inner)
        } else {
            copies + windows as f32 * run(inner)
        };
        (edges + stride as f32) * (CALL + LISTING * taps) + lines as f32 * line
    }
}

struct SlidingStep {
    taps: Taps,
    of: TableLoop,
    kernel: usize,
    way: Way,
}

enum Way {
    /// Each zone has a list of its own real taps. There may be a room to gather strips in.
    Zones { zones: Zones, are_rows: bool, room: Option<usize> },
    /// As [`SPREAD_LINES`], into this room.
    Spread(usize, Copier),
}

impl Writer<'_> {
    /// Adds the step that weighs one dim of a block, and returns its results.
    pub(super) fn weigh_taps(&mut self, src: Block, taps: &Taps, of: &TableLoop) -> Block {
        let axis = self.pass.axes[taps.dim].clone();
        let lines = self.lines(&src, &axis, taps.dim);
        let sliding = axis.forward().sliding().expect("weights are for sliding windows");
        let way = if lines.can_spread() && self.tuning.takes(SPREAD_LINES, lines.are_narrow(of)) {
            let bytes = product([sliding.stride, pitch(sliding, lines.windows), lines.inner, of.size()]);
            self.pass.rules.push(SPREAD_LINES);
            Way::Spread(self.new_buffer(bytes), Copier::new(self.isa, of.size()))
        } else {
            let gathers = self.tuning.takes(GATHERED_STRIPS, lines.are_reread(of));
            let bytes = strip_bytes(self.isa).saturating_mul(axis.max_cells_with_halo(lines.windows));
            self.pass.rules.extend(gathers.then_some(GATHERED_STRIPS));
            Way::Zones {
                zones: axis.zones(),
                are_rows: gathers || lines.are_rows(of),
                room: gathers.then(|| self.new_buffer(bytes)),
            }
        };
        let step = SlidingStep { taps: taps.clone(), of: of.clone(), kernel: sliding.kernel, way };
        let dst = self.block(of.size(), src.location.pooled | 1 << taps.dim, src.location.transposed_at);
        self.push(Box::new(step), src, None, &dst, None);
        dst
    }

    fn lines<'a>(&self, src: &Block, axis: &'a Axis, dim: usize) -> Lines<'a> {
        let shape: Vec<usize> = self.lengths(src.location.pooled).map(|(_, tile)| tile).collect();
        Lines::new(axis, self.pass.tiling.extents[dim], &shape, dim, src.location.transposed_at)
    }
}

impl<'a> Lines<'a> {
    /// Those along a dim of a tile that has this shape, and is [transposed](crate::cpu::tile::location::Location) so.
    pub fn new(axis: &'a Axis, windows: usize, shape: &[usize], dim: usize, transposed_at: usize) -> Self {
        let cells = |shape: &[usize]| product(shape.iter().copied());
        let inner = cells(&shape[dim + 1..]).saturating_mul(cells(&shape[..transposed_at]));
        Self { axis, windows, lines: cells(&shape[transposed_at..dim]), inner, is_transposed: transposed_at > 0 }
    }
}

fn strip_bytes(isa: Isa) -> usize {
    STRIP * isa.vector_bytes().max(size_of::<f64>())
}

/// The cells of a spread line of so many windows that lie a stride apart.
fn pitch(sliding: &Sliding, windows: usize) -> usize {
    windows + (sliding.extent() - 1) / sliding.stride
}

impl SlidingStep {
    /// Makes a table of one window, from each tap's number in the kernel and its cell.
    fn list(&self, tile: &Tile<'_>, taps: impl Iterator<Item = (usize, usize)>, table: &mut WindowTable) -> Listing {
        let Taps { weights, summation, counts, .. } = &self.taps;
        let weight = |tap: usize| {
            assert!(tap < self.kernel, "a kernel of {} has no tap {tap}", self.kernel);
            // SAFETY: the verifier has seen that the view has an `f64` for each tap of the kernel.
            unsafe {
                *tile
                    .shared
                    .start(weights.array)
                    .cast::<f64>()
                    .offset(weights.offset + tap as isize * weights.strides[0])
            }
        };
        let taps = taps.map(|(tap, cell)| WeightedCell { cell, weight: weight(tap) });
        let taps = taps.filter(|tap| *summation != Summation::Nonzero || tap.weight != 0.0);
        table.truncate(0);
        table.push_listed(taps.map(|tap| if *counts { WeightedCell { weight: 1.0, ..tap } } else { tap }));
        match summation {
            Summation::Scipy(_) => list_as_scipy(table.last_taps()),
            _ if matches!(self.way, Way::Zones { are_rows: true, .. })
                && PAIRED_TAPS.contains(&table.taps_before(1)) =>
            {
                Listing { zero: 0.0, mirror: pair_up(table.last_taps(), 0.0) }
            }
            _ => Listing::default(),
        }
    }

    /// # Safety
    /// As for [`Action::run`].
    unsafe fn run_zones(
        &self,
        zones: &Zones,
        slide: Option<Slide>,
        tile: &Tile<'_>,
        walk: &mut Walk<'_>,
        workspace: &mut Workspace,
    ) {
        let Self { taps: Taps { dim, .. }, ref of, .. } = *self;
        let Workspace { caches, prefetcher, checkpoint, .. } = workspace;
        let table = caches[walk.number].lists();
        let whole = walk.loops[dim];
        for zone in zones.within(&tile.windows[dim]) {
            let tap = |tap: usize| ((zone.first_tap + tap as i64 * zones.tap_step) as usize, tap * zones.dilation);
            let listing = self.list(tile, (0..zone.taps).map(tap), table);
            let at = Cursor::new(
                walk.at
                    .src
                    .wrapping_offset(whole.src.wrapping_mul(zone.first_cell as isize - tile.cells[dim].start as isize)),
                walk.at.advanced(&whole, zone.first_window - tile.windows[dim].start).dst,
            );
            let [src, dst] =
                [whole.src.wrapping_mul(zones.stride as isize), whole.dst.wrapping_mul(zones.window_step as isize)];
            let rows = Loop::new(zone.windows, src, dst);
            let mut sweep = Sweep { of, table, along: Loop { len: 1, ..whole }, listing, prefetcher, checkpoint };
            let mut nest = Nest::default();
            // SAFETY: the taps of a zone are real cells for all its windows, and so is all that lies between them.
            unsafe {
                if let Some(slide) = slide.filter(|_| zone.windows > 1 && sweep.table.taps_before(1) > 0) {
                    let are_neighbours =
                        (zones.stride, zones.dilation) == (1, 1) && sweep.table.taps_before(1) == zone.taps;
                    let is_mirrored = listing.mirror != 0.0 && are_neighbours && zone.taps > 1;
                    walk.nest(&mut nest, Some(dim));
                    let run = of.run_of(&mut nest);
                    sweep.run_rows(at, nest, rows, run, Some(Slide { is_mirrored, ..slide }));
                } else {
                    walk.loops[dim] = rows;
                    walk.nest(&mut nest, None);
                    sweep.run(at, nest);
                }
            }
        }
    }

    /// # Safety
    /// As for [`Action::run`].
    unsafe fn run_spread(
        &self,
        room: usize,
        copier: &Copier,
        tile: &Tile<'_>,
        walk: &Walk<'_>,
        workspace: &mut Workspace,
    ) {
        let Self { taps: Taps { dim, .. }, ref of, .. } = *self;
        let sliding = tile.pass.axes[dim].sliding().expect("only sliding windows are spread");
        let Sliding { stride, dilation, .. } = *sliding;
        let windows = &tile.windows[dim];
        let inner = product(walk.loops[dim + 1..].iter().map(|level| level.len));
        let (pitch, position) = (pitch(sliding, windows.len()), inner * of.size());
        let bytes = stride * pitch * position;
        let room = workspace.buffer(room, bytes);
        let Workspace { caches, prefetcher, checkpoint, .. } = workspace;

        // Cells count from the first window's first tap.
        let place = |cell: usize| cell % stride * pitch + cell / stride;
        let origin = sliding.position(windows.start, 0);
        let real = tile.pass.axes[dim].cells_with_halo(windows);
        let first = (real.start as i64 - origin).max(0) as usize;
        let table = caches[walk.number].lists();
        let listing = self.list(tile, (0..self.kernel).map(|tap| (tap, place(tap * dilation))), table);
        let along = Loop::new(1, position as isize, 0);
        let run = Loop::new(windows.len() * inner, of.size() as isize, of.size() as isize);
        let src = walk.loops[dim].src;
        let mut lines = Nest::default();
        walk.loops[..dim].iter().for_each(|&level| lines.push(level));
        // SAFETY: the room has a place for each cell that the windows span, and a line of results is dense.
        unsafe {
            room.write_bytes(0, bytes);
            lines.for_each(walk.at, |line| {
                for phase in 0..stride.min(real.len()) {
                    let mut cells = Nest::default();
                    let len = (real.len() - phase).div_ceil(stride);
                    cells.push(Loop::new(len, src * stride as isize, position as isize));
                    walk.loops[dim + 1..].iter().for_each(|&level| cells.push(level));
                    let at =
                        Cursor::new(line.src.offset(phase as isize * src), room.add(place(first + phase) * position));
                    cells.copy(at, copier, prefetcher);
                }
                let mut sweep = Sweep { of, table, along, listing, prefetcher, checkpoint };
                sweep.run_rows(Cursor::new(room, line.dst), Nest::default(), Loop::ONCE, run, None);
            });
        }
    }
}

impl Action for SlidingStep {
    fn name(&self) -> Choice {
        Choice("WeighTable")
    }

    fn dims(&self) -> Vec<usize> {
        vec![self.taps.dim]
    }

    fn writes(&self) -> Writes {
        if let Way::Spread(..) = self.way { Writes::DenseLines(self.taps.dim) } else { Writes::LongRuns }
    }

    fn reserve(&self, cache: &mut StepCache) -> Result<()> {
        cache.lists::<WindowTable>().make_room(1, self.kernel)
    }

    fn bytes(&self) -> usize {
        if let Way::Zones { zones, .. } = &self.way { size_of_val(&zones.list[..]) } else { 0 }
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        // SAFETY: both have this function's preconditions.
        unsafe {
            match &self.way {
                Way::Zones { zones, are_rows, room } => {
                    let room = room.map(|room| workspace.room(room));
                    let slide = are_rows.then_some(Slide { stride: zones.stride, is_mirrored: false, room });
                    self.run_zones(zones, slide, tile, walk, workspace)
                }
                Way::Spread(room, copier) => self.run_spread(*room, copier, tile, walk, workspace),
            }
        }
    }
}
