//! Schedules a quantile with a [network](super::network) that neighbouring windows share.

use super::Scheduler;
use super::maps::{MapTree, Sinks};
use super::network::{Network, Windows};
use super::steps::{Action, Location, NetworkStep};
use super::tiling::Demands;
use crate::cpu::kernel::loops::ranks::network::{NETWORK_VECTORS, RunNetwork, SLOT_BYTES};
use crate::cpu::kernel::loops::ranks::query::RankQuery;
use crate::cpu::kernel::numbers::order::Bits;
use crate::cpu::simd::Widths;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Footprint, product, window_shape};
use crate::ir::Pass;

/// A step, with the layout of its tiles and its cycles.
pub(super) struct SharedNetwork {
    step: NetworkStep,
    transposed_at: usize,
    pub cycles: f32,
}

impl Scheduler<'_> {
    /// The fastest shared network, if there is one for such windows and enough of them to repay building it.
    pub(super) fn shared_network<K: Bits>(&self, pass: &Pass, query: RankQuery) -> Option<SharedNetwork> {
        let (axes, limits, costs) = (&pass.axes, &self.tuning.limits, &self.tuning.costs);
        let (taps, windows) = (product(axes.iter().map(Axis::max_cells)), product(window_shape(axes)));
        let is_whole = axes.iter().all(|axis| axis.interior().len() == axis.count);
        let enough = taps.saturating_mul(limits.network_windows.0).min(limits.network_windows.1);
        let pays = taps > limits.network_taps.0 && windows >= enough;
        if query.mode
            || query.masked
            || !is_whole
            || taps > limits.network_taps.1
            || !self.tuning.takes(Choice::SharedNetwork, pays)
        {
            return None;
        }
        let dim = axes.iter().position(|axis| !axis.is_identity())?;
        let sliding = axes[dim].sliding().filter(|sliding| sliding.dilation == 1 && sliding.stride < sliding.kernel)?;
        // Vectors lie along the last dim, or else across the planes.
        let (kernels, last) = (Widths::new::<RunNetwork<K>>(self.isa), axes.len() - 1);
        let along_last = if last > dim && axes[last].sliding()?.stride == 1 { axes[last].count } else { 1 };
        let planes = product(window_shape(&axes[..dim]));
        let (transposed_at, run) = if along_last < NETWORK_VECTORS * kernels.lanes() && planes > along_last {
            (dim, planes)
        } else {
            (0, along_last)
        };
        // A network of one lane never wins, and a large one takes longer to build than the call does to run.
        if run == 1 && !self.tuning.forces(Choice::SharedNetwork) {
            return None;
        }

        let kernel = axes.iter().map(Axis::max_cells).collect();
        let footprint = pass.footprint.as_deref().cloned().unwrap_or_else(|| Footprint::new(kernel, 0..taps));
        let (cells, row) = (footprint.places().map(|place| place as u32).collect::<Vec<_>>(), taps / sliding.kernel);
        let shift = (row * sliding.stride) as u32;
        let group = Windows {
            cells: &cells,
            row: row as u32,
            shift,
            rank: query.rank(cells.len()),
            with_highest: query.nans,
            most_slots: limits.network_slots,
        };
        // More windows than have a cell in common share only the sorting of rows.
        let count = (sliding.kernel / sliding.stride).next_power_of_two().min(axes[dim].count.next_power_of_two());
        let Network { inputs, exchanges, results, slots } =
            group.network(count).or_else(|| group.network(count.div_ceil(4)))?;

        let groups = (windows / axes[dim].count / run * axes[dim].count.div_ceil(results.len())) as f32;
        let vectors = kernels.vectors(run).next_multiple_of(NETWORK_VECTORS) as f32;
        let cycles = groups * vectors * costs.exchange * (exchanges.len() + inputs.len()) as f32;
        let taps_of = |cell: usize| {
            (0..axes.len()).map(|own| if own == dim { cell / row } else { footprint.tap(cell % row, own) }).collect()
        };
        let step = NetworkStep {
            dim,
            kernels,
            query,
            inputs: inputs.into_iter().map(taps_of).collect(),
            exchanges,
            results,
            slots,
            room: 0,
        };
        Some(SharedNetwork { step, transposed_at, cycles })
    }

    pub(super) fn run_network(
        &mut self,
        axes: &[Axis],
        keys: &MapTree,
        size: usize,
        network: SharedNetwork,
        sinks: &Sinks,
    ) {
        let SharedNetwork { step, transposed_at, cycles } = network;
        let (lanes, grain) = (NETWORK_VECTORS * step.kernels.lanes(), Some((step.dim, step.results.len())));
        let mut writer = self.writer(axes, &Demands { lanes, transposed_at, grain, ..Demands::plain(size, cycles) });
        let keys = writer.load(keys, Location::CELLS, size);
        let keys = writer.transpose(keys, transposed_at);
        let (room, dst) =
            (writer.new_buffer(step.slots * SLOT_BYTES), writer.block(size, Location::WINDOWS, transposed_at));
        writer.push(Action::Network(Box::new(NetworkStep { room, ..step })), keys, None, &dst, None);
        self.push(writer.finish(vec![dst], sinks));
    }
}
