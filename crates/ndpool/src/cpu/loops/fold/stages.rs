//! What the loops that pool a dim, or a few, have in common, and the stages in which they pool a tile.

use super::reducer::Reducer;
use super::search::Search;
use crate::array::PerAxis;
use crate::cpu::loops::stencil::step::Constant;
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::Sinks;
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::tuning::Choice;
use crate::cpu::tuning::Cost;
use crate::geometry::{Axis, product};

/// A loop as the [search](super::search) sees it. It gives estimates for those kinds of work that it can do.
pub(crate) trait AxisLoop: Send + Sync {
    fn choice(&self) -> Choice;

    fn traits(&self) -> Traits;

    /// The cycles to pool one line of any dim.
    fn along(&self, _search: &Search<'_>, _line: &Line<'_>) -> Option<f32> {
        None
    }

    /// The cycles to pool the innermost of the pooled `dims` together, in the whole array, once all outer dims are pooled.
    fn innermost(&self, _search: &Search<'_>, _dims: &[usize]) -> Option<Offer> {
        None
    }

    /// The cycles to see every tap of some dims, in the whole array.
    fn all_taps(&self, _search: &Search<'_>, _taps: &AllTaps<'_>) -> Option<Offer> {
        None
    }
}

/// One of `lines` lines of an axis, which has `inner` contiguous cells at each position.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    pub axis: &'a Axis,
    pub inner: usize,
    pub lines: usize,
}

/// The dims that one stencil pools, slowest first, in a tile that is transposed already.
#[derive(Clone, Copy)]
pub(crate) struct AllTaps<'a> {
    pub dims: &'a [usize],
    pub transposed_at: usize,
    /// Whether the last of them is the innermost that the pass pools.
    pub is_innermost: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub cycles: f32,
    /// Which of its forms the loop would take, if it has several.
    pub form: usize,
}

impl From<f32> for Offer {
    fn from(cycles: f32) -> Self {
        Self { cycles, form: 0 }
    }
}

/// How a loop's last dim must lie in memory, with all that is inside it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Needs {
    #[default]
    AnyStrides,
    /// It is contiguous in each tile.
    DenseLine,
    /// It is contiguous in the whole array, and tiles do not cut the dims inside it.
    Line,
    /// As a `Line`, and tiles do not cut the dim itself either.
    WholeLine,
}

/// What the code around a loop must know of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Traits {
    pub needs: Needs,
    /// Whether it is a [scan](crate::cpu::loops::scan), and no [stencil](crate::cpu::loops::stencil).
    pub is_scan: bool,
    /// How many of its last dims a stencil pools by itself. The taps of the others are listed for it.
    pub own_dims: usize,
    /// Whether neighbouring windows share their work along the first of those.
    pub slides: bool,
    /// Whether one stage of it may take on further dims.
    pub joins_dims: bool,
    /// Whether it has no way to know how many cells each window has.
    pub cannot_count: bool,
    /// Whether it first tries a fold's [fast path](crate::cpu::reducers::folding) on all but the smallest windows.
    pub has_fast_path: bool,
    /// Whether it adds dozens of cells in one chain.
    pub has_long_chains: bool,
    /// As [`Writer::is_sequential`].
    pub is_sequential: bool,
    /// Whether it can convert its cells as it loads them, skip masked rows, and read states from any rows.
    pub converts: bool,
    /// Whether it can make results of its states.
    pub finishes: bool,
}

/// One loop, which pools one dim or several at once.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub choice: Choice,
    pub traits: Traits,
    /// As [`Offer::form`].
    pub form: usize,
    pub dims: PerAxis<usize>,
    pub transposed: bool,
}

impl Stage {
    pub fn new(of: &dyn AxisLoop, dims: &[usize]) -> Self {
        Self {
            choice: of.choice(),
            traits: of.traits(),
            form: 0,
            dims: dims.iter().copied().collect(),
            transposed: false,
        }
    }

    /// The dim that a stencil takes as one contiguous line, with all that lies inside.
    pub fn line(&self) -> Option<usize> {
        self.dims.last().copied().filter(|_| matches!(self.traits.needs, Needs::Line | Needs::WholeLine))
    }

    /// The dims whose taps are listed for a stencil, and those that it pools by itself.
    pub fn listed_and_own(&self) -> (&[usize], &[usize]) {
        self.dims.split_at(self.dims.len() - self.traits.own_dims)
    }
}

/// The loops that pool a tile, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stages {
    /// As [`Location::transposed_at`], for the stages that are transposed.
    pub transposed_at: usize,
    pub list: Vec<Stage>,
    pub cost: Cost,
}

impl Stages {
    pub fn append(&mut self, later: Self) {
        self.cost += later.cost;
        self.list.extend(later.list);
    }

    /// The first of the dims that tiles must not cut, if there are any.
    pub fn whole_from(&self) -> Option<usize> {
        self.list.iter().find_map(|stage| Some(stage.line()? + usize::from(stage.traits.needs == Needs::Line)))
    }

    /// Whether the first loop reads the cells where they are, and [converts](Traits::converts).
    pub fn can_convert(&self) -> bool {
        self.list.first().is_some_and(|first| first.traits.converts && !first.transposed)
    }

    /// The dims that a stencil pools from the cells where they are.
    fn read_in_place(&self) -> &[usize] {
        let first = self.list.first().filter(|stage| !stage.traits.is_scan && !stage.transposed);
        first.map_or(&[], |stage| if stage.traits.slides { stage.listed_and_own().0 } else { &stage.dims })
    }
}

impl Scheduler<'_> {
    /// The demands of some stages, which read their cells `in_place` or else from a buffer.
    pub(crate) fn demands<'b>(
        &self,
        axes: &[Axis],
        stages: &'b Stages,
        in_place: bool,
        size: usize,
        lanes: usize,
        sinks: &Sinks,
    ) -> Demands<'b> {
        let shrinking = |stage: &Stage| {
            stage.dims.iter().map(|&dim| axes[dim].len as f32 / axes[dim].count as f32).product::<f32>()
        };
        // A tile that is prefetched has to wait in the cache, however soon it is thinned.
        let thins = in_place
            && product(axes.iter().map(|axis| axis.len).chain([size])) < self.tuning.memory.streamed
            && stages
                .list
                .first()
                .is_some_and(|stage| !stage.transposed && shrinking(stage) >= self.tuning.tiles.thinning_factor);
        Demands {
            lanes,
            transposed_at: stages.transposed_at,
            read_in_place: if in_place { stages.read_in_place() } else { &[] },
            thins,
            is_sequential: matches!(&stages.list[..], [only] if only.traits.is_sequential),
            fractional: sinks.fractional.is_some(),
            whole_from: stages.whole_from(),
            stages: stages.list.len(),
            ..Demands::plain(size, stages.cost.cycles)
        }
    }
}

impl Writer<'_> {
    /// The same block, in a layout that a stage can read.
    pub fn fit(&mut self, src: Block, stage: &Stage, transposed_at: usize) -> Block {
        let block = self.transpose(src, if stage.transposed { transposed_at } else { 0 });
        let fits = |&dim: &usize| match stage.traits.needs {
            Needs::AnyStrides => true,
            Needs::DenseLine => self.is_dense(&block.location, dim),
            Needs::Line | Needs::WholeLine => self.is_line(&block.location, dim),
        };
        if stage.dims.last().is_none_or(fits) { block } else { self.buffered(block) }
    }

    /// A block for the results of a stage that reads `src`, which have `size` bytes.
    pub fn results(&mut self, src: &Block, stage: &Stage, transposed_at: usize, size: usize) -> Block {
        let pooled = stage.dims.iter().fold(src.location.pooled, |pooled, dim| pooled | 1 << dim);
        self.block(size, pooled, if stage.transposed { transposed_at } else { 0 })
    }

    /// Pools the dims of a stage with a monoid's own loop.
    pub fn reduce(&mut self, src: Block, stage: &Stage, transposed_at: usize, reducer: &Reducer) -> Block {
        match &reducer.stencils {
            Some(stencils) if !stage.traits.is_scan => {
                self.fold_taps(src, stage, transposed_at, stencils, Constant::Bits(0))
            }
            _ => self.scan(src, None, stage, transposed_at, reducer, &reducer.scan),
        }
    }
}
