//! The kinds of sweep that recipes are made of.

use super::flow::{Sink, Source, View};
use super::route::{MAX_TAPS, Method, Pass, Route, Router, STREAMED, ScanMethod, product};
use super::step::{Action, Array, Constant, Moves, Place, Sweep};
use super::tiling::{Demands, Tiling};
use super::writer::{LONG_RUN, Writer};
use crate::geometry::{Axis, Rule};
use crate::kernel::fold::Folding;
use crate::kernel::monoid::{Monoid, Reducer};
use crate::kernel::stencil::Stencils;
use crate::kernel::transpose::Copier;
use crate::simd::Isa;

/// The sweeps of one kind of run.
pub(crate) struct Program {
    pub sweeps: Vec<Sweep>,
    /// The bytes of each temporary array.
    pub temporaries: Vec<usize>,
    /// Whether a run reports that a float operation has overflowed.
    pub watches_overflow: bool,
    pub(super) isa: Isa,
}

/// A stencil that does the work of a monoid and of the maps around it.
pub(crate) struct Fused {
    stencils: Stencils,
    constant: Constant,
    monoid: Reducer,
    /// Whether the monoid may pool other dims first.
    follows: bool,
}

impl Fused {
    pub fn new<F: Folding, M: Monoid<Lane = F::Lane>>(isa: Isa, constant: Constant) -> Self {
        let follows = !F::ENTERS && matches!(constant, Constant::Bits(_));
        Self { stencils: Stencils::folding::<F>(isa), constant, monoid: Reducer::new::<M>(isa), follows }
    }

    fn can_end(&self, route: &Route) -> bool {
        let [before @ .., last] = &route.passes[..] else { return false };
        let counts = !matches!(last.method, Method::Blocks | Method::Doubling);
        last.is_stencil()
            && (self.follows || before.is_empty())
            && (counts || matches!(self.constant, Constant::Bits(_)))
    }
}

pub(crate) fn counts(axes: &[Axis]) -> Vec<usize> {
    axes.iter().map(|axis| axis.count).collect()
}

impl Program {
    pub fn new(isa: Isa) -> Self {
        Self { sweeps: Vec::new(), temporaries: Vec::new(), watches_overflow: false, isa }
    }

    /// A dense array for one sweep to write, and the source from which later ones read it.
    pub fn temporary(&mut self, shape: &[usize], size: usize) -> (View, Source) {
        let view = View::dense(Array::Temporary(self.temporaries.len()), shape);
        self.temporaries.push(product(shape.iter().copied().chain([size])));
        (view.clone(), Source::new(view, size))
    }

    /// Pools with a monoid: in one sweep, unless the windows are too large for a tile.
    pub fn reduce(&mut self, axes: &[Axis], source: &Source, reducer: &Reducer, sinks: &[Sink]) {
        if let Some(pieces) = pieces(axes, reducer.size, !source.stages.is_empty()) {
            let reducer = &reducer.with_short_chains();
            let both = || axes.iter().zip(&pieces);
            let cut: Vec<Axis> =
                both().map(|(axis, &pieces)| if pieces > 1 { axis.pieces(pieces) } else { axis.clone() }).collect();
            let (view, partial) = self.temporary(&counts(&cut), reducer.size);
            self.sweep(&cut, source, reducer, &[Sink::new(view)]);
            let joined: Vec<Axis> = both().map(|(axis, &pieces)| Axis::blocks(axis.count, pieces)).collect();
            self.reduce(&joined, &partial, reducer, sinks);
        } else if let Some(dim) = pooled_apart(axes, reducer.size) {
            let reducer = &reducer.with_short_chains();
            let mut first: Vec<Axis> = axes.iter().map(|axis| Axis::identity(axis.len)).collect();
            let mut rest = axes.to_vec();
            first[dim] = std::mem::replace(&mut rest[dim], Axis::identity(axes[dim].count));
            let (view, partial) = self.temporary(&counts(&first), reducer.size);
            self.sweep(&first, source, reducer, &[Sink::new(view)]);
            self.reduce(&rest, &partial, reducer, sinks);
        } else {
            self.sweep(axes, source, reducer, sinks);
        }
    }

    fn separable(&self, axes: &[Axis], reducer: &Reducer, minds_order: bool) -> Route {
        let (stencils, copier) = (&reducer.stencils, &Copier::new(self.isa, reducer.size));
        Router {
            axes,
            stencils,
            copier,
            has_lines: reducer.lines.is_some(),
            idempotent: reducer.idempotent,
            minds_order,
        }
        .separable()
    }

    /// Pools with a fused stencil, if that can be the last pass of one sweep. Returns whether it did.
    pub fn fuse(&mut self, axes: &[Axis], source: &Source, fused: &Fused, sink: &Sink) -> bool {
        let (monoid, buffered) = (&fused.monoid, !source.stages.is_empty());
        let routes = [true, false].map(|minds_order| self.separable(axes, monoid, minds_order));
        // A scan that widens its own cells saves more than a fused end does.
        let fits = fits_a_tile(axes, monoid.size, buffered) && !(buffered && routes[0].starts_across());
        let alone = routes.iter().find(|route| route.passes.len() == 1 && fused.can_end(route));
        let Some(route) = alone.or(routes.first().filter(|route| fits && fused.can_end(route))) else { return false };
        let (last, before) = route.passes.split_last().expect("it has an end");
        let mut writer = self.writer(axes, source, route, &fused.stencils, sink.select.is_some());
        let mut track = writer.load(source, Place::CELLS, monoid.size);
        for pass in before {
            track = writer.fit(track, pass, route.turn);
            track = writer.pass(track, None, pass, monoid);
        }
        let track = writer.fit(track, last, route.turn);
        let action = writer.stencil(last, &fused.stencils, fused.constant, |_| 0);
        let track = writer.pool(action, track, None, last, monoid.size);
        writer.store(track, sink);
        self.sweeps.push(writer.sweep);
        true
    }

    pub(super) fn writer(
        &self,
        axes: &[Axis],
        source: &Source,
        route: &Route,
        stencils: &Stencils,
        selects: bool,
    ) -> Writer {
        let (size, lanes, turn, whole_from) = (stencils.size, stencils.across.lanes(), route.turn, route.whole_from());
        let read_in_place = if source.stages.is_empty() { route.read_in_place() } else { &[] };
        let shrinking =
            |pass: &Pass| pass.dims.iter().map(|&dim| axes[dim].len as f32 / axes[dim].count as f32).product::<f32>();
        // A tile that is fetched ahead has to wait in the cache, however soon it is thinned.
        let thins = source.stages.is_empty()
            && product(axes.iter().map(|axis| axis.len).chain([size])) < STREAMED
            && route.passes.first().is_some_and(|pass| !pass.turned && shrinking(pass) >= 8.0);
        let demands =
            Demands { lanes, turn, read_in_place, thins, selects, whole_from, ..Demands::plain(size, route.cycles) };
        Writer::new(axes.to_vec(), Tiling::new(axes, &demands), route.cycles, self)
    }

    fn sweep(&mut self, axes: &[Axis], source: &Source, reducer: &Reducer, sinks: &[Sink]) {
        let mut route = self.separable(axes, reducer, true);
        if let ([sink @ Sink { select: Some(_), .. }], Some(selector)) = (sinks, &reducer.selector)
            && sink.stages.is_empty()
            && product(axes.iter().map(Axis::extent)) <= MAX_TAPS
        {
            let route = Route { turn: 0, passes: Vec::new(), ..route };
            let mut writer = self.writer(axes, source, &route, &reducer.stencils, true);
            let cells = writer.load(source, Place::CELLS, reducer.size);
            writer.select(cells, selector.clone(), sink);
            return self.sweeps.push(writer.sweep);
        }
        let mut widening = widening(&mut route, axes, source, reducer);
        let bare = Source { stages: Vec::new(), ..source.clone() };
        let source = if widening.is_some() { &bare } else { source };
        let mut writer = self.writer(axes, source, &route, &reducer.stencils, sinks[0].select.is_some());
        // A scan can skip the rows that a mask hides whole, which spares the copy with their fillers.
        let skips = |mask: &&View| {
            route.starts_across()
                && !axes[route.passes[0].dims[0]].overlaps_much()
                && writer.alike(mask, &Writer::in_place(mask, 1, Place::CELLS).place) >= LONG_RUN
        };
        let mut gate = source.gate().filter(skips).map(|mask| Writer::in_place(mask, 1, Place::CELLS));
        let mut track = writer.load(if gate.is_some() { &bare } else { source }, Place::CELLS, reducer.size);
        if gate.is_some() {
            writer.sweep.streams.clear();
        }
        for pass in &route.passes {
            track = writer.fit(track, pass, route.turn);
            track = writer.pass(track, gate.take(), pass, widening.take().as_ref().unwrap_or(reducer));
        }
        let (last, others) = sinks.split_last().expect("results go somewhere");
        let track = writer.turn(track, 0);
        others.iter().for_each(|sink| writer.store(track.borrowed(), sink));
        writer.store(track, last);
        self.sweeps.push(writer.sweep);
    }

    pub fn scatter_cycles(axes: &[Axis]) -> f32 {
        6.0 * product(axes.iter().map(|axis| axis.len)) as f32
    }

    /// Moves each cell of `source`, which is `size` bytes once it is loaded, to the window that its pick names.
    pub fn scatter(&mut self, axes: &[Axis], source: &Source, size: usize, picks: &Source, moves: Moves, sink: &Sink) {
        let demands = Demands { scatters: true, ..Demands::plain(size, Self::scatter_cycles(axes)) };
        // A tile that is part of a plane would look at all the plane's picks, which is dear unless they are few.
        let many = product(axes.iter().map(|axis| axis.len)) >= product(counts(axes).into_iter()) / 32;
        let planes = many && axes.iter().any(|axis| axis.rule == Rule::Anywhere);
        let tiling = if planes {
            Tiling::planes(axes, &demands, sink.stages.is_empty())
        } else {
            Tiling::contiguous(axes, &demands)
        };
        let gapped = planes && tiling.extents.last() < axes.last().map(|axis| &axis.count);
        let mut writer = Writer::new(axes.to_vec(), tiling, Self::scatter_cycles(axes), self);
        let (cells, picks) = (writer.load(source, Place::CELLS, size), writer.load(picks, Place::CELLS, 0));
        // Picks count in the result's own strides, which a buffer has only if the tile has no gaps.
        let to = if gapped {
            Writer::in_place(&sink.view, size, Place::WINDOWS)
        } else {
            writer.block(size, Place::WINDOWS, 0)
        };
        writer.push(Action::Scatter(moves), cells, Some(picks), &to, None);
        if !gapped {
            writer.store(to, sink);
        }
        self.sweeps.push(writer.sweep);
    }

    /// Reads each cell of a result of this shape from where its pick says in `target`.
    pub fn gather(&mut self, shape: &[usize], target: Array, size: usize, picks: &Source, moves: Moves, sink: &Sink) {
        let axes: Vec<Axis> = shape.iter().map(|&len| Axis::identity(len)).collect();
        let cycles = 4.0 * product(shape.iter().copied()) as f32;
        let tiling = Tiling::contiguous(&axes, &Demands::plain(size, cycles));
        let mut writer = Writer::new(axes, tiling, cycles, self);
        let whole =
            Writer::in_place(&View { array: target, offset: 0, strides: vec![0; shape.len()] }, size, Place::CELLS);
        let (picks, to) = (writer.load(picks, Place::WINDOWS, 0), writer.block(size, Place::WINDOWS, 0));
        writer.push(Action::Gather(moves), whole, Some(picks), &to, None);
        writer.store(to, sink);
        self.sweeps.push(writer.sweep);
    }
}

/// A reducer for the first pass that takes the place of the source's one stage, if that pass is a scan or can be made one.
fn widening(route: &mut Route, axes: &[Axis], source: &Source, reducer: &Reducer) -> Option<Reducer> {
    let scan = reducer.widening.clone().filter(|_| source.stages.len() == 1)?;
    // A stencil would need a buffer of widened cells, which costs more than a scan does.
    if let Some(Pass { method: method @ Method::Stencil, turned: false, dims }) = route.passes.first_mut()
        && let [dim] = dims[..]
        && product(axes[dim + 1..].iter().map(|axis| axis.len.min(axis.count))) >= LONG_RUN
    {
        *method = Method::Scan(ScanMethod::Across);
    }
    route.starts_across().then(|| Reducer { scan, ..reducer.clone() })
}

/// Whether windows are small enough to go through several passes in one sweep.
pub(crate) fn fits_a_tile(axes: &[Axis], size: usize, buffered: bool) -> bool {
    pieces(axes, size, buffered).is_none() && pooled_apart(axes, size).is_none()
}

/// Into how many pieces to cut the windows of each dim, if one window is too large for a tile.
///
/// The pieces are pooled by different tiles, and so threads, and then joined by another sweep. Windows that overlap
/// much are left whole, since they would have more pieces than there are cells: their tiles grow instead.
fn pieces(axes: &[Axis], size: usize, buffered: bool) -> Option<Vec<usize>> {
    const TOO_LARGE: usize = 256 << 10;
    const PIECE: usize = 128 << 10;
    // Long runs are fastest if a tile is copied first, and else need no cut between channels to make enough tiles.
    // Only where the windows are few are their pieces few too.
    let few = axes.iter().all(|axis| axis.count == 1 || axis.is_identity());
    let planes = product(axes.iter().rev().skip(1).map(|axis| axis.count));
    let run = match (few, buffered) {
        (true, true) => 4096,
        (true, false) if planes < 64 => 2048,
        _ => 512,
    };
    let across = axes.last().filter(|axis| axis.is_identity()).map_or(1, |axis| axis.len.min(run / size));
    let mut bytes = product(axes.iter().map(Axis::max_cells).chain([across, size]));
    if bytes <= TOO_LARGE {
        return None;
    }
    let cut = |axis: &Axis| {
        let most = if axis.step() == 1 && !axis.overlaps_much() { 1 << axis.max_cells().ilog2() } else { 1 };
        let pieces = bytes.div_ceil(if buffered { PIECE } else { TOO_LARGE }).next_power_of_two().min(most);
        bytes /= pieces;
        pieces
    };
    Some(axes.iter().map(cut).collect::<Vec<_>>()).filter(|pieces| pieces.iter().any(|&pieces| pieces > 1))
}

/// A dim to pool in a sweep of its own, if a tile with few shared cells would be far too large for the cache: where
/// windows overlap along several dims, or where tiles along one that grows would each shrink the same cells again.
fn pooled_apart(axes: &[Axis], size: usize) -> Option<usize> {
    const TOO_LARGE: usize = 768 << 10;
    let grows = axes.iter().position(|axis| axis.count > axis.len);
    let large = |dim: usize| product(axes[dim + 1..].iter().map(|axis| axis.len).chain([size])) > TOO_LARGE / 16;
    if let Some(dim) = grows.filter(|&dim| large(dim))
        && let Some(shrinks) = (dim + 1..axes.len()).find(|&dim| axes[dim].len / 8 >= axes[dim].count)
    {
        return Some(shrinks);
    }
    let overlapping = || (0..axes.len()).filter(|&dim| axes[dim].overlaps_much());
    let across = axes.last().filter(|axis| axis.is_identity()).map_or(1, |axis| axis.len.min(512 / size));
    let tile = overlapping().map(|dim| axes[dim].extent().saturating_mul(2).min(axes[dim].len));
    overlapping().next().filter(|_| overlapping().count() > 1 && product(tile.chain([across, size])) > TOO_LARGE)
}
