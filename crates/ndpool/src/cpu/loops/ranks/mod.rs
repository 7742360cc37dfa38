//! Quantiles and modes. They are found among *keys*: integers in the order of their cells.
//!
//! Small windows lie one in each lane, in a [stencil], by [insertion] or in a [shared network](shared_network). Large ones
//! are taken a [plane](planes) at a time.

pub(crate) mod columns;
pub(crate) mod compiled;
pub(crate) mod floats;
pub(crate) mod histogram;
pub(crate) mod insertion;
pub(crate) mod median;
pub(crate) mod network;
pub(crate) mod network_builder;
pub(crate) mod planes;
pub(crate) mod search;
pub(crate) mod selection;
pub(crate) mod shape;
pub(crate) mod shared_network;
pub(crate) mod sides;
pub(crate) mod sliding;
pub(crate) mod sorting;
pub(crate) mod stencil;
pub(crate) mod stretches;
pub(crate) mod swapped;
pub(crate) mod tracking;

use super::stencil::chain::{SecondOperand, Taps};
use crate::array::DType;
use crate::cpu::maps::keys::{FromKey, KeptKey, ToKey};
use crate::cpu::maps::order::{Flip, FlipToBoolean};
use crate::cpu::numbers::cell::Boolean;
use crate::cpu::numbers::dispatch::{with_bits, with_type};
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::RankQuery;
use crate::cpu::schedule::maps::{MapTree, Sinks};
use crate::cpu::schedule::patterns::is_state;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tile::map::Map;
use crate::cpu::tuning::{Choice, Cost, cheapest};
use crate::geometry::{Axis, product, window_shape};
use crate::ir::{Expr, Leaf, Operation, Pass, Store, View};
use crate::op::{Function, Quantile, Rank, Rounding, Tree, Type};
use columns::COLUMN_HISTOGRAMS;
use half::{bf16, f16};
use insertion::INSERTION;
use selection::SELECTION;
use shared_network::{SHARED_NETWORK, SharedNetwork, may_share_a_network};
use sliding::SLIDING_HISTOGRAM;
use stencil::{BISECTION, FLOAT_NETWORK, SORTING_NETWORK, VOTE};

/// A quantile or mode of unsigned cells flips their signs in registers.
pub(crate) const UNSIGNED_KEYS: Choice = Choice("UnsignedKeys");

pub(crate) const METHOD: Method = Method {
    choices: &[
        UNSIGNED_KEYS,
        SORTING_NETWORK,
        FLOAT_NETWORK,
        BISECTION,
        VOTE,
        INSERTION,
        SHARED_NETWORK,
        SELECTION,
        SLIDING_HISTOGRAM,
        COLUMN_HISTOGRAMS,
        tracking::TRACKING,
    ],
    write,
};

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let &Operation::Rank { ref cells, ref kept, rank, and_above } = &pass.operation else { return None };
    if let Some(single) = with_one_rank(pass) {
        return write(scheduler, &single);
    }
    let (masked, nans) = (!kept.is_empty(), !matches!(cells.ty(), Type::Cell(dtype) if !dtype.is_float()));
    let query = match rank {
        Rank::Quantile(quantile) => RankQuery { quantile, and_above, masked, nans, ..RankQuery::default() },
        Rank::Mode => RankQuery { mode: true, masked, nans, ..RankQuery::default() },
    };
    scheduler.cheapest([true, false], |trial, as_floats| match as_floats {
        true => trial.rank_floats(pass, cells, query),
        false => {
            trial.rank_keys(pass, cells, kept, query);
            Some(())
        }
    })
}

/// Whether a pass of ranks has faster ways for its whole windows than for those at its edges.
pub(crate) fn gains_by_whole_windows(pass: &Pass) -> bool {
    let may_have_one_rank = matches!(&pass.operation, Operation::Rank { kept, and_above: true, .. } if kept.is_empty());
    may_have_one_rank || may_share_a_network(pass) || stretches::long_line(pass).is_some()
}

/// The same pass with one rank in place of two, if they name the same cell in every window.
fn with_one_rank(pass: &Pass) -> Option<Pass> {
    let &Operation::Rank { ref cells, ref kept, rank: rank @ Rank::Quantile(quantile), and_above: true } =
        &pass.operation
    else {
        return None;
    };
    let taps = pass.footprint.as_ref().map_or(product(pass.axes.iter().map(Axis::max_cells)), |own| own.area());
    let [below, above] = RankQuery { quantile, and_above: true, ..RankQuery::default() }.ranks(taps);
    if below != above || !kept.is_empty() || !pass.axes.iter().all(Axis::has_no_edges) {
        return None;
    }
    let mut single = Pass {
        operation: Operation::Rank { cells: cells.clone(), kept: Vec::new(), rank, and_above: false },
        ..pass.clone()
    };
    for Store { value, .. } in &mut single.stores {
        *value = value.rewrite(&mut |tree| is_state(tree).then(|| Leaf::State(0, tree.ty()).into()));
        *value = value.rewrite(&mut |tree| match tree {
            Tree::Apply(Function::Midpoint, a, Some(b)) if a == b => Some((**a).clone()),
            _ => None,
        });
    }
    Some(single)
}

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

/// A rank pass in terms of keys.
pub(crate) struct Keyed<'a> {
    pub pass: &'a Pass,
    pub keys: MapTree,
    pub query: RankQuery,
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
    fn rank_keys(&mut self, pass: &Pass, cells: &Expr, kept: &[Expr], query: RankQuery) {
        let (isa, ty, masked) = (self.isa, cells.ty(), query.masked);
        let compiled = self.compile(cells);
        let mut kept = kept;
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
                let unflipped = Keyed { pass, keys: compiled, query, to_cell: None };
                let rules = self.rules.len();
                self.rules.push(UNSIGNED_KEYS);
                if self.tuning.allows(UNSIGNED_KEYS) && with_bits!(ty.size(), K => self.rank_in_lanes::<K>(&unflipped))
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
    pub fn rank_sinks(&mut self, Keyed { pass, to_cell, .. }: &Keyed<'_>, lower: Option<&View>) -> Sinks {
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
        let by_planes = self.plane_loop::<K>(pass, query).map(|(cost, _)| cost);
        // Most of these loops find one rank, and so take a pass for each.
        let single = |rounding| {
            let query = RankQuery { quantile: Quantile { rounding, ..query.quantile }, and_above: false, ..query };
            let stencil =
                self.rank_stencil::<K>(pass, query).map(|(cost, choice, taps)| (cost, InLanes::Stencil(choice, taps)));
            let network = self.shared_network::<K>(pass, query).map(Box::new);
            let network = network.map(|own| (self.tuning.cost(SHARED_NETWORK, own.cycles), InLanes::Network(own)));
            cheapest(stencil.into_iter().chain(network), |&(cost, _)| cost)
        };
        let apart: Option<Vec<_>> =
            [query.quantile.rounding, Rounding::Up].into_iter().take(query.results()).map(single).collect();
        let together = self.insertion::<K>(pass, query).map(|(cost, taps)| vec![(cost, InLanes::Insertion(taps))]);
        let cost = |passes: &Vec<(Cost, InLanes)>| passes.iter().fold(Cost::default(), |all, &(cost, _)| all + cost);
        let fastest = cheapest(apart.into_iter().chain(together), cost);
        let Some(mut passes) = fastest.filter(|passes| by_planes.is_none_or(|by_planes| cost(passes) < by_planes))
        else {
            return false;
        };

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
}
