//! The sweep that finds the medians or modes of large windows.

use super::builder::Program;
use super::flow::{Sink, Source};
use super::route::product;
use super::step::{Action, Place, RanksStep};
use super::tiling::{Demands, Tiling};
use super::writer::Writer;
use crate::geometry::Axis;
use crate::kernel::keys::Question;
use crate::kernel::order::Bits;
use crate::kernel::ranks;

/// In how many windows a cell lies, on average.
fn overlap(axis: &Axis) -> f32 {
    axis.count as f32 * axis.max_cells() as f32 / axis.len as f32
}

/// The cycles of gathering each window, and of sliding a tally along the dim whose windows overlap most.
fn estimates(axes: &[Axis]) -> [f32; 2] {
    let cells = product(axes.iter().map(|axis| axis.len)) as f32;
    let windows = product(axes.iter().map(|axis| axis.count)) as f32;
    let taps = cells * axes.iter().map(overlap).product::<f32>();
    let most = axes.iter().map(overlap).fold(1.0, f32::max);
    [10.0 * taps + 60.0 * windows, 100.0 * cells + 60.0 * windows + 8.0 * taps / most]
}

impl Program {
    pub fn rank_cycles(axes: &[Axis]) -> f32 {
        let [gathering, sliding] = estimates(axes);
        gathering.min(sliding)
    }

    /// Answers a question of each window of keys. Some dim must be pooled.
    pub fn rank<K: Bits>(&mut self, axes: &[Axis], keys: &Source, question: Question, sink: &Sink) {
        let mut dims: Vec<usize> = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect();
        let tiling = Tiling::new(axes, &Demands::plain(size_of::<K>().min(4)));
        let plane = product(dims.iter().map(|&dim| axes[dim].max_reach(tiling.extents[dim])));
        let [gathering, sliding] = estimates(axes);
        let slides = sliding < gathering && u32::try_from(plane).is_ok();
        if slides {
            dims.sort_by(|&a, &b| overlap(&axes[a]).total_cmp(&overlap(&axes[b])));
        }
        let mut writer = Writer::new(axes.to_vec(), tiling, Self::rank_cycles(axes), self.isa);
        let cells = writer.load(keys, Place::CELLS, size_of::<K>());
        let room = writer.new_buffer(ranks::bytes(plane, size_of::<K>(), slides));
        let to = writer.block(size_of::<K>(), Place::WINDOWS, 0);
        writer.push(
            Action::Ranks(RanksStep { kernel: ranks::run::<K>, question, dims, slides, room }),
            cells,
            None,
            &to,
            None,
        );
        writer.store(to, sink);
        self.sweeps.push(writer.sweep);
    }
}
