//! The kinds of sweep that recipes are made of.

use super::flow::{Sink, Source, View};
use super::route::{Method, Route, Router, product};
use super::step::{Action, Array, Moves, Place, StencilDim, StencilStep, Sweep, Totals};
use super::tiling::{Demands, Tiling};
use super::writer::{Track, Writer};
use crate::geometry::Axis;
use crate::kernel::monoid::Reducer;
use crate::kernel::stencil::StencilArgs;
use crate::kernel::transpose::Copier;
use crate::simd::{Isa, Widths};

/// The sweeps of one kind of run.
pub(crate) struct Program {
    pub sweeps: Vec<Sweep>,
    /// The bytes of each temporary array.
    pub temporaries: Vec<usize>,
    isa: Isa,
}

/// A stencil that takes all the taps of a window at once.
pub(crate) struct Taps {
    pub kernel: Widths<StencilArgs>,
    /// The bytes of a lane.
    pub size: usize,
    /// The pooled dims, slowest first, each with what one of its taps adds to a tag.
    pub dims: Vec<(usize, i64)>,
}

/// The second operand of [`Taps`].
pub(crate) enum Operand {
    None,
    /// One number for each window.
    Windows(Source),
    /// One number for each cell.
    Cells(Source),
    /// A table that the tags index.
    Table(View),
}

pub(crate) fn counts(axes: &[Axis]) -> Vec<usize> {
    axes.iter().map(|axis| axis.count).collect()
}

impl Program {
    pub fn new(isa: Isa) -> Self {
        Self { sweeps: Vec::new(), temporaries: Vec::new(), isa }
    }

    /// A dense array for one sweep to write, and the source from which later ones read it.
    pub fn temporary(&mut self, shape: &[usize], size: usize) -> (View, Source) {
        let view = View::dense(Array::Temporary(self.temporaries.len()), shape);
        self.temporaries.push(product(shape.iter().copied().chain([size])));
        (view.clone(), Source::new(view, size))
    }

    /// Pools with a monoid: in one sweep, unless the windows are too large for a tile.
    pub fn reduce(&mut self, axes: &[Axis], source: &Source, reducer: &Reducer, sinks: &[Sink]) {
        if let Some(pieces) = pieces(axes, reducer.size) {
            let both = || axes.iter().zip(&pieces);
            let cut: Vec<Axis> =
                both().map(|(axis, &pieces)| if pieces > 1 { axis.pieces(pieces) } else { axis.clone() }).collect();
            let (view, partial) = self.temporary(&counts(&cut), reducer.size);
            self.sweep(&cut, source, reducer, &[Sink::new(view)]);
            let joined: Vec<Axis> = both().map(|(axis, &pieces)| Axis::blocks(axis.count, pieces)).collect();
            self.reduce(&joined, &partial, reducer, sinks);
        } else {
            self.sweep(axes, source, reducer, sinks);
        }
    }

    fn sweep(&mut self, axes: &[Axis], source: &Source, reducer: &Reducer, sinks: &[Sink]) {
        let (size, lanes) = (reducer.size, reducer.stencil.lanes());
        let route = Router {
            axes,
            widths: &reducer.stencil,
            copier: &Copier::new(self.isa, size),
            has_lines: reducer.lines.is_some(),
        }
        .separable();
        let first = route
            .passes
            .first()
            .filter(|pass| pass.method == Method::Stencil && !pass.turned && source.stages.is_empty());
        let demands = Demands {
            size,
            lanes,
            turn: route.turn,
            read_in_place: first.map_or(&[], |pass| &pass.dims),
            selects: sinks[0].select.is_some(),
        };
        let mut writer = Writer::new(axes.to_vec(), Tiling::new(axes, &demands), route.cycles, self.isa);
        let mut track = writer.load(source, Place::CELLS, size);
        for pass in &route.passes {
            track = writer.turn(track, if pass.turned { route.turn } else { 0 });
            track = writer.pass(track, pass, reducer);
        }
        let (last, others) = sinks.split_last().expect("results go somewhere");
        let track = writer.turn(track, 0);
        others.iter().for_each(|sink| writer.store(track.borrowed(), sink));
        writer.store(track, last);
        self.sweeps.push(writer.sweep);
    }

    /// The fastest way to run a stencil.
    pub fn route(&self, axes: &[Axis], taps: &Taps) -> Route {
        let dims: Vec<usize> = taps.dims.iter().map(|&(dim, _)| dim).collect();
        Router { axes, widths: &taps.kernel, copier: &Copier::new(self.isa, taps.size), has_lines: false }.direct(&dims)
    }

    /// Starts a sweep of one stencil. Returns its input, turned if that is faster, and its action.
    fn start_taps(&self, axes: &[Axis], source: &Source, taps: &Taps, selects: bool) -> (Writer, Track, Action) {
        let (size, dims) = (taps.size, taps.dims.iter().map(|&(dim, _)| dim).collect::<Vec<_>>());
        let route = self.route(axes, taps);
        let read_in_place = if route.turn == 0 && source.stages.is_empty() { &dims[..] } else { &[] };
        let demands = Demands { size, lanes: taps.kernel.lanes(), turn: route.turn, read_in_place, selects };
        let mut writer = Writer::new(axes.to_vec(), Tiling::new(axes, &demands), route.cycles, self.isa);
        let cells = writer.load(source, Place::CELLS, size);
        let cells = writer.turn(cells, route.turn);
        let dims =
            taps.dims.iter().map(|&(dim, tag)| StencilDim { dim, segments: axes[dim].segments(), tag }).collect();
        (writer, cells, Action::Stencil(StencilStep { kernel: taps.kernel.clone(), dims }))
    }

    /// Pools with a stencil, whose second result goes to `tags` if it has one.
    pub fn taps(
        &mut self,
        axes: &[Axis],
        source: &Source,
        taps: &Taps,
        with: Operand,
        results: &Sink,
        tags: Option<Option<&Sink>>,
    ) {
        let (mut writer, mut cells, action) = self.start_taps(axes, source, taps, results.select.is_some());
        let (size, turn) = (taps.size, cells.place.turn);
        let with = match with {
            Operand::None => None,
            Operand::Cells(source) => {
                cells = writer.buffered(cells);
                Some(writer.load(&source, Place::CELLS, size)).map(|track| writer.turn(track, turn))
            }
            Operand::Table(view) => Some(Writer::in_place(&view, size, Place::WINDOWS)),
            Operand::Windows(source) => {
                Some(writer.load(&source, Place::WINDOWS, size)).map(|track| writer.turn(track, turn))
            }
        };
        let to = writer.block(size, Place::WINDOWS, turn);
        let also = tags.map(|_| writer.block(size, Place::WINDOWS, turn));
        writer.push(action, cells, with, &to, also.as_ref());
        match (also, tags.flatten()) {
            (Some(also), Some(sink)) => writer.store(also, sink),
            (Some(also), None) => writer.reserve(&also.place),
            _ => {}
        }
        writer.store(to, results);
        self.sweeps.push(writer.sweep);
    }

    /// Adds up the products of each tap with `upstream`, into `len` totals that `strides` and the tags index.
    /// Returns the totals of each group of tiles, and the number of groups.
    pub fn correlate(
        &mut self,
        axes: &[Axis],
        source: &Source,
        taps: &Taps,
        upstream: &Source,
        strides: Vec<isize>,
        len: usize,
    ) -> (Array, usize) {
        const MEMORY: usize = 4 << 20;
        let (mut writer, cells, action) = self.start_taps(axes, source, taps, false);
        let upstream = writer.load(upstream, Place::WINDOWS, taps.size);
        let upstream = writer.turn(upstream, cells.place.turn);
        let (bytes, tiles) = (len * size_of::<f64>(), writer.sweep.tiling.len());
        let groups = (MEMORY / bytes).clamp(2, 128).min(tiles);
        let array = self.temporary(&[groups, len], size_of::<f64>()).0.array;
        let mut totals = Writer::in_place(&View { array, offset: 0, strides }, size_of::<f64>(), Place::WINDOWS);
        totals.place.turn = cells.place.turn;
        writer.push(action, cells, Some(upstream), &totals, None);
        self.sweeps.push(Sweep { totals: Some(Totals { array, groups, bytes }), ..writer.sweep });
        (array, groups)
    }

    pub fn scatter_cycles(axes: &[Axis]) -> f32 {
        5.0 * product(axes.iter().map(|axis| axis.len)) as f32
    }

    /// Moves each cell of `source`, which is `size` bytes once it is loaded, to the window that its pick names.
    pub fn scatter(&mut self, axes: &[Axis], source: &Source, size: usize, picks: &Source, moves: Moves, sink: &Sink) {
        let tiling = Tiling::contiguous(axes, &Demands::plain(size));
        let mut writer = Writer::new(axes.to_vec(), tiling, Self::scatter_cycles(axes), self.isa);
        let (cells, picks) = (writer.load(source, Place::CELLS, size), writer.load(picks, Place::CELLS, 0));
        let to = writer.block(size, Place::WINDOWS, 0);
        writer.push(Action::Scatter(moves), cells, Some(picks), &to, None);
        writer.store(to, sink);
        self.sweeps.push(writer.sweep);
    }

    /// Reads each cell of a result of this shape from where its pick says in `target`.
    pub fn gather(&mut self, shape: &[usize], target: Array, size: usize, picks: &Source, moves: Moves, sink: &Sink) {
        let axes: Vec<Axis> = shape.iter().map(|&len| Axis::identity(len)).collect();
        let tiling = Tiling::contiguous(&axes, &Demands::plain(size));
        let mut writer = Writer::new(axes, tiling, 4.0 * product(shape.iter().copied()) as f32, self.isa);
        let whole =
            Writer::in_place(&View { array: target, offset: 0, strides: vec![0; shape.len()] }, size, Place::CELLS);
        let (picks, to) = (writer.load(picks, Place::WINDOWS, 0), writer.block(size, Place::WINDOWS, 0));
        writer.push(Action::Gather(moves), whole, Some(picks), &to, None);
        writer.store(to, sink);
        self.sweeps.push(writer.sweep);
    }
}

/// Into how many pieces to cut the windows of each dim, if one window is too large for a tile.
///
/// The pieces are pooled by different tiles, and so threads, and then joined by another sweep. Windows that overlap
/// much are left whole, since they would have more pieces than there are cells: their tiles grow instead.
fn pieces(axes: &[Axis], size: usize) -> Option<Vec<usize>> {
    const TOO_LARGE: usize = 256 << 10;
    const PIECE: usize = 64 << 10;
    let across = axes.last().filter(|axis| axis.is_identity()).map_or(1, |axis| axis.len.min(512 / size));
    let mut bytes = product(axes.iter().map(Axis::max_cells).chain([across, size]));
    if bytes <= TOO_LARGE {
        return None;
    }
    let cut = |axis: &Axis| {
        let most = if axis.step() == 1 && !axis.overlaps_much() { 1 << axis.max_cells().ilog2() } else { 1 };
        let pieces = bytes.div_ceil(PIECE).next_power_of_two().min(most);
        bytes /= pieces;
        pieces
    };
    Some(axes.iter().map(cut).collect::<Vec<_>>()).filter(|pieces| pieces.iter().any(|&pieces| pieces > 1))
}
