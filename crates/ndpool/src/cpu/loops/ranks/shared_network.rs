//! Schedules a quantile with a [network](super::network_builder) that neighbouring windows share.

use super::network::{Merges, NetworkArgs, RunNetwork, SLOT_BYTES, Slot, slot_vectors};
use super::network_builder::{Network, Windows};
use crate::cpu::loops::stencil::plain::MAX_TAPS;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::RankQuery;
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::{MapTree, Sinks};
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::simd::Widths;
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::Loop;
use crate::cpu::tile::location::Location;
use crate::cpu::tile::nest::{Nest, VectorCost};
use crate::cpu::tile::scratch::Workspace;
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Footprint, product, window_shape};
use crate::ir::{Operation, Pass};
use crate::op::Rank;

/// A quantile of up to a thousand taps.
pub(crate) const SHARED_NETWORK: Choice = Choice("SharedNetwork");
/// For reading or writing a slot, with vectors of up to 32 bytes and with wider ones.
const ACCESS: f32 = 0.7;
const WIDE_ACCESS: f32 = 1.0;
/// Loading an input takes as long as so many of those, and so does filling it.
const INPUT: usize = 4;
/// A larger network takes too long to build. One of up to [`MAX_TAPS`] gains nothing by being shared.
const MOST_SHARED_TAPS: usize = 1100;
/// Each window fills its masked cells in its own way, so it shares nothing, and other loops soon overtake it.
const MOST_MASKED_TAPS: usize = 81;
/// Building one is repaid by this many windows for each tap, or by `ENOUGH_WINDOWS` in all.
const WINDOWS_PER_TAP: usize = 32;
const ENOUGH_WINDOWS: usize = 1 << 14;
/// Its slots must stay in the second-level cache.
const MOST_SLOTS: usize = 4096;

/// Whether the whole windows of a pass could share a network.
pub(crate) fn may_share_a_network(pass: &Pass) -> bool {
    let Operation::Rank { kept, rank: Rank::Quantile(quantile), .. } = &pass.operation else { return false };
    let query = RankQuery { quantile: *quantile, masked: !kept.is_empty(), ..RankQuery::default() };
    let first = pass.axes.iter().find(|axis| !axis.is_identity()).and_then(Axis::sliding);
    let overlaps = first.is_some_and(|sliding| sliding.stride < sliding.kernel);
    overlaps && (MAX_TAPS + 1..=most_taps(query)).contains(&product(pass.axes.iter().map(Axis::max_cells)))
}

fn most_taps(query: RankQuery) -> usize {
    match query {
        RankQuery { mode: true, .. } => 0,
        RankQuery { masked: false, .. } => MOST_SHARED_TAPS,
        _ if query.is_median() => MOST_MASKED_TAPS,
        _ => 0,
    }
}

/// A step, with the layout of its tiles and its cycles.
pub(crate) struct SharedNetwork {
    step: NetworkStep,
    transposed_at: usize,
    pub cycles: f32,
}

impl Scheduler<'_> {
    /// The fastest shared network, if there is one for such windows and enough of them to repay building it.
    pub(crate) fn shared_network<K: Bits>(&self, pass: &Pass, query: RankQuery) -> Option<SharedNetwork> {
        let axes = &pass.axes;
        let taps = product(axes.iter().map(Axis::max_cells));
        let windows = product(window_shape(axes));
        let is_whole = axes.iter().all(|axis| axis.interior().len() == axis.count);
        let enough = taps.saturating_mul(WINDOWS_PER_TAP).min(ENOUGH_WINDOWS);
        let pays = taps > MAX_TAPS && windows >= enough;
        if !is_whole || taps > most_taps(query) || !self.tuning.takes(SHARED_NETWORK, pays) {
            return None;
        }
        let dim = axes.iter().position(|axis| !axis.is_identity())?;
        let sliding = axes[dim].sliding().filter(|sliding| sliding.dilation == 1 && sliding.stride < sliding.kernel)?;
        // Vectors lie along the last pooled dim with its channels, or else across the planes.
        let kernels = Widths::new::<RunNetwork<K>>(self.isa);
        let last = axes.iter().rposition(|axis| !axis.is_identity())?;
        let is_contiguous = last > dim && axes[last].sliding()?.stride == 1;
        let along_last = product(window_shape(&axes[last + usize::from(!is_contiguous)..]));
        let planes = product(window_shape(&axes[..dim]));
        let (transposed_at, run) =
            if along_last < 2 * kernels.lanes() && planes > along_last { (dim, planes) } else { (0, along_last) };
        // A network of one lane never wins, and a large one takes longer to build than the call does to run.
        if run == 1 && !self.tuning.forces(SHARED_NETWORK) {
            return None;
        }

        let kernel = axes.iter().map(Axis::max_cells).collect();
        let footprint = pass.footprint.as_deref().cloned().unwrap_or_else(|| Footprint::new(kernel, 0..taps));
        let cells = footprint.places().map(|place| place as u32).collect::<Vec<_>>();
        let row = taps / sliding.kernel;
        let shift = (row * sliding.stride) as u32;
        let group = Windows {
            cells: &cells,
            row: row as u32,
            shift,
            rank: query.rank(cells.len()),
            with_highest: query.nans,
            most_slots: MOST_SLOTS,
        };
        // More windows than have a cell in common share only the sorting of rows.
        let count = (sliding.kernel / sliding.stride).next_power_of_two().min(axes[dim].count.next_power_of_two());
        let count = if query.masked { 1 } else { count };
        let Network { inputs, merges, results, slots } =
            group.network(count).or_else(|| group.network(count.div_ceil(4)))?;

        let accesses = merges.iter().map(|own| own.slots.len()).sum();
        let groups = (windows / axes[dim].count / run * axes[dim].count.div_ceil(results.len())) as f32;
        let vectors = kernels.vectors(run) as f32;
        let each = if kernels.fitting(run).lanes * size_of::<K>() > 32 { WIDE_ACCESS } else { ACCESS };
        let loading = INPUT * inputs.len() * (1 + usize::from(query.masked));
        let cycles = groups * vectors * each * (accesses + loading) as f32;
        let taps_of = |cell: usize| {
            (0..axes.len()).map(|own| if own == dim { cell / row } else { footprint.tap(cell % row, own) }).collect()
        };
        let step = NetworkStep {
            dim,
            kernels,
            query,
            inputs: inputs.into_iter().map(taps_of).collect(),
            accesses,
            merges,
            results,
            slots,
            room: 0,
        };
        Some(SharedNetwork { step, transposed_at, cycles })
    }

    pub(crate) fn run_network(
        &mut self,
        axes: &[Axis],
        keys: &MapTree,
        size: usize,
        network: SharedNetwork,
        sinks: &Sinks,
    ) {
        let SharedNetwork { step, transposed_at, cycles } = network;
        let lanes = step.kernels.lanes() * slot_vectors(step.kernels.lanes() * size);
        let grain = Some((step.dim, step.results.len()));
        let mut writer = self.writer(axes, &Demands { lanes, transposed_at, grain, ..Demands::plain(size, cycles) });
        let keys = writer.load(keys, Location::CELLS, size);
        let keys = writer.transpose(keys, transposed_at);
        let room = writer.new_buffer(step.slots * SLOT_BYTES);
        let dst = writer.block(size, Location::WINDOWS, transposed_at);
        writer.push(Box::new(NetworkStep { room, ..step }), keys, None, &dst, None);
        self.push(writer.finish(vec![dst], sinks));
    }
}

/// A sorting network for as many neighbouring windows along `dim` as it has results.
struct NetworkStep {
    dim: usize,
    kernels: Widths<NetworkArgs>,
    query: RankQuery,
    /// For each input, its tap along each dim, counted in the first window.
    inputs: Vec<Vec<usize>>,
    /// The merges and the results are as in [`NetworkArgs`].
    merges: Vec<Merges>,
    results: Vec<[Slot; 2]>,
    /// How often the merges read or write a slot.
    accesses: usize,
    /// How many slots those name, and their buffer.
    slots: usize,
    room: usize,
}

impl Action for NetworkStep {
    fn name(&self) -> Choice {
        SHARED_NETWORK
    }

    fn dims(&self) -> Vec<usize> {
        vec![self.dim]
    }

    fn bytes(&self) -> usize {
        let inputs = self.inputs.iter().map(|taps| size_of_val(taps) + size_of_val(&taps[..]));
        size_of_val(&self.merges[..]) + self.accesses * size_of::<Slot>() + inputs.sum::<usize>()
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let size = walk.step.dst.size;
        let &NetworkStep { dim, query, ref merges, .. } = self;
        let room = workspace.buffer(self.room, self.slots * SLOT_BYTES);
        let sliding = |dim: usize| tile.pass.axes[dim].sliding().expect("the windows slide");
        let cells = walk.loops.clone();
        walk.loops
            .iter_mut()
            .enumerate()
            .for_each(|(dim, level)| level.src = level.src.wrapping_mul(sliding(dim).stride as isize));
        let along = walk.loops[dim];
        let mut nest = Nest::default();
        walk.nest(&mut nest, Some(dim));
        let run = nest.pop_if(|run| [run.src, run.dst] == [size as isize; 2]);
        let Workspace { caches, prefetcher, checkpoint, .. } = workspace;
        let inputs = caches[walk.number].lists::<Vec<isize>>();
        let mut listed_for = 0;
        for first in (0..along.len).step_by(self.results.len()) {
            let windows = self.results.len().min(along.len - first);
            if std::mem::replace(&mut listed_for, windows) != windows {
                // In a last group that is short, the windows that are missing read the last row that there is.
                let last_row = (windows - 1) * sliding(dim).stride + sliding(dim).kernel - 1;
                let offset = |(own, &tap): (usize, &usize)| {
                    (if own == dim { tap.min(last_row) } else { tap * sliding(own).dilation }) as isize * cells[own].src
                };
                inputs.clear();
                inputs.extend(self.inputs.iter().map(|taps| taps.iter().enumerate().map(offset).sum::<isize>()));
            }
            let inputs = &inputs[..];
            let results = &self.results[..windows];
            let merges = &merges[..];
            let result_stride = along.dst;
            let cost = VectorCost { lanes: self.kernels.fitting(run.len).lanes, cycles: self.accesses };
            nest.for_each_piece(
                walk.at.advanced(&along, first),
                [Loop::ONCE, Loop::ONCE, run],
                cost,
                checkpoint,
                |at, [.., run]| {
                    let args = NetworkArgs {
                        at,
                        len: run.len,
                        inputs,
                        merges,
                        results,
                        result_stride,
                        query,
                        room,
                        prefetcher,
                    };
                    // SAFETY: every window is whole, so each input is a cell of the tile. The room has been checked.
                    unsafe { self.kernels.fitting(run.len).call(&args) }
                },
            );
        }
    }
}
