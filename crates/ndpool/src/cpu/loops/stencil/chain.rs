//! Passes of stencils that see each tap, as an argmax, weights and medians need.

use super::Stencils;
use super::step::{Constant, StencilStep};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AllTaps, AxisLoop, Stages};
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::{MapTree, Sinks};
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::tile::location::{Location, Storage};
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::cheapest;
use crate::geometry::{Axis, Footprint, cell_shape, product};
use std::sync::Arc;

/// A stencil that takes all the taps of some dims at once.
pub(crate) struct Taps {
    pub stencils: Stencils,
    /// The pooled dims, slowest first, each with what one of its taps adds to a tap index.
    pub dims: Vec<(usize, i64)>,
    pub constant: i64,
    /// Unless all the taps belong to a window.
    pub footprint: Option<Arc<Footprint>>,
}

impl Taps {
    /// A stencil whose taps come in the order of their indices, which have these strides along the forward axes.
    pub fn by_index(stencils: Stencils, axes: &[Axis], index_strides: &[isize]) -> Self {
        let mut pooled: Vec<usize> = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect();
        pooled.sort_by_key(|&dim| std::cmp::Reverse(index_strides[dim]));
        let stride = |dim: usize| (axes[dim].forward().dilation() as i64).wrapping_mul(index_strides[dim] as i64);
        Self {
            stencils,
            dims: pooled.into_iter().map(|dim| (dim, stride(dim))).collect(),
            constant: 0,
            footprint: None,
        }
    }

    /// This stencil for only the taps of a footprint, if there is one. The stencil must not be shuffled.
    pub fn within(self, footprint: Option<&Arc<Footprint>>) -> Self {
        Self { footprint: footprint.cloned(), ..self }
    }

    /// A stencil for each dim, slowest first. That of the fastest is this one. The others are `slower`, each with a
    /// constant for the dims that are faster than its own.
    pub fn separated(&self, slower: &Stencils, constant: impl Fn(&[(usize, i64)]) -> i64) -> Vec<Self> {
        let (others, fastest) = self.dims.split_at(self.dims.len().saturating_sub(1));
        let stencil = |(position, &dim): (usize, _)| Self {
            stencils: slower.clone(),
            dims: vec![dim],
            constant: constant(&self.dims[position + 1..]),
            footprint: None,
        };
        let own = Self { stencils: self.stencils.clone(), dims: fastest.to_vec(), footprint: None, ..*self };
        others.iter().enumerate().map(stencil).chain([own]).collect()
    }
}

/// What [`Taps`] read beside their cells.
pub(crate) enum SecondOperand {
    None,
    /// One number for each window.
    Windows(MapTree),
    /// A tap index for each cell.
    Cells(MapTree),
}

impl<'a> Scheduler<'a> {
    /// The cheapest way to run some stencils, one after another.
    pub fn chain_stages(&self, axes: &[Axis], chain: &[Taps]) -> Stages {
        let Stencils { size, across, .. } = &chain[0].stencils;
        let whole = Search {
            axes,
            tuning: self.tuning,
            loops: &[],
            size: *size,
            widths: &across.into(),
            lanes: across.lanes(),
            effort: 1.0,
            copier: &Copier::new(self.isa, *size),
            idempotent: false,
            minds_order: true,
            converts: false,
            counts_cells: false,
            care: 1.0,
            finishing: 0.0,
        };
        let pooled = || chain.iter().flat_map(|taps| &taps.dims).map(|&(dim, _)| dim);
        let transposed = |transposed_at: usize| {
            let mut stages = Stages { transposed_at, list: Vec::new(), cost: whole.round_trip(transposed_at) };
            let mut now: Vec<Axis> = axes.iter().map(|axis| Axis::identity(axis.len)).collect();
            for taps in chain {
                let dims: Vec<usize> = taps.dims.iter().map(|&(dim, _)| dim).collect();
                dims.iter().for_each(|&dim| now[dim] = axes[dim].clone());
                let loops: Vec<&dyn AxisLoop> = taps.stencils.axis_loops().collect();
                let effort = taps.stencils.effort * taps.footprint.as_ref().map_or(1.0, |footprint| footprint.share());
                let search = Search { axes: &now, loops: &loops, effort, ..whole };
                let is_innermost = dims.last().copied() == pooled().max();
                if !stages.list.is_empty() {
                    // Both results and their tap indices are handed on.
                    stages.cost.cycles += 2.0 * whole.handing_on(product(cell_shape(&now)) as f32);
                }
                stages.append(search.all_taps(&AllTaps { dims: &dims, transposed_at, is_innermost }));
                dims.iter().for_each(|&dim| now[dim] = Axis::identity(axes[dim].count));
            }
            stages
        };
        let outermost = pooled().min().filter(|&dim| dim > 0);
        cheapest([0].into_iter().chain(outermost).map(transposed), |stages| stages.cost).expect("there is a candidate")
    }

    /// Starts a pass of stencils, whose tiles suit these cells. It may pool further fields too.
    pub(crate) fn start_taps(
        &self,
        axes: &[Axis],
        cells: &MapTree,
        chain: &[Taps],
        sinks: &Sinks,
    ) -> (Writer<'a>, Stages) {
        let stages = self.chain_stages(axes, chain);
        let Stencils { size, across, .. } = &chain[0].stencils;
        let in_place = cells.is_in_place();
        let mut demands = self.demands(axes, &stages, in_place, *size, across.lanes(), sinks);
        demands.is_sequential |= chain[0].stencils.is_sequential && in_place && stages.transposed_at == 0;
        (self.writer(axes, &demands), stages)
    }

    /// Pools with a stencil, or with several that each hand tap indices to the next. If the last gives tap indices too,
    /// `index_size` is the bytes of one, and they are the second field of the state.
    pub(crate) fn run_taps(
        &mut self,
        axes: &[Axis],
        cells: &MapTree,
        chain: &[Taps],
        second: SecondOperand,
        index_size: Option<usize>,
        sinks: &Sinks,
    ) {
        let (mut writer, stages) = self.start_taps(axes, cells, chain, sinks);
        let (mut cells, mut actions) = writer.load_taps(cells, chain, &stages);
        let size = chain[0].stencils.size;
        let transposed_at = cells.location.transposed_at;
        let mut second = match second {
            SecondOperand::None => None,
            SecondOperand::Cells(indices) => {
                let indices = writer.load(&indices, Location::CELLS, size);
                let mut indices = writer.transpose(indices, transposed_at);
                // They must be laid out alike: both in their dense arrays, or both in buffers.
                if [&cells, &indices].iter().any(|block| matches!(block.location.storage, Storage::Buffer(_))) {
                    (cells, indices) = (writer.buffered(cells), writer.buffered(indices));
                }
                Some(indices)
            }
            SecondOperand::Windows(values) => {
                Some(writer.load(&values, Location::WINDOWS, size)).map(|block| writer.transpose(block, transposed_at))
            }
        };
        let last = actions.pop().expect("there is a stencil");
        let handed_size = index_size.or(second.as_ref().map(|second| second.location.size)).unwrap_or(size);
        for (action, taps) in actions.into_iter().zip(chain) {
            let pooled = taps.dims.iter().fold(cells.location.pooled, |pooled, (dim, _)| pooled | 1 << dim);
            let [dst, dst2] = [size, handed_size].map(|size| writer.block(size, pooled, transposed_at));
            writer.push(Box::new(action), cells, second, &dst, Some(&dst2));
            (cells, second) = (dst, Some(dst2));
        }
        let dst = writer.block(size, Location::WINDOWS, transposed_at);
        let dst2 = index_size.map(|size| writer.block(size, Location::WINDOWS, transposed_at));
        writer.push(Box::new(last), cells, second, &dst, dst2.as_ref());
        self.push(writer.finish([dst].into_iter().chain(dst2).collect(), sinks));
    }
}

impl Writer<'_> {
    /// Returns some cells, transposed if that is faster, and the step of each stencil.
    pub(crate) fn load_taps(&mut self, cells: &MapTree, chain: &[Taps], stages: &Stages) -> (Block, Vec<StencilStep>) {
        let cells = self.load(cells, Location::CELLS, chain[0].stencils.size);
        let cells = self.fit(cells, &stages.list[0], stages.transposed_at);
        let action = |(taps, stage): (&Taps, _)| {
            let stride = |dim| taps.dims.iter().find(|&&(other, _)| other == dim).map_or(0, |&(_, stride)| stride);
            self.stencil(stage, &taps.stencils, Constant::Bits(taps.constant), stride, taps.footprint.as_ref())
        };
        (cells, chain.iter().zip(&stages.list).map(action).collect())
    }
}
