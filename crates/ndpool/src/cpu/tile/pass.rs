//! A pass as it is run: its tiles, and the steps that each of them takes.

use super::location::Location;
use super::step::Step;
use crate::array::{Error, PerAxis};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Rule};
use crate::ir::{Array, Detects};
use std::fmt;
use std::fmt::{Display, Formatter};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// Fetches the next tile while this one is computed.
pub(crate) const PREFETCH: Choice = Choice("Prefetch");
/// Times a few loads, to learn whether an array of middling size is out of the cache and so worth prefetching.
pub(crate) const CACHE_PROBE: Choice = Choice("CacheProbe");

/// Goes over some arrays once, a tile at a time.
pub(crate) struct TiledPass {
    /// Tells a thread whether the tables that it has are this pass's.
    pub id: u64,
    pub axes: Vec<Axis>,
    pub tiling: Tiling,
    pub steps: Vec<Step>,
    /// The bytes of each of a thread's buffers.
    pub buffers: Vec<usize>,
    /// About how long it takes on one thread.
    pub cycles: f32,
    /// The arrays whose next tile is prefetched.
    pub streams: Vec<Stream>,
    pub totals: Option<Totals>,
    /// What it watches for, and its error, are those of its [`Pass`](crate::ir::Pass).
    pub detects: Option<Detects>,
    pub refusal: Option<Error>,
    /// The choices that were made for it, beside those that its steps show.
    pub rules: Vec<Choice>,
}

pub(crate) struct Stream {
    pub location: Location,
    /// Whether it is prefetched only while a probe finds it out of the cache.
    pub probed: bool,
}

/// Sums that every tile adds to. The tiles are divided into a fixed number of groups, each with a zeroed copy of its
/// own, so that the order of the additions does not depend on the threads.
#[derive(Clone, Copy)]
pub(crate) struct Totals {
    pub array: Array,
    pub groups: usize,
    pub bytes: usize,
}

impl TiledPass {
    /// A pass that has no steps yet.
    pub fn new(axes: Vec<Axis>, tiling: Tiling, cycles: f32) -> Self {
        static PASSES: AtomicU64 = AtomicU64::new(1);
        Self {
            id: PASSES.fetch_add(1, Ordering::Relaxed),
            axes,
            tiling,
            steps: Vec::new(),
            buffers: Vec::new(),
            cycles,
            streams: Vec::new(),
            totals: None,
            detects: None,
            refusal: None,
            rules: Vec::new(),
        }
    }

    /// The choices that were made for it and that its steps do not show.
    pub fn all_rules(&self) -> impl Iterator<Item = Choice> {
        let has_stream = |probed: bool| self.streams.iter().any(|stream| stream.probed == probed);
        let prefetching = [has_stream(false).then_some(PREFETCH), has_stream(true).then_some(CACHE_PROBE)];
        self.rules.iter().copied().chain(prefetching.into_iter().flatten())
    }

    pub fn choices(&self) -> impl Iterator<Item = Choice> {
        self.steps.iter().map(|step| step.action.name()).chain(self.all_rules())
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        let steps = self.steps.iter().map(|step| size_of::<Step>() + size_of_val(&*step.action) + step.action.bytes());
        steps.chain(self.axes.iter().map(table_bytes)).sum()
    }
}

fn table_bytes(axis: &Axis) -> usize {
    match &axis.rule {
        Rule::Table(table) => table.bytes(),
        Rule::Pieces(whole, _) | Rule::Part(whole, _) | Rule::Backward(whole) => table_bytes(whole),
        Rule::Sliding(_) | Rule::Adaptive(_) | Rule::Anywhere => 0,
    }
}

/// Its tiles, its steps, its other choices in brackets, and its estimated cycles.
impl Display for TiledPass {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} tiles of {:?}:", self.tiling.len(), self.tiling.extents)?;
        for Step { action, .. } in &self.steps {
            write!(f, " {:?}", action.name())?;
            if let dims @ [_, ..] = &action.dims()[..] {
                write!(f, "{dims:?}")?;
            }
        }
        self.all_rules().try_for_each(|rule| write!(f, " ({rule:?})"))?;
        write!(f, " in {:.0} cycles", self.cycles)
    }
}

#[derive(Debug)]
pub(crate) struct Tiling {
    /// The windows in a tile along each dim: all, or a power of two unless they slide.
    pub extents: Vec<usize>,
    /// The tiles along each dim.
    counts: Vec<usize>,
    /// For each dim of irregular windows, where each tile ends. Some then have fewer windows than their extent.
    ends: Vec<Option<Vec<usize>>>,
}

impl Tiling {
    pub fn new(axes: &[Axis], extents: Vec<usize>) -> Self {
        let dims = || axes.iter().zip(&extents);
        let ends: Vec<_> = dims().map(|(axis, &extent)| axis.is_irregular().then(|| axis.tile_ends(extent))).collect();
        let count = |((axis, &extent), ends): ((&Axis, &usize), &Option<Vec<_>>)| {
            ends.as_ref().map_or(axis.count.div_ceil(extent), Vec::len)
        };
        Self { counts: dims().zip(&ends).map(count).collect(), ends, extents }
    }

    pub fn len(&self) -> usize {
        self.counts.iter().product()
    }

    /// The windows of a tile. Tiles are numbered in memory order.
    pub fn windows(&self, axes: &[Axis], mut tile: usize, windows: &mut PerAxis<Range<usize>>) {
        windows.clear();
        windows.extend(axes.iter().map(|axis| 0..axis.count));
        for dim in (0..axes.len()).rev().filter(|&dim| self.counts[dim] > 1) {
            let (at, extent) = (tile % self.counts[dim], self.extents[dim]);
            windows[dim] = match &self.ends[dim] {
                Some(ends) => at.checked_sub(1).map_or(0, |before| ends[before])..ends[at],
                None => at * extent..axes[dim].count.min((at + 1) * extent),
            };
            tile /= self.counts[dim];
        }
    }
}
