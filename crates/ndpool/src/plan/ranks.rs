//! The sweep that finds the medians or modes of large windows.

use super::builder::Program;
use super::flow::{Sink, Source};
use super::route::product;
use super::step::{Action, Place, RankMethod, RanksStep};
use super::tiling::{Demands, Tiling};
use super::writer::Writer;
use crate::geometry::Axis;
use crate::kernel::columns::{BINS, Columns, STRIP};
use crate::kernel::keys::Question;
use crate::kernel::order::Bits;
use crate::kernel::ranks;
use crate::simd::Compiled;

/// In how many windows a cell lies, on average.
fn overlap(axis: &Axis) -> f32 {
    axis.count as f32 * axis.max_cells() as f32 / axis.len as f32
}

impl Program {
    /// The fastest method for keys of `size` bytes, and its cycles.
    pub fn rank_method(&self, axes: &[Axis], size: usize, question: Question) -> (RankMethod, f32) {
        let cells = product(axes.iter().map(|axis| axis.len)) as f32;
        let windows = product(axes.iter().map(|axis| axis.count)) as f32;
        let taps = cells * axes.iter().map(overlap).product::<f32>();
        let most = axes.iter().map(overlap).fold(1.0, f32::max);

        let mut best = (RankMethod::Gather, 10.0 * taps + 60.0 * windows);
        let mut offer = |method, cycles| best = if cycles < best.1 { (method, cycles) } else { best };
        let window = product(axes.iter().map(Axis::max_cells));
        offer(RankMethod::Tally, 100.0 * cells + 60.0 * windows + 8.0 * taps / most);
        let pooled = || axes.iter().filter(|axis| !axis.is_identity());
        let plain = pooled().count() == 2 && pooled().all(|axis| axis.sliding().is_some() && axis.step() == 1);
        if size == 1 && !question.mode && plain && window <= i16::MAX as usize {
            let bytes = if window <= u8::MAX.into() { BINS } else { 2 * BINS };
            let vectors = bytes / Compiled::widest::<Columns<u8>>(self.isa).lanes;
            offer(RankMethod::Columns(bytes), vectors as f32 * (6.0 * cells + 4.0 * windows));
        }
        best
    }

    /// Answers a question of each window of keys. Some dim must be pooled.
    pub fn rank<K: Bits>(&mut self, axes: &[Axis], keys: &Source, question: Question, sink: &Sink) {
        let (size, (method, cycles)) = (size_of::<K>(), self.rank_method(axes, size_of::<K>(), question));
        let mut dims: Vec<usize> = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect();
        let tiling = Tiling::new(axes, &Demands::plain(size.min(4), cycles));
        let plane = product(dims.iter().map(|&dim| axes[dim].max_reach(tiling.extents[dim])));
        let (kernel, bytes) = match method {
            // A tally numbers its cells in 32 bits.
            RankMethod::Tally if u32::try_from(plane).is_ok() => {
                dims.sort_by(|&a, &b| overlap(&axes[a]).total_cmp(&overlap(&axes[b])));
                (Compiled::scalar(ranks::slide::<K>), ranks::sliding_room(plane, size))
            }
            RankMethod::Columns(BINS) => {
                (Compiled::widest::<Columns<u8>>(self.isa), axes[dims[1]].max_reach(STRIP) * BINS)
            }
            RankMethod::Columns(bytes) => {
                (Compiled::widest::<Columns<i16>>(self.isa), axes[dims[1]].max_reach(STRIP) * bytes)
            }
            _ => (Compiled::scalar(ranks::gather::<K>), plane.saturating_mul(size)),
        };
        let mut writer = Writer::new(axes.to_vec(), tiling, cycles, self);
        let cells = writer.load(keys, Place::CELLS, size);
        let (room, to) = (writer.new_buffer(bytes), writer.block(size, Place::WINDOWS, 0));
        writer.push(Action::Ranks(RanksStep { method, kernel, question, dims, plane, room }), cells, None, &to, None);
        writer.store(to, sink);
        self.sweeps.push(writer.sweep);
    }
}
