//! Chooses the loop for each axis, and whether to transpose the tile first, from estimates of their cycles.

use super::doubling::BufferedDoubling;
use super::groups::Line;
use crate::array::PerAxis;
use crate::cpu::kernel::compiled::Stencils;
use crate::cpu::kernel::loops::blocks::MAX_BLOCK_KERNEL;
use crate::cpu::kernel::loops::doubling::{Cut, doubling_joins};
use crate::cpu::kernel::loops::gathered::MAX_GATHERED;
use crate::cpu::kernel::loops::horizontal::MAX_VECTORS;
use crate::cpu::kernel::loops::joined_rows::MAX_RADIUS;
use crate::cpu::kernel::loops::rolling::ROLLING_KERNELS;
use crate::cpu::kernel::loops::transpose::Copier;
use crate::cpu::simd::LaneCounts;
use crate::cpu::tuning::{Choice, ROUND_BYTES, Tuning};
use crate::geometry::{Axis, Rule, Sliding, cell_shape, product, window_shape};
use std::cmp::Reverse;

/// The most taps of a stencil. It also bounds a float sum's error, since a stencil adds them in one chain.
pub(super) const MAX_TAPS: usize = 9;

/// A loop, as [`Choice`] describes it. A shuffled one says how many vectors it loads at each tap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
    Stencil,
    Shuffled(usize),
    Pixels,
    Gathered,
    Rolling,
    RollingShuffled(usize),
    Blocks,
    Doubling,
    JoinedRows,
    VanHerkAlong,
    Insertion,
    Scan(ScanAlgorithm),
}

/// A loop for windows of any size along one dim. They differ in what fills their vectors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScanAlgorithm {
    /// The dims inside the pooled one. All the others need those and the pooled dim to be contiguous.
    VanHerk,
    /// Neighbouring cells of one long window.
    Wrapped,
    /// Neighbouring cells of one window, and then planes.
    Horizontal,
    /// Stretches of one long line.
    Stacked,
    /// Neighbouring windows of stride 1.
    BufferedDoubling,
    /// Copies of one result, where neighbouring windows of a backward axis have the same cells.
    Fill,
}

impl Algorithm {
    /// Whether it is a stencil whose last dim must be one contiguous line, with all that lies inside.
    pub fn takes_a_line(self) -> bool {
        matches!(
            self,
            Self::Shuffled(_)
                | Self::RollingShuffled(_)
                | Self::Pixels
                | Self::Gathered
                | Self::Doubling
                | Self::JoinedRows
                | Self::VanHerkAlong
        )
    }

    pub fn choice(self) -> Choice {
        match self {
            Self::Stencil => Choice::Stencil,
            Self::Shuffled(_) => Choice::Shuffled,
            Self::Rolling => Choice::Rolling,
            Self::RollingShuffled(_) => Choice::RollingShuffled,
            Self::Blocks => Choice::Blocks,
            Self::Doubling => Choice::Doubling,
            Self::Gathered => Choice::Gathered,
            Self::JoinedRows => Choice::JoinedRows,
            Self::Pixels => Choice::Pixels,
            Self::VanHerkAlong => Choice::VanHerkAlong,
            Self::Insertion => Choice::Insertion,
            Self::Scan(ScanAlgorithm::VanHerk) => Choice::VanHerk,
            Self::Scan(ScanAlgorithm::Wrapped) => Choice::Wrapped,
            Self::Scan(ScanAlgorithm::Horizontal) => Choice::Horizontal,
            Self::Scan(ScanAlgorithm::Stacked) => Choice::Stacked,
            Self::Scan(ScanAlgorithm::BufferedDoubling) => Choice::BufferedDoubling,
            Self::Scan(ScanAlgorithm::Fill) => Choice::Fill,
        }
    }
}

/// One loop, which pools one dim or several at once.
#[derive(Debug)]
pub(super) struct Stage {
    pub dims: PerAxis<usize>,
    pub algorithm: Algorithm,
    pub transposed: bool,
}

/// The loops that pool a tile, in order.
#[derive(Debug)]
pub(super) struct Schedule {
    /// As [`Location::transposed_at`], for the stages that are transposed.
    pub transposed_at: usize,
    pub stages: Vec<Stage>,
    pub cycles: f32,
}

impl Schedule {
    /// The faster of two.
    pub fn or(self, other: Self) -> Self {
        if other.cycles < self.cycles { other } else { self }
    }

    pub fn append(&mut self, later: Self) {
        self.cycles += later.cycles;
        self.stages.extend(later.stages);
    }

    /// The first of the dims that tiles must not cut, if there are any.
    pub fn whole_from(&self) -> Option<usize> {
        self.stages.iter().find_map(|stage| Some(stage.line()? + usize::from(stage.algorithm != Algorithm::JoinedRows)))
    }

    /// Whether van Herk's loop reads the cells where they are.
    pub fn starts_with_van_herk(&self) -> bool {
        matches!(
            self.stages.first(),
            Some(Stage { algorithm: Algorithm::Scan(ScanAlgorithm::VanHerk), transposed: false, .. })
        )
    }

    /// The dims that a stencil pools from the cells where they are.
    pub fn read_in_place(&self) -> &[usize] {
        let first = self.stages.first().filter(|stage| stage.is_stencil() && !stage.transposed);
        first.map_or(&[], |stage| &stage.dims[..stage.slide().unwrap_or(stage.dims.len())])
    }
}

impl Stage {
    pub fn is_stencil(&self) -> bool {
        !matches!(self.algorithm, Algorithm::Scan(_))
    }

    /// The dim that a stencil takes as one contiguous line, with all that lies inside.
    pub fn line(&self) -> Option<usize> {
        self.dims.last().copied().filter(|_| self.algorithm.takes_a_line())
    }

    /// Where in `dims` the one is whose windows share their work.
    pub fn slide(&self) -> Option<usize> {
        match self.algorithm {
            Algorithm::Rolling
            | Algorithm::Blocks
            | Algorithm::Doubling
            | Algorithm::JoinedRows
            | Algorithm::VanHerkAlong
            | Algorithm::Insertion => Some(self.dims.len() - 1),
            Algorithm::RollingShuffled(_) => Some(self.dims.len() - 2),
            _ => None,
        }
    }
}

/// Some windows, and the loops that a reducer has for them.
pub(super) struct Chooser<'a> {
    pub axes: &'a [Axis],
    pub tuning: &'a Tuning,
    /// The bytes of a lane.
    pub size: usize,
    pub widths: &'a LaneCounts,
    /// The cells side by side that a loop needs to run at full speed.
    pub lanes: usize,
    /// What a tap costs, relative to one of a maximum.
    pub effort: f32,
    pub stencils: Option<&'a Stencils>,
    pub copier: &'a Copier,
    pub has_horizontal: bool,
    pub idempotent: bool,
    /// Whether reading a large array in order is worth more loops.
    pub minds_order: bool,
}

impl Chooser<'_> {
    /// The fastest way to pool a dim, or a few, at a time.
    pub fn separable(&self) -> Schedule {
        let axes = self.axes;
        let pooled: PerAxis<usize> = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect();
        let inner = |dim: usize| product(axes[dim + 1..].iter().map(|axis| axis.len.min(axis.count)));
        let narrow = pooled.iter().filter(|&&dim| dim > 0 && inner(dim) < self.lanes);
        let transposed = narrow.map(|&dim| self.dim_by_dim(dim, &pooled));
        let ending_together = (0..pooled.len()).filter_map(|split| {
            let (before, together) = pooled.split_at(split);
            let outer = together[..together.len() - 1].iter().map(|&dim| self.outer_taps(dim).unwrap_or(usize::MAX));
            let last = (product(outer) <= MAX_TAPS).then(|| self.ending(together))??;
            let mut schedule = self.dim_by_dim(0, before);
            schedule.append(last);
            Some(schedule)
        });
        // Where channels fill the vectors of every loop, the dim that shrinks most leaves the others least to do.
        let channels = axes.last().is_some_and(|axis| axis.is_identity() && axis.len >= self.lanes);
        let mut by_shrinking = pooled.clone();
        by_shrinking.sort_by_key(|&dim| Reverse(axes[dim].len / axes[dim].count));
        let sorted = (channels && by_shrinking != pooled).then(|| self.dim_by_dim(0, &by_shrinking));
        let paged = axes.last().is_some_and(|channels| channels.len >= self.tuning.limits.page / self.size);
        let disorder = if paged { 1.0 } else { self.disorder() };
        let sorted = sorted.map(|schedule| Schedule { cycles: schedule.cycles * disorder, ..schedule });
        transposed.chain(ending_together).chain(sorted).fold(self.dim_by_dim(0, &pooled), Schedule::or)
    }

    /// The fastest loop that pools the innermost pooled `dims` together, once all outer dims are pooled.
    fn ending(&self, dims: &[usize]) -> Option<Schedule> {
        let shuffled = self.shuffled(dims);
        // These stand in for shuffles, and are not as fast.
        let needed = shuffled.is_none() || !self.tuning.forced.is_empty();
        let instead = [Self::pixels, Self::gathered, Self::joined_rows].into_iter().filter(|_| needed);
        let others = [Self::rolling, Self::doubling, Self::van_herk_along].into_iter().chain(instead);
        shuffled.into_iter().chain(others.filter_map(|ending| ending(self, dims))).reduce(Schedule::or)
    }

    /// The fastest way to pool `dims`, slowest first, with one stencil in a tile that is transposed already.
    /// Only the `innermost` of a pass's pooled dims can be shuffled.
    pub fn direct(&self, dims: &[usize], transposed_at: usize, innermost: usize) -> Schedule {
        let (last, counts) = (dims.iter().max().map_or(0, |&dim| dim), window_shape(self.axes));
        let taps = product(self.axes.iter().map(Axis::max_cells)) as f32 * self.effort;
        let inner = cells(&counts[last + 1..]).saturating_mul(cells(&counts[..transposed_at]));
        let (axis, inserts) = (&self.axes[last], self.stencils.is_some_and(|own| own.slides.insertion.is_some()));
        // Insertion has vectors along no dim but one of stride 1 that it does not slide along.
        let line = if inserts && (dims.last() == Some(&last) || axis.unit_kernel().is_none()) {
            axis.count as f32 * self.widths.vectors(inner) as f32
        } else {
            self.stencil_vectors(axis, inner)
        };
        let vectors = cells(&counts[transposed_at..last]) as f32 * line;
        let mut stencil = self.single(
            dims,
            if inserts { Algorithm::Insertion } else { Algorithm::Stencil },
            vectors * self.tuning.costs.indexed_stencil.of(taps),
        );
        (stencil.transposed_at, stencil.stages[0].transposed) = (transposed_at, transposed_at > 0);
        let shuffled = self.shuffled(dims).filter(|_| transposed_at == 0 && dims.last() == Some(&innermost));
        shuffled.into_iter().fold(stencil, Schedule::or)
    }

    /// The cycles that it takes to transpose the cells, and to transpose back the results and their tap indices.
    pub fn round_trip(&self, transposed_at: usize) -> f32 {
        if transposed_at == 0 {
            return 0.0;
        }
        let back = self.transposing(&window_shape(self.axes), transposed_at, true);
        self.transposing(&cell_shape(self.axes), transposed_at, false) + self.tuning.costs.transpose_with_indices * back
    }

    fn single(&self, dims: &[usize], algorithm: Algorithm, cycles: f32) -> Schedule {
        let stage = Stage { dims: dims.iter().copied().collect(), algorithm, transposed: false };
        Schedule { transposed_at: 0, stages: vec![stage], cycles: self.tuning.weigh(algorithm.choice(), cycles) }
    }

    /// The taps of a stencil along an axis, if one suits it.
    fn taps(&self, axis: &Axis) -> Option<usize> {
        let limits = &self.tuning.limits;
        let channels = self.axes.last().is_some_and(|last| last.is_identity() && last.len >= limits.sharing_channels);
        let shared = channels || axis.count >= limits.sharing_windows * axis.len;
        axis.stencil_taps().or(self.adaptive_taps(axis).filter(|_| shared))
    }

    /// Likewise outside a line, where a tile's many small planes can share the call.
    fn outer_taps(&self, dim: usize) -> Option<usize> {
        let ([planes, plane @ ..], limits) = (self.axes, &self.tuning.limits) else { return None };
        let small = product(cell_shape(plane)) <= limits.small_plane;
        let shared = dim == 1 && planes.is_identity() && planes.len >= limits.sharing_planes && small;
        self.axes[dim].stencil_taps().or(self.adaptive_taps(&self.axes[dim]).filter(|_| shared))
    }

    fn adaptive_taps(&self, axis: &Axis) -> Option<usize> {
        let few = axis.count <= self.tuning.limits.most_listed_windows;
        (matches!(axis.forward().rule, Rule::Adaptive(_)) && few).then(|| axis.max_cells())
    }

    /// The loop that pools `dims` and shuffles the last, which is the innermost, once all outer dims are pooled.
    fn shuffled(&self, dims: &[usize]) -> Option<Schedule> {
        let (stencils, costs) = (self.stencils.filter(|stencils| stencils.shuffled.is_some())?, &self.tuning.costs);
        let (&last, outer) = dims.split_last()?;
        let inner = product(cell_shape(&self.axes[last + 1..]));
        let line = Line { axis: &self.axes[last], inner, size: self.size, lanes: self.lanes };
        let lines = product(window_shape(&self.axes[..last])) as f32;
        let (taps, columns) =
            (product(outer.iter().map(|&dim| self.axes[dim].max_cells())) as f32, line.axis.max_cells() as f32);
        let shuffles = if stencils.separable { columns } else { costs.shuffle_per_tap * taps * columns };
        let rolled = outer.last().and_then(|&dim| self.axes[dim].unit_kernel()).filter(|&kernel| {
            stencils.slides.rolling_shuffled.is_some()
                && ROLLING_KERNELS.contains(&kernel)
                && line.axis.max_cells() <= kernel
        });
        let loading = |vectors: usize| {
            let groups = line.count(vectors, self.tuning.limits.most_irregular)?;
            let (all, loads) = (costs.shuffled * lines * groups as f32, costs.shuffled_load * vectors as f32 * taps);
            let disorder =
                if costs.disordered_groups.contains(&groups) && stencils.separable { self.disorder() } else { 1.0 };
            let plain =
                self.single(dims, Algorithm::Shuffled(vectors), disorder * all * (loads + costs.shuffle.of(shuffles)));
            let rolling = rolled.map(|kernel| {
                let each =
                    loads / kernel as f32 + costs.rolling_shuffled.of(columns) + costs.open_window * kernel as f32;
                self.single(dims, Algorithm::RollingShuffled(vectors), all * each)
            });
            Some(rolling.into_iter().fold(plain, Schedule::or))
        };
        [1, 2].into_iter().filter_map(loading).reduce(Schedule::or)
    }

    /// The loop that pools `dims` and rolls along the last, once all outer dims are pooled.
    fn rolling(&self, dims: &[usize]) -> Option<Schedule> {
        self.stencils?.slides.rolling.as_ref()?;
        let ((&last, outer), costs) = (dims.split_last()?, &self.tuning.costs);
        let kernel = self.axes[last].unit_kernel().filter(|kernel| ROLLING_KERNELS.contains(kernel))?;
        let inner = product(cell_shape(&self.axes[last + 1..]));
        let taps = product(outer.iter().map(|&dim| self.axes[dim].max_cells())) as f32;
        let vectors = product(window_shape(&self.axes[..=last])) as f32 * self.pairs(inner);
        let cycles = vectors * (costs.rolling.of(taps) + costs.open_window * kernel as f32);
        (!outer.is_empty() && inner >= self.lanes).then(|| self.single(dims, Algorithm::Rolling, cycles))
    }

    /// The loop that pools the innermost pooled dim by doubling, once all outer dims are pooled.
    fn doubling(&self, dims: &[usize]) -> Option<Schedule> {
        let (&[dim], Some(kernels)) = (dims, &self.stencils?.slides.doubling) else { return None };
        let (axis, inner) = (&self.axes[dim], product(cell_shape(&self.axes[dim + 1..])));
        let kernel = axis.unit_kernel().filter(|kernel| kernel.saturating_mul(inner) <= 2 * kernels.lanes())?;
        let cut = Cut::new(axis.count * inner, (kernel - 1) * inner, kernels.lanes());
        let vectors = product(self.axes[..dim].iter().map(|axis| axis.count).chain([cut.width, cut.stretches]));
        let each = self.tuning.costs.doubling.of(doubling_joins(kernel, self.idempotent).len() as f32);
        Some(self.single(dims, Algorithm::Doubling, vectors as f32 * each))
    }

    /// The loop that pools the innermost pooled dim a pixel at a time, once all outer dims are pooled.
    fn pixels(&self, dims: &[usize]) -> Option<Schedule> {
        let (&[dim], Some(kernel)) = (dims, &self.stencils?.pixels) else { return None };
        let (axis, inner) = (&self.axes[dim], product(cell_shape(&self.axes[dim + 1..])));
        let taps = axis.sliding().filter(|sliding| sliding.kernel <= MAX_TAPS)?.kernel;
        let edges = (axis.count - axis.interior().len() + kernel.lanes / inner) * inner;
        let vectors = product(window_shape(&self.axes[..dim])) as f32 * (axis.count + edges) as f32;
        let cycles = vectors * self.tuning.costs.pixel.of(taps as f32);
        (2..kernel.lanes).contains(&inner).then(|| self.single(dims, Algorithm::Pixels, cycles))
    }

    /// The loop that pools strided windows along the last dim, once all outer dims are pooled.
    fn gathered(&self, dims: &[usize]) -> Option<Schedule> {
        let (&[dim], Some(kernels)) = (dims, &self.stencils?.gathered) else { return None };
        let (axis, costs) = (&self.axes[dim], &self.tuning.costs);
        let suits = |own: &&Sliding| own.stride >= 3 && own.dilation == 1 && own.kernel <= MAX_GATHERED;
        let (taps, block) = (axis.sliding().filter(suits)?.kernel, 16 / self.size);
        let whole = axis.interior().len().saturating_sub((taps < block).into());
        let line = kernels.vectors(whole) as f32 * costs.gathered.of(taps.next_multiple_of(block) as f32)
            + (axis.count - whole) as f32 * costs.stencil.of(taps as f32);
        let cycles = product(window_shape(&self.axes[..dim])) as f32 * (line + costs.stencil_start);
        (dim + 1 == self.axes.len()).then(|| self.single(dims, Algorithm::Gathered, cycles))
    }

    /// The loop that pools the last dim across the ends of its rows, once all outer dims are pooled.
    fn joined_rows(&self, dims: &[usize]) -> Option<Schedule> {
        let (&[dim], Some(kernels)) = (dims, &self.stencils?.slides.joined_rows) else { return None };
        let axis = &self.axes[dim];
        let kernel =
            axis.unit_kernel().filter(|&kernel| kernel as i64 == 1 - 2 * axis.origin(0) && kernel / 2 <= MAX_RADIUS)?;
        let vectors = product(window_shape(self.axes)) as f32 / kernels.lanes() as f32;
        (dim + 1 == self.axes.len() && axis.count == axis.len && axis.len <= self.tuning.limits.joined_row).then(|| {
            self.single(dims, Algorithm::JoinedRows, vectors * self.tuning.costs.joined_rows.of(kernel as f32))
        })
    }

    /// The loop that pools long windows along the last dim, once all outer dims are pooled.
    fn van_herk_along(&self, dims: &[usize]) -> Option<Schedule> {
        let (&[dim], Some(kernels)) = (dims, &self.stencils?.slides.van_herk_along) else { return None };
        let (axis, lanes, (each, at_edge, each_block)) =
            (&self.axes[dim], kernels.lanes(), self.tuning.costs.van_herk_along);
        // Padding must cost no memory.
        let fits = |kernel: &usize| (lanes..=2 * axis.len).contains(kernel) && dim + 1 == self.axes.len();
        let kernel = axis.unit_kernel().filter(fits)?;
        let (vectors, edges) =
            ((axis.count + kernel) / lanes, (axis.count + 2 * kernel).saturating_sub(axis.len) + 2 * lanes);
        let line =
            vectors as f32 * (each.of(lanes as f32) + each_block / (kernel / lanes) as f32) + at_edge * edges as f32;
        Some(self.single(dims, Algorithm::VanHerkAlong, product(window_shape(&self.axes[..dim])) as f32 * line))
    }

    /// The vectors that cover some cells, two at a time.
    fn pairs(&self, cells: usize) -> f32 {
        2.0 * self.widths.vectors(cells).div_ceil(2) as f32
    }

    /// Whether each dim may add up its cells in one chain, within the error that a sum is allowed.
    fn affords_chains(&self) -> bool {
        /// The roundings in 32 eps, less those of a division; and the most of any loop along one dim.
        const ROUNDINGS: usize = 62;
        const LONGEST: usize = MAX_VECTORS + 4;
        self.idempotent
            || self.axes.iter().map(|axis| axis.max_cells().min(LONGEST).saturating_sub(1)).sum::<usize>() <= ROUNDINGS
    }

    /// How much slower a loop is for not reading in order.
    fn disorder(&self) -> f32 {
        let bytes = product(self.axes.iter().map(|axis| axis.len.max(axis.count)).chain([self.size]));
        if self.minds_order && bytes >= self.tuning.memory.streamed { self.tuning.costs.disorder } else { 1.0 }
    }

    /// The cycles to transpose a block of this shape, or to transpose it `back`.
    fn transposing(&self, shape: &[usize], transposed_at: usize, back: bool) -> f32 {
        let (outer, rest) = (cells(&shape[..transposed_at]), cells(&shape[transposed_at..]));
        let (read, write) = if back { (outer, rest) } else { (rest, outer) };
        if rest == 1 {
            0.0
        } else {
            self.tuning.weigh(Choice::Transpose, self.copier.estimate(read, write).0 * self.disorder())
        }
    }

    /// What one tap of a stencil costs along one line of an axis, in loads of a vector.
    fn stencil_vectors(&self, axis: &Axis, inner: usize) -> f32 {
        let vectors = |cells: usize| self.widths.vectors(cells) as f32;
        if let Rule::Backward(forward) = &axis.rule
            && forward.sliding().is_some_and(|sliding| sliding.stride == 1)
        {
            return self.stencil_vectors(&forward.adjoint(), inner);
        }
        let interior = axis.interior().len();
        let inside = match (axis.sliding().map(|sliding| sliding.stride), inner) {
            (Some(1), _) => vectors(interior.saturating_mul(inner)),
            (Some(2), 1) => self.tuning.costs.strided_load * vectors(interior),
            _ => interior as f32 * vectors(inner),
        };
        inside + (axis.count - interior) as f32 * vectors(inner)
    }

    /// The fastest loop for each of `dims`. Those from `transposed_at` on are pooled in a transposed tile, unless that is 0.
    fn dim_by_dim(&self, transposed_at: usize, dims: &[usize]) -> Schedule {
        let axes = self.axes;
        // Outer dims fill vectors best, so they are pooled when the tile is at its largest.
        let pooled = || dims.iter().copied();
        let grows = |&dim: &usize| axes[dim].count > axes[dim].len;
        let sequence = pooled().filter(|dim| !grows(dim)).chain(pooled().filter(grows).rev());

        let mut schedule = Schedule { transposed_at, stages: Vec::new(), cycles: 0.0 };
        let (mut shape, mut was_transposed) = (cell_shape(axes), false);
        for dim in sequence {
            let transposed = transposed_at > 0 && dim >= transposed_at;
            if transposed != was_transposed {
                schedule.cycles += self.transposing(&shape, transposed_at, was_transposed);
            }
            let split = if transposed { transposed_at } else { 0 };
            let (inner, lines) =
                (cells(&shape[dim + 1..]).saturating_mul(cells(&shape[..split])), cells(&shape[split..dim]));
            let (algorithm, cycles) = self.fastest_loop(&axes[dim], inner, lines);
            schedule.cycles += self.effort * cycles * lines as f32;
            match schedule.stages.last_mut() {
                Some(last)
                    if (last.algorithm, last.transposed) == (algorithm, transposed) && self.joins(last, dim, inner) =>
                {
                    last.dims.push(dim);
                }
                _ => schedule.stages.push(Stage { dims: [dim].into_iter().collect(), algorithm, transposed }),
            }
            (shape[dim], was_transposed) = (axes[dim].count, transposed);
        }
        if was_transposed {
            schedule.cycles += self.transposing(&shape, transposed_at, true);
        }
        schedule
    }

    /// Whether one stencil should pool `dim` together with the dims of `stage`.
    fn joins(&self, stage: &Stage, dim: usize, inner: usize) -> bool {
        let taps = || product(stage.dims.iter().chain([&dim]).filter_map(|&dim| self.taps(&self.axes[dim])));
        // Along a line, loads straddle cache lines and each edge is a scalar loop, so reading a cell twice is slow.
        let rereads =
            |axis: &Axis| axis.interior().len() < axis.count || axis.max_cells_with_halo(2) < 2 * axis.max_cells();
        stage.algorithm == Algorithm::Stencil
            && taps() <= MAX_TAPS
            && (inner >= self.lanes || !rereads(&self.axes[dim]))
    }

    /// The fastest way to pool one of `lines` lines of an axis, which has `inner` contiguous cells at each position.
    fn fastest_loop(&self, axis: &Axis, inner: usize, lines: usize) -> (Algorithm, f32) {
        let (lanes, Tuning { costs, limits, .. }) = (self.lanes, self.tuning);
        let vectors = |cells: usize| self.widths.vectors(cells) as f32;
        let (len, count, taps) = (axis.len as f32, axis.count as f32, axis.max_cells() as f32);
        let van_herk = |inner: usize| {
            let reads = (count * taps).min(2.0 * len + count);
            costs.van_herk.0 * (reads + count) * vectors(inner).max(2.0)
                + costs.van_herk.1 * count * (vectors(inner) / 4.0).ceil()
        };

        let mut best = (Algorithm::Scan(ScanAlgorithm::VanHerk), self.tuning.weigh(Choice::VanHerk, van_herk(inner)));
        let mut offer = |algorithm: Algorithm, cycles| {
            let cycles = self.tuning.weigh(algorithm.choice(), cycles);
            best = if cycles < best.1 { (algorithm, cycles) } else { best };
        };
        if let Some(stencils) = self.stencils {
            if self.taps(axis).is_some_and(|taps| taps <= MAX_TAPS) {
                offer(
                    Algorithm::Stencil,
                    self.stencil_vectors(axis, inner) * costs.stencil.of(taps) + costs.stencil_start,
                );
            }
            let blocks = stencils.slides.blocks.is_some() && inner >= lanes && self.affords_chains();
            if blocks && axis.unit_kernel().is_some_and(|kernel| kernel <= MAX_BLOCK_KERNEL) {
                offer(Algorithm::Blocks, self.pairs(inner) * (costs.blocks.0 * len + costs.blocks.1 * count));
            }
            let (bytes, narrow) = (inner.saturating_mul(self.size), self.size <= limits.doubling_lane && inner < lanes);
            if let Some(sliding) = axis.sliding().filter(|_| narrow && BufferedDoubling::suits(axis, bytes)) {
                let BufferedDoubling { rounds, parts } = BufferedDoubling::new(sliding.kernel, self.idempotent, costs);
                // Each stretch of a line that fills a buffer has its own halo, which short lines share.
                let padded = len + sliding.extent() as f32 * (len * bytes as f32 / ROUND_BYTES as f32).max(0.5);
                let doubling = costs.doubling_round * rounds as f32 * padded * inner as f32 / lanes as f32;
                let ends = costs.doubling_copy * vectors(axis.len * inner)
                    + costs.stencil.of(parts.len() as f32) * vectors(axis.count * inner);
                offer(
                    Algorithm::Scan(ScanAlgorithm::BufferedDoubling),
                    costs.buffered_doubling * (doubling + ends) + costs.stencil_start,
                );
            }
        }
        if inner < lanes && axis.dilation() == 1 {
            let per_vector = inner as f32 / self.widths.widest() as f32;
            let loads = taps * per_vector;
            if loads >= limits.wrapped_vectors {
                offer(Algorithm::Scan(ScanAlgorithm::Wrapped), count * costs.wrapped.of(loads));
            }
            // The windows of one line can stand in for planes.
            let (as_planes, plane) = match axis.interior().len() {
                windows if lines < lanes && windows >= lanes => (true, axis.max_cells()),
                _ => (false, axis.len),
            };
            let fits = axis.max_cells() <= MAX_VECTORS * lanes || self.size >= 4 && plane <= limits.horizontal_plane;
            if self.has_horizontal && inner == 1 && (lines >= lanes || as_planes) && axis.max_cells() >= lanes && fits {
                let cycles = costs.horizontal.of(loads) + costs.horizontal_chain * loads.min(MAX_VECTORS as f32);
                offer(Algorithm::Scan(ScanAlgorithm::Horizontal), count * cycles);
            }
            if matches!(&axis.rule, Rule::Backward(forward) if forward.dilation() == 1) {
                // A stretch ends wherever a window starts or ends.
                let stretches = count.min(2.0 * len + 1.0);
                let each = costs.fill.0 / lines as f32 + costs.fill.1 + taps * inner as f32;
                let cycles = stretches * each + costs.fill.2 * count * per_vector;
                offer(Algorithm::Scan(ScanAlgorithm::Fill), cycles);
            }
            if axis.interior().len() >= limits.stacked_windows * axis.max_cells() {
                let stacked = costs.stacked.0
                    * (costs.stacked.1 * (len + count) + van_herk(4 * self.widths.widest()) / 4.0)
                    * per_vector;
                offer(Algorithm::Scan(ScanAlgorithm::Stacked), stacked + costs.stacked_start.of(taps));
            }
        }
        best
    }
}

fn cells(shape: &[usize]) -> usize {
    product(shape.iter().copied())
}
