//! Sweeps of stencils that see each tap, as picks, weights and medians need.

use super::builder::Program;
use super::flow::{Sink, Source, View};
use super::route::{Route, Router};
use super::step::{Action, Array, Constant, Home, Place, Sweep, Totals};
use super::writer::{Track, Writer};
use crate::geometry::Axis;
use crate::kernel::stencil::Stencils;
use crate::kernel::transpose::Copier;

/// A stencil that takes all the taps of some dims at once.
pub(crate) struct Taps {
    pub stencils: Stencils,
    /// The pooled dims, slowest first, each with what one of its taps adds to a tag.
    pub dims: Vec<(usize, i64)>,
    pub constant: i64,
}

impl Taps {
    /// A stencil for each dim, slowest first. That of the fastest is this one, and the others are `relays`, each with a
    /// constant for the dims that are faster than its own.
    pub fn apart(&self, relays: &Stencils, constant: impl Fn(&[(usize, i64)]) -> i64) -> Vec<Self> {
        let (slower, fastest) = self.dims.split_at(self.dims.len().saturating_sub(1));
        let relay = |(place, &dim): (usize, _)| Self {
            stencils: Stencils { effort: 1.75, ..relays.clone() },
            dims: vec![dim],
            constant: constant(&self.dims[place + 1..]),
        };
        let own = Self { stencils: self.stencils.clone(), dims: fastest.to_vec(), ..*self };
        slower.iter().enumerate().map(relay).chain([own]).collect()
    }
}

/// The second operand of [`Taps`].
pub(crate) enum Operand {
    None,
    /// One number for each window.
    Windows(Source),
    /// The tag that each cell has picked.
    Cells(Source),
    /// A table that the tags index.
    Table(View),
}

impl Program {
    /// The fastest way to run stencils, one after another.
    pub fn route(&self, axes: &[Axis], legs: &[Taps]) -> Route {
        let copier = &Copier::new(self.isa, legs[0].stencils.size);
        let whole = Router {
            axes,
            stencils: &legs[0].stencils,
            copier,
            has_lines: false,
            idempotent: false,
            minds_order: true,
        };
        let pooled = || legs.iter().flat_map(|leg| &leg.dims).map(|&(dim, _)| dim);
        let [outermost, innermost] = [pooled().min(), pooled().max()].map(|dim| dim.unwrap_or(0));
        let at_turn = |turn: usize| {
            let mut route = Route { turn, passes: Vec::new(), cycles: whole.round_trip(turn) };
            let mut now: Vec<Axis> = axes.iter().map(|axis| Axis::identity(axis.len)).collect();
            for leg in legs {
                let dims: Vec<usize> = leg.dims.iter().map(|&(dim, _)| dim).collect();
                dims.iter().for_each(|&dim| now[dim] = axes[dim].clone());
                let Route { passes, cycles, .. } =
                    Router { axes: &now, stencils: &leg.stencils, ..whole }.direct(&dims, turn, innermost);
                route.passes.extend(passes);
                route.cycles += cycles;
                dims.iter().for_each(|&dim| now[dim] = Axis::identity(axes[dim].count));
            }
            route
        };
        at_turn(0).or(at_turn(outermost))
    }

    /// The fastest of two ways, of which either may be missing, and its cycles.
    pub fn fastest(&self, axes: &[Axis], ways: [Option<Vec<Taps>>; 2]) -> Option<(f32, Vec<Taps>)> {
        let costed = ways.into_iter().flatten().map(|legs| (self.route(axes, &legs).cycles, legs));
        costed.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Starts a sweep of stencils. Returns its input, turned if that is faster, and their actions.
    fn start_taps(&self, axes: &[Axis], source: &Source, legs: &[Taps], selects: bool) -> (Writer, Track, Vec<Action>) {
        let (route, stencils) = (self.route(axes, legs), &legs[0].stencils);
        let mut writer = self.writer(axes, source, &route, stencils, selects);
        let cells = writer.load(source, Place::CELLS, stencils.size);
        let cells = writer.fit(cells, &route.passes[0], route.turn);
        let action = |(leg, pass): (&Taps, _)| {
            let tag = |dim| leg.dims.iter().find(|&&(other, _)| other == dim).map_or(0, |&(_, tag)| tag);
            writer.stencil(pass, &leg.stencils, Constant::Bits(leg.constant), tag)
        };
        let actions = legs.iter().zip(&route.passes).map(action).collect();
        (writer, cells, actions)
    }

    /// Pools with a stencil, or with several that each hand tags to the next. If the last has a second result, `tags`
    /// says the bytes of one, and where they go if anywhere.
    pub fn taps(
        &mut self,
        axes: &[Axis],
        source: &Source,
        legs: &[Taps],
        with: Operand,
        results: &Sink,
        tags: Option<(usize, Option<&Sink>)>,
    ) {
        let (mut writer, mut cells, mut actions) = self.start_taps(axes, source, legs, results.select.is_some());
        let (size, turn) = (legs[0].stencils.size, cells.place.turn);
        let mut with = match with {
            Operand::None => None,
            Operand::Cells(source) => {
                let tags = writer.load(&source, Place::CELLS, size);
                let mut tags = writer.turn(tags, turn);
                // They must be laid out alike: both in their dense arrays, or both in buffers.
                if [&cells, &tags].iter().any(|track| matches!(track.place.home, Home::Buffer(_))) {
                    (cells, tags) = (writer.buffered(cells), writer.buffered(tags));
                }
                Some(tags)
            }
            Operand::Table(view) => Some(Writer::in_place(&view, size, Place::WINDOWS)),
            Operand::Windows(source) => {
                Some(writer.load(&source, Place::WINDOWS, size)).map(|track| writer.turn(track, turn))
            }
        };
        let action = actions.pop().expect("there is a stencil");
        let tag_size = tags.map(|(size, _)| size).or(with.as_ref().map(|with| with.place.size)).unwrap_or(size);
        for (action, leg) in actions.into_iter().zip(legs) {
            let pooled = leg.dims.iter().fold(cells.place.pooled, |pooled, (dim, _)| pooled | 1 << dim);
            let [to, also] = [size, tag_size].map(|size| writer.block(size, pooled, turn));
            writer.push(action, cells, with, &to, Some(&also));
            (cells, with) = (to, Some(also));
        }
        let to = writer.block(size, Place::WINDOWS, turn);
        let also = tags.map(|(size, _)| writer.block(size, Place::WINDOWS, turn));
        writer.push(action, cells, with, &to, also.as_ref());
        match (also, tags.and_then(|(_, sink)| sink)) {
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
        let (mut writer, cells, mut actions) = self.start_taps(axes, source, std::slice::from_ref(taps), false);
        let upstream = writer.load(upstream, Place::WINDOWS, taps.stencils.size);
        let upstream = writer.turn(upstream, cells.place.turn);
        let (bytes, tiles) = (len * size_of::<f64>(), writer.sweep.tiling.len());
        let groups = (MEMORY / bytes).clamp(2, 128).min(tiles);
        let array = self.temporary(&[groups, len], size_of::<f64>()).0.array;
        let mut totals = Writer::in_place(&View { array, offset: 0, strides }, size_of::<f64>(), Place::WINDOWS);
        totals.place.turn = cells.place.turn;
        writer.push(actions.remove(0), cells, Some(upstream), &totals, None);
        self.sweeps.push(Sweep { totals: Some(Totals { array, groups, bytes }), ..writer.sweep });
        (array, groups)
    }
}
