//! Quantiles and modes. They are found among *keys*: integers in the order of their cells.

use super::Scheduler;
use super::maps::{MapTree, Sinks};
use super::steps::{Action, Location, RanksStep};
use super::taps::{SecondOperand, Taps};
use super::tiling::Demands;
use crate::array::DType;
use crate::cpu::kernel::compiled::Stencils;
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::loops::ranks::columns::{BINS, Columns};
use crate::cpu::kernel::loops::ranks::planes::{select_each, slide_histogram, sliding_room};
use crate::cpu::kernel::loops::ranks::query::RankQuery;
use crate::cpu::kernel::loops::ranks::sides::Row;
use crate::cpu::kernel::maps::keys::{FromKey, ToKey};
use crate::cpu::kernel::maps::order::{Flip, FlipToBoolean};
use crate::cpu::kernel::numbers::cell::Boolean;
use crate::cpu::kernel::numbers::dispatch::{with_bits, with_type};
use crate::cpu::kernel::numbers::order::Bits;
use crate::cpu::kernel::reducers::median::{MAX_COUNTED, MAX_SORTED, Median};
use crate::cpu::simd::Compiled;
use crate::cpu::tuning::{Choice, HISTOGRAM_STRIP};
use crate::geometry::{Axis, cell_shape, product, window_shape};
use crate::ir::{Expr, Leaf, Pass};
use crate::op::{Rank, Tree, Type};
use half::{bf16, f16};

fn lowest_key<K: Bits>() -> i128 {
    K::LOWEST.into()
}

/// In how many windows a cell lies, on average.
fn overlap(axis: &Axis) -> f32 {
    axis.count as f32 * axis.max_cells() as f32 / axis.len as f32
}

/// The pooled dims. A histogram slides along the last, whose windows overlap most.
fn sliding_order(axes: &[Axis]) -> Vec<usize> {
    let mut dims: Vec<usize> = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect();
    dims.sort_by(|&a, &b| overlap(&axes[a]).total_cmp(&overlap(&axes[b])));
    dims
}

/// The rows of a pass's footprint along the last of these dims. A box has none.
fn rows(pass: &Pass, dims: &[usize]) -> Vec<Row> {
    let axes: Vec<&Axis> = dims.iter().map(|&dim| &pass.axes[dim]).collect();
    pass.footprint
        .iter()
        .flat_map(|footprint| Row::all(&footprint.arranged(dims.iter().copied().map(Some)), &axes))
        .collect()
}

impl Scheduler<'_> {
    pub(super) fn rank(&mut self, pass: &Pass, cells: &Expr, kept: &[Expr], rank: Rank) {
        let (isa, ty, masked) = (self.isa, cells.ty(), !kept.is_empty());
        let nans = !matches!(ty, Type::Cell(dtype) if !dtype.is_float());
        let query = match rank {
            Rank::Quantile(quantile) => RankQuery { quantile, masked, nans, ..RankQuery::default() },
            Rank::Mode => RankQuery { mode: true, masked, nans, ..RankQuery::default() },
        };
        let cells = self.compile(cells);
        macro_rules! keyed {
            ($cell:ty, $key:ty) => {
                (Some(Map::new::<ToKey<$cell, $key>>(isa)), Some(Map::new::<FromKey<$key, $cell>>(isa)))
            };
        }
        let (to_keys, from_keys) = match ty {
            Type::Cell(DType::F16) => keyed!(f16, i16),
            Type::Cell(DType::BF16) => keyed!(bf16, i16),
            Type::Cell(DType::F32) => keyed!(f32, i32),
            Type::Cell(DType::F64) => keyed!(f64, i64),
            // Integers have no key to spare for masked cells, and so take wider ones.
            Type::Cell(dtype) if masked => match dtype.size() {
                1 => with_type!(dtype, T => keyed!(T, i16); Bool Boolean, U8 u8, I8 i8),
                2 => with_type!(dtype, T => keyed!(T, i32); U16 u16, I16 i16),
                4 => with_type!(dtype, T => keyed!(T, i64); U32 u32, I32 i32),
                _ => with_type!(dtype, T => keyed!(T, i128); U64 u64, I64 i64),
            },
            Type::Cell(DType::Bool) => (Some(Map::new::<FlipToBoolean>(isa)), None),
            Type::Cell(DType::I8 | DType::U16 | DType::U32 | DType::U64) => {
                // Flipping the cells in a map would take as long as a small window does.
                let (query, sinks) = (RankQuery { other_signedness: true, ..query }, self.sinks(pass, &|_| None));
                let rules = self.rules.len();
                self.rules.push(Choice::UnsignedKeys);
                if self.tuning.allows(Choice::UnsignedKeys)
                    && with_bits!(ty.size(), K => self.rank_in_lanes::<K>(pass, &cells, query, &sinks))
                {
                    return;
                }
                self.rules.truncate(rules);
                let flip = with_bits!(ty.size(), K => Map::new::<Flip<K>>(isa)).integer(1 << (8 * ty.size() - 1));
                (Some(flip.clone()), Some(flip))
            }
            _ => (None, None),
        };
        let size = to_keys.as_ref().map_or(ty.size(), |map| map.dst_size);
        let lowest = self.keep(size, with_bits!(size, K => lowest_key::<K>()));
        let keys = kept.iter().fold(cells.apply(to_keys), |keys, kept| keys.join(lowest.clone(), self.compile(kept)));
        let sinks = self.sinks(pass, &|expr| match expr {
            Tree::Leaf(leaf @ Leaf::State(..)) => Some(MapTree::from(leaf.clone()).apply(from_keys.clone())),
            _ => None,
        });
        with_bits!(size, K => if !self.rank_in_lanes::<K>(pass, &keys, query, &sinks) {
            self.rank_planes::<K>(pass, &keys, query, &sinks);
        });
    }

    /// Answers a query with a window in each lane, if the windows are small enough for that to be fastest. Returns whether it did.
    fn rank_in_lanes<K: Bits>(&mut self, pass: &Pass, keys: &MapTree, query: RankQuery, sinks: &Sinks) -> bool {
        let by_planes = if pass.axes.iter().all(Axis::is_identity) {
            f32::INFINITY
        } else {
            self.rank_algorithm(pass, size_of::<K>(), query).1
        };
        let stencil = self.rank_stencil::<K>(pass, query).filter(|(cycles, ..)| *cycles < by_planes);
        let others = stencil.as_ref().map_or(by_planes, |(cycles, ..)| *cycles);
        match (
            self.shared_network::<K>(pass, query)
                .filter(|network| self.tuning.weigh(Choice::SharedNetwork, network.cycles) < others),
            stencil,
        ) {
            (Some(network), _) => self.run_network(&pass.axes, keys, size_of::<K>(), network, sinks),
            (None, Some((_, choice, taps))) => {
                self.rules.push(choice);
                self.run_taps(&pass.axes, keys, &[taps], SecondOperand::None, None, sinks);
            }
            (None, None) => return false,
        }
        true
    }

    /// A stencil for these keys, with its cycles and its choice, unless the windows have too many taps.
    fn rank_stencil<K: Bits>(&self, pass: &Pass, query: RankQuery) -> Option<(f32, Choice, Taps)> {
        let (axes, costs) = (&pass.axes, &self.tuning.costs);
        let taps =
            product(axes.iter().map(Axis::max_cells)).min(pass.footprint.as_ref().map_or(usize::MAX, |own| own.area()));
        let has_network = query.network_keys(taps.min(MAX_COUNTED)) <= MAX_SORTED;
        let sorts = has_network && self.tuning.allows(Choice::SortingNetwork) && !self.tuning.forces(Choice::Bisection);
        let of_five = |axis: &&Axis| axis.sliding().is_some_and(|own| (own.kernel, own.stride) == (5, 1));
        let is_square = taps == 25 && query.network_keys(taps) == taps && axes.iter().filter(of_five).count() == 2;
        let (choice, rounds) = match () {
            () if query.mode => (Choice::Vote, taps / costs.vote_rounds.0 + costs.vote_rounds.1),
            () if sorts && is_square => (Choice::SortingNetwork, costs.square_rounds),
            () if sorts => (Choice::SortingNetwork, taps / costs.network_rounds.0 + costs.network_rounds.1),
            () => (Choice::Bisection, costs.bisection_rounds * size_of::<K>()),
        };
        // At an edge, where few of a large window's taps are left, the network is still the faster.
        let query = RankQuery { bisects: has_network && !sorts, ..query };
        let stencils = Stencils { effort: rounds as f32, query, ..Stencils::across::<Median<K>>(self.isa) };
        let stencil = Taps::by_index(stencils, axes, &vec![0; axes.len()]).within(pass.footprint.as_ref());
        let cycles = || self.tuning.weigh(choice, self.chain_schedule(axes, std::slice::from_ref(&stencil)).cycles);
        (taps <= MAX_COUNTED).then(cycles).map(|cycles| (if taps == 1 { f32::MIN } else { cycles }, choice, stencil))
    }

    /// The fastest way without a stencil for keys of `size` bytes, and its cycles.
    fn rank_algorithm(&self, pass: &Pass, size: usize, query: RankQuery) -> (Choice, f32) {
        let (axes, footprint) = (&pass.axes, pass.footprint.as_ref());
        let (costs, cells, windows) =
            (&self.tuning.costs, product(cell_shape(axes)) as f32, product(window_shape(axes)) as f32);
        let taps = cells * axes.iter().map(overlap).product::<f32>() * footprint.map_or(1.0, |own| own.share());
        let (sorting, answering, changing) = costs.sliding_histogram;
        let changes = match footprint {
            Some(_) => windows * rows(pass, &sliding_order(axes)).iter().map(Row::entering).sum::<usize>() as f32,
            None => taps / axes.iter().map(overlap).fold(1.0, f32::max),
        };
        let mut offers = vec![
            (Choice::Selection, costs.selection.0 * taps + costs.selection.1 * windows),
            (Choice::SlidingHistogram, sorting * cells + answering * windows + changing * changes),
        ];
        let pooled = || axes.iter().filter(|axis| !axis.is_identity());
        let image = pooled().count() == 2 && pooled().all(|axis| axis.sliding().is_some() && axis.dilation() == 1);
        if let Some(bytes) = histogram_bytes(axes).filter(|_| size == 1 && !query.mode && image && footprint.is_none())
        {
            let vectors = (bytes / Compiled::widest::<Columns<u8>>(self.isa).lanes) as f32;
            offers.push((
                Choice::ColumnHistograms,
                vectors * (costs.column_histograms.0 * cells + costs.column_histograms.1 * windows),
            ));
        }
        let weighed = offers.into_iter().map(|(choice, cycles)| (choice, self.tuning.weigh(choice, cycles)));
        weighed.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are offers")
    }

    /// Answers a query of each window, a plane at a time. Some dim must be pooled.
    fn rank_planes<K: Bits>(&mut self, pass: &Pass, keys: &MapTree, query: RankQuery, sinks: &Sinks) {
        let axes = &pass.axes;
        let (size, (mut choice, cycles)) = (size_of::<K>(), self.rank_algorithm(pass, size_of::<K>(), query));
        let mut dims: Vec<usize> = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect();
        let mut writer = self.writer(axes, &Demands::plain(size.min(size_of::<u32>()), cycles));
        let plane = product(dims.iter().map(|&dim| axes[dim].max_cells_with_halo(writer.pass.tiling.extents[dim])));
        let (kernel, bytes) = match (choice, histogram_bytes(axes)) {
            // A sliding histogram numbers its cells in 32 bits.
            (Choice::SlidingHistogram, _) if u32::try_from(plane).is_ok() => {
                dims = sliding_order(axes);
                (Compiled::scalar(slide_histogram::<K>), sliding_room(plane, size))
            }
            (Choice::ColumnHistograms, Some(bytes)) => {
                let kernel =
                    if bytes == BINS { Compiled::widest::<Columns<u8>> } else { Compiled::widest::<Columns<i16>> };
                (kernel(self.isa), axes[dims[1]].max_cells_with_halo(HISTOGRAM_STRIP) * bytes)
            }
            _ => {
                choice = Choice::Selection;
                (Compiled::scalar(select_each::<K>), plane.saturating_mul(size))
            }
        };
        let cells = writer.load(keys, Location::CELLS, size);
        let (room, dst) = (writer.new_buffer(bytes), writer.block(size, Location::WINDOWS, 0));
        writer.push(
            Action::Ranks(RanksStep { choice, kernel, query, rows: rows(pass, &dims), dims, plane, room }),
            cells,
            None,
            &dst,
            None,
        );
        self.push(writer.finish(vec![dst], sinks));
    }
}

/// The bytes of a column's histogram, if its counts fit in one or two.
fn histogram_bytes(axes: &[Axis]) -> Option<usize> {
    match product(axes.iter().map(Axis::max_cells)) {
        ..=0xFF => Some(BINS),
        0x100..=0x7FFF => Some(2 * BINS),
        _ => None,
    }
}
