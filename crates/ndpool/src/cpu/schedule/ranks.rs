//! Quantiles and modes. They are found among *keys*: integers in the order of their cells.

use super::Scheduler;
use super::maps::{MapTree, Sinks};
use super::shared_network::SharedNetwork;
use super::steps::{Action, Location, RanksStep};
use super::taps::{SecondOperand, Taps};
use super::tiling::Demands;
use crate::array::DType;
use crate::cpu::kernel::compiled::{Slides, Stencils};
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::loops::ranks::columns::{BINS, Columns};
use crate::cpu::kernel::loops::ranks::insertion::Insertion;
use crate::cpu::kernel::loops::ranks::query::{MAX_COUNTED, RankQuery};
use crate::cpu::kernel::loops::ranks::selection::select_each;
use crate::cpu::kernel::loops::ranks::sides::Outline;
use crate::cpu::kernel::loops::ranks::sliding::{SORTED_BYTES, slide_over_bytes, slide_over_sorted, sliding_room};
use crate::cpu::kernel::maps::keys::{FromKey, KeptKey, ToKey};
use crate::cpu::kernel::maps::order::{Flip, FlipToBoolean};
use crate::cpu::kernel::numbers::cell::Boolean;
use crate::cpu::kernel::numbers::dispatch::{with_bits, with_type};
use crate::cpu::kernel::numbers::order::Bits;
use crate::cpu::kernel::reducers::median::{MAX_SORTED, Median};
use crate::cpu::simd::{Compiled, Widths};
use crate::cpu::tuning::{Choice, HISTOGRAM_STRIP};
use crate::geometry::{Axis, cell_shape, product, window_shape};
use crate::ir::{Expr, Leaf, Pass, View};
use crate::op::{Function, Quantile, Rank, Rounding, Tree, Type};
use half::{bf16, f16};

fn lowest_key<K: Bits>() -> i128 {
    K::LOWEST.into()
}

/// A type that has the size of a key.
fn key_type(size: usize) -> Type {
    [DType::U8, DType::I16, DType::I32, DType::I64]
        .into_iter()
        .find(|own| own.size() == size)
        .map_or(Type::I128, Type::Cell)
}

/// Whether the cells of a rank pass are bytes, whatever their keys are.
fn has_bytes(pass: &Pass) -> bool {
    pass.operation.state_types()[0].size() == 1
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

/// The outline of a pass's footprint, for windows that move along the last of these dims. A box has none.
fn outline(pass: &Pass, dims: &[usize]) -> Option<Outline> {
    let axes: Vec<&Axis> = dims.iter().map(|&dim| &pass.axes[dim]).collect();
    Some(Outline::new(pass.footprint.as_ref()?.arranged(dims.iter().copied().map(Some)), &axes))
}

/// A rank pass in terms of keys.
struct Keyed<'a> {
    pass: &'a Pass,
    keys: MapTree,
    query: RankQuery,
    /// What makes a cell of its key, unless it is one.
    to_cell: Option<Map>,
}

/// A loop that has a window in each lane.
enum InLanes {
    Stencil(Choice, Taps),
    Insertion(Taps),
    Network(Box<SharedNetwork>),
}

impl Scheduler<'_> {
    pub(super) fn rank(&mut self, pass: &Pass, cells: &Expr, kept: &[Expr], rank: Rank, and_above: bool) {
        let (isa, ty, masked) = (self.isa, cells.ty(), !kept.is_empty());
        let nans = !matches!(ty, Type::Cell(dtype) if !dtype.is_float());
        let query = match rank {
            Rank::Quantile(quantile) => RankQuery { quantile, and_above, masked, nans, ..RankQuery::default() },
            Rank::Mode => RankQuery { mode: true, masked, nans, ..RankQuery::default() },
        };
        let (compiled, mut kept) = (self.compile(cells), kept);
        macro_rules! of_floats {
            ($cell:ty, $key:ty) => {{
                let skips_nan = kept.first() == Some(&cells.clone().apply(Function::IsNumber(DType::U8)));
                kept = &kept[skips_nan.into()..];
                let to_key = Map::new::<ToKey<$cell, $key>>(isa).integer(-i128::from(skips_nan));
                (compiled.apply(to_key), size_of::<$key>(), Some(Map::new::<FromKey<$key, $cell>>(isa)))
            }};
        }
        macro_rules! of_integers {
            ($cell:ty, $key:ty) => {{
                let mask = self.compile(kept.split_off_first().expect("cells are masked"));
                let keys = compiled.join(Map::new::<KeptKey<$cell, $key>>(isa), mask);
                (keys, size_of::<$key>(), Some(Map::new::<FromKey<$key, $cell>>(isa)))
            }};
        }
        let (keys, size, to_cell) = match ty {
            Type::Cell(DType::F16) => of_floats!(f16, i16),
            Type::Cell(DType::BF16) => of_floats!(bf16, i16),
            Type::Cell(DType::F32) => of_floats!(f32, i32),
            Type::Cell(DType::F64) => of_floats!(f64, i64),
            Type::Cell(dtype) if masked => match dtype.size() {
                1 => with_type!(dtype, T => of_integers!(T, i16); Bool Boolean, U8 u8, I8 i8),
                2 => with_type!(dtype, T => of_integers!(T, i32); U16 u16, I16 i16),
                4 => with_type!(dtype, T => of_integers!(T, i64); U32 u32, I32 i32),
                _ => with_type!(dtype, T => of_integers!(T, i128); U64 u64, I64 i64),
            },
            Type::Cell(DType::Bool) => (compiled.apply(Map::new::<FlipToBoolean>(isa)), 1, None),
            Type::Cell(DType::I8 | DType::U16 | DType::U32 | DType::U64) => {
                // Flipping the cells in a map would take as long as a small window does.
                let query = RankQuery { other_signedness: true, ..query };
                let (unflipped, rules) = (Keyed { pass, keys: compiled, query, to_cell: None }, self.rules.len());
                self.rules.push(Choice::UnsignedKeys);
                if self.tuning.allows(Choice::UnsignedKeys)
                    && with_bits!(ty.size(), K => self.rank_in_lanes::<K>(&unflipped))
                {
                    return;
                }
                self.rules.truncate(rules);
                let flip = with_bits!(ty.size(), K => Map::new::<Flip<K>>(isa)).integer(1 << (8 * ty.size() - 1));
                (unflipped.keys.apply(flip.clone()), ty.size(), Some(flip))
            }
            _ => (compiled, ty.size(), None),
        };
        let lowest = self.keep(size, with_bits!(size, K => lowest_key::<K>()));
        let keys = kept.iter().fold(keys, |keys, kept| keys.join(lowest.clone(), self.compile(kept)));
        let keyed = Keyed { pass, keys, query, to_cell };
        with_bits!(size, K => if !self.rank_in_lanes::<K>(&keyed) {
            self.rank_planes::<K>(&keyed);
        });
    }

    /// The sinks of a pass whose loop gives keys. If an earlier pass has found the first field, that is in `lower`.
    fn rank_sinks(&mut self, Keyed { pass, to_cell, .. }: &Keyed<'_>, lower: Option<&View>) -> Sinks {
        self.sinks(pass, &|expr| {
            let key = match (expr, lower) {
                (Tree::Leaf(Leaf::State(0, _)), Some(lower)) => Leaf::Load(lower.clone()),
                (&Tree::Leaf(Leaf::State(field, ty)), _) => Leaf::State(field - usize::from(lower.is_some()), ty),
                _ => return None,
            };
            Some(MapTree::from(key).apply(to_cell.clone()))
        })
    }

    /// Answers a query with a window in each lane, if the windows are small enough for that to be fastest. Returns whether it did.
    fn rank_in_lanes<K: Bits>(&mut self, keyed: &Keyed<'_>) -> bool {
        let &Keyed { pass, query, .. } = keyed;
        let is_pooled = !pass.axes.iter().all(Axis::is_identity);
        let by_planes = if is_pooled { self.rank_algorithm(pass, query).1 } else { f32::INFINITY };
        // Most of these loops find one rank, and so take a pass for each.
        let single = |rounding| {
            let query = RankQuery { quantile: Quantile { rounding, ..query.quantile }, and_above: false, ..query };
            let stencil = self.rank_stencil::<K>(pass, query);
            let stencil = stencil.map(|(cycles, choice, taps)| (cycles, InLanes::Stencil(choice, taps)));
            let network = self.shared_network::<K>(pass, query).map(Box::new);
            let network =
                network.map(|own| (self.tuning.weigh(Choice::SharedNetwork, own.cycles), InLanes::Network(own)));
            stencil.into_iter().chain(network).min_by(|a, b| a.0.total_cmp(&b.0))
        };
        let apart: Option<Vec<_>> =
            [query.quantile.rounding, Rounding::Up].into_iter().take(query.results()).map(single).collect();
        let together = self.insertion::<K>(pass, query).map(|(cycles, taps)| vec![(cycles, InLanes::Insertion(taps))]);
        let cycles = |passes: &Vec<(f32, InLanes)>| passes.iter().map(|(cycles, _)| cycles).sum::<f32>();
        let fastest = apart.into_iter().chain(together).min_by(|a, b| cycles(a).total_cmp(&cycles(b)));
        let Some(mut passes) = fastest.filter(|passes| cycles(passes) < by_planes) else { return false };

        let (_, last) = passes.pop().expect("there is a pass");
        let lower = passes.pop().map(|(_, first)| {
            let ty = key_type(size_of::<K>());
            let lower = self.arrays.temporary(&window_shape(&pass.axes), ty);
            self.run_in_lanes(keyed, size_of::<K>(), first, &Sinks::of_state([lower.clone()]));
            lower
        });
        let sinks = self.rank_sinks(keyed, lower.as_ref());
        self.run_in_lanes(keyed, size_of::<K>(), last, &sinks);
        true
    }

    fn run_in_lanes(&mut self, Keyed { pass, keys, query, .. }: &Keyed<'_>, size: usize, how: InLanes, sinks: &Sinks) {
        let (taps, second) = match how {
            InLanes::Network(network) => return self.run_network(&pass.axes, keys, size, *network, sinks),
            InLanes::Insertion(taps) => (taps, query.and_above.then_some(size)),
            InLanes::Stencil(choice, taps) => {
                self.rules.push(choice);
                (taps, None)
            }
        };
        self.run_taps(&pass.axes, keys, &[taps], SecondOperand::None, second, sinks);
    }

    /// Insertion along the longest kernel of stride 1, and its cycles, if it can answer a query.
    fn insertion<K: Bits>(&self, pass: &Pass, query: RankQuery) -> Option<(f32, Taps)> {
        let (axes, (narrow, wide)) = (&pass.axes, self.tuning.costs.insertion_rounds);
        let kernels = (0..axes.len()).rev().filter_map(|dim| Some((dim, axes[dim].unit_kernel()?)));
        let (slide, kernel) = kernels.max_by_key(|&(_, kernel)| kernel).filter(|&(_, kernel)| kernel > 1)?;
        let others = || axes.iter().enumerate().filter(|&(dim, _)| dim != slide).map(|(_, axis)| axis);
        let entering = product(others().map(Axis::max_cells));
        let slides = others().all(|axis| axis.sliding().is_some());
        if query.mode || pass.footprint.is_some() || !slides || entering.saturating_mul(kernel) > MAX_COUNTED {
            return None;
        }
        // A window fills up before its first result.
        let filling = axes[slide].len.max(axes[slide].count) as f32 / axes[slide].count as f32;
        let stencils = Stencils {
            effort: entering as f32 * filling * if size_of::<K>() > 4 { wide } else { narrow },
            query,
            slides: Slides { insertion: Some(Widths::new::<Insertion<K>>(self.isa)), ..Slides::default() },
            ..Stencils::across::<Median<K>>(self.isa)
        };
        let mut taps = Taps::by_index(stencils, axes, &vec![0; axes.len()]);
        taps.dims.sort_by_key(|&(dim, _)| dim == slide);
        Some((self.chain_schedule(axes, std::slice::from_ref(&taps)).cycles, taps))
    }

    /// A stencil for these keys, with its cycles and its choice, unless the windows have too many taps.
    fn rank_stencil<K: Bits>(&self, pass: &Pass, query: RankQuery) -> Option<(f32, Choice, Taps)> {
        let (axes, costs) = (&pass.axes, &self.tuning.costs);
        let taps =
            product(axes.iter().map(Axis::max_cells)).min(pass.footprint.as_ref().map_or(usize::MAX, |own| own.area()));
        let has_network = query.network_keys(taps.min(MAX_COUNTED)) <= MAX_SORTED;
        let sorts = has_network && self.tuning.allows(Choice::SortingNetwork) && !self.tuning.forces(Choice::Bisection);
        let of_five = |axis: &&Axis| axis.sliding().is_some_and(|own| (own.kernel, own.stride) == (5, 1));
        let shares_rows = taps == 25 && query.network_keys(taps) == taps && axes.iter().filter(of_five).count() == 2;
        let (choice, rounds) = match () {
            () if query.mode => (Choice::Vote, taps / costs.vote_rounds.0 + costs.vote_rounds.1),
            () if sorts && shares_rows => (Choice::SortingNetwork, costs.square_rounds),
            () if sorts => (Choice::SortingNetwork, taps / costs.network_rounds.0 + costs.network_rounds.1),
            () => (Choice::Bisection, costs.bisection_rounds * size_of::<K>()),
        };
        // At an edge, where few of a large window's taps are left, the network is still the faster.
        let query = RankQuery { bisects: has_network && !sorts, ..query };
        let is_sequential = axes.iter().all(|axis| axis.is_identity() || axis.unit_kernel().is_some());
        let stencils =
            Stencils { effort: rounds as f32, query, is_sequential, ..Stencils::across::<Median<K>>(self.isa) };
        let stencil = Taps::by_index(stencils, axes, &vec![0; axes.len()]).within(pass.footprint.as_ref());
        let cycles = || self.tuning.weigh(choice, self.chain_schedule(axes, std::slice::from_ref(&stencil)).cycles);
        (taps <= MAX_COUNTED).then(cycles).map(|cycles| (if taps == 1 { f32::MIN } else { cycles }, choice, stencil))
    }

    /// The fastest way that takes a plane at a time, and its cycles.
    fn rank_algorithm(&self, pass: &Pass, query: RankQuery) -> (Choice, f32) {
        let (axes, footprint) = (&pass.axes, pass.footprint.as_ref());
        let (costs, cells, windows) =
            (&self.tuning.costs, product(cell_shape(axes)) as f32, product(window_shape(axes)) as f32);
        let taps = cells * axes.iter().map(overlap).product::<f32>() * footprint.map_or(1.0, |own| own.share());
        let (sorting, answering, changing) = costs.sliding_histogram;
        let sorting = if has_bytes(pass) { 0.0 } else { sorting };
        let changes = match outline(pass, &sliding_order(axes)) {
            Some(outline) => windows * outline.entering() as f32,
            None => taps / axes.iter().map(overlap).fold(1.0, f32::max),
        };
        let mut offers = vec![
            (Choice::Selection, costs.selection.0 * taps + costs.selection.1 * windows),
            (Choice::SlidingHistogram, sorting * cells + answering * windows + changing * changes),
        ];
        if has_bytes(pass)
            && query.masked
            && product(axes.iter().map(Axis::max_cells)) > self.tuning.limits.masked_selection
        {
            offers.retain(|&(choice, _)| choice != Choice::Selection);
        }
        let pooled = || axes.iter().filter(|axis| !axis.is_identity());
        let image = pooled().count() == 2 && pooled().all(|axis| axis.sliding().is_some() && axis.dilation() == 1);
        if let Some(bytes) = histogram_bytes(axes)
            .filter(|_| has_bytes(pass) && !query.masked && !query.mode && image && footprint.is_none())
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
    fn rank_planes<K: Bits>(&mut self, keyed: &Keyed<'_>) {
        let (&Keyed { pass, ref keys, query, .. }, sinks) = (keyed, self.rank_sinks(keyed, None));
        let axes = &pass.axes;
        let (size, (mut choice, cycles)) = (size_of::<K>(), self.rank_algorithm(pass, query));
        let mut dims: Vec<usize> = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect();
        // Sorting a line is faster for being short. In more dims, the halo of a small tile would cost more.
        let sorts_lines = choice == Choice::SlidingHistogram && dims.len() == 1 && !has_bytes(pass);
        let held = if sorts_lines { size + SORTED_BYTES } else { size.min(size_of::<u32>()) };
        let mut writer = self.writer(axes, &Demands::plain(held, cycles));
        let plane = product(dims.iter().map(|&dim| axes[dim].max_cells_with_halo(writer.pass.tiling.extents[dim])));
        let (kernel, bytes) = match (choice, histogram_bytes(axes)) {
            // A sliding histogram numbers its cells in 32 bits.
            (Choice::SlidingHistogram, _) if u32::try_from(plane).is_ok() => {
                dims = sliding_order(axes);
                match (has_bytes(pass), size) {
                    (true, 1) => (Compiled::scalar(slide_over_bytes::<u8>), 0),
                    (true, _) => (Compiled::scalar(slide_over_bytes::<i16>), 0),
                    _ => (
                        Compiled::scalar(
                            with_bits!(size, K => slide_over_sorted::<K> as _; 2 i16, 4 i32, 8 i64, 16 i128),
                        ),
                        sliding_room(plane, size, query),
                    ),
                }
            }
            (Choice::ColumnHistograms, Some(bytes)) => {
                let kernel =
                    if bytes == BINS { Compiled::widest::<Columns<u8>> } else { Compiled::widest::<Columns<i16>> };
                (kernel(self.isa), axes[dims[1]].max_cells_with_halo(HISTOGRAM_STRIP) * bytes)
            }
            _ => {
                choice = Choice::Selection;
                (Compiled::scalar(select_each::<K>), product(axes.iter().map(Axis::max_cells).chain([size])))
            }
        };
        let cells = writer.load(keys, Location::CELLS, size);
        let (room, dst) = (writer.new_buffer(bytes), writer.block(size, Location::WINDOWS, 0));
        let above = query.and_above.then(|| writer.block(size, Location::WINDOWS, 0));
        writer.push(
            Action::Ranks(RanksStep { choice, kernel, query, outline: outline(pass, &dims), dims, plane, room }),
            cells,
            None,
            &dst,
            above.as_ref(),
        );
        self.push(writer.finish([dst].into_iter().chain(above).collect(), &sinks));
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
