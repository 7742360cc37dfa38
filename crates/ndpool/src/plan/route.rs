//! Chooses the loop for each axis, and whether to turn the tile first, from estimates of their cycles.

use super::groups::Line;
use super::ladder::{Ladder, RUNG_BYTES};
use crate::geometry::{Axis, Rule};
use crate::kernel::doubling::{self, Cut};
use crate::kernel::lines::MAX_VECTORS;
use crate::kernel::stencil::{StencilArgs, Stencils};
use crate::kernel::transpose::Copier;
use crate::kernel::{blocks, rolling};
use crate::layout::PerAxis;
use crate::simd::Widths;
use std::cmp::Reverse;

/// The most taps of a stencil. It also bounds a float sum's error, since a stencil adds them in one chain.
pub(super) const MAX_TAPS: usize = 9;
/// An array of this many bytes is taken to be out of the cache.
pub(super) const STREAMED: usize = 14 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Method {
    Stencil,
    /// A stencil that shuffles its last dim, from this many vectors.
    Shuffled(usize),
    /// A stencil that rolls along its last dim.
    Rolling,
    /// A shuffled one that rolls along the dim before that.
    RollingShuffled(usize),
    Blocks,
    Doubling,
    Scan(ScanMethod),
}

/// How a scan fills its vectors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScanMethod {
    /// With the dims inside the pooled one.
    Across,
    /// With neighbouring cells of one long window.
    Wrapped,
    /// With neighbouring cells of one window, and then with planes.
    Lines,
    /// With stretches of one long line.
    Stacked,
    /// With neighbouring windows of stride 1.
    Ladder,
}

/// The pooling of one dim, or of several at once.
#[derive(Debug)]
pub(crate) struct Pass {
    pub dims: PerAxis<usize>,
    pub method: Method,
    pub turned: bool,
}

#[derive(Debug)]
pub(crate) struct Route {
    /// The outermost dim that is pooled in a turned tile, or 0.
    pub turn: usize,
    pub passes: Vec<Pass>,
    pub cycles: f32,
}

impl Route {
    fn of(dims: &[usize], method: Method, cycles: f32) -> Self {
        Self { turn: 0, passes: vec![Pass { dims: dims.iter().copied().collect(), method, turned: false }], cycles }
    }

    pub fn or(self, other: Self) -> Self {
        if other.cycles < self.cycles { other } else { self }
    }

    /// The first of the dims that tiles must not cut, if there are any.
    pub fn whole_from(&self) -> Option<usize> {
        self.passes.iter().find_map(Pass::line).map(|dim| dim + 1)
    }

    /// Whether the first pass is a scan across its dim, straight from the source.
    pub fn starts_across(&self) -> bool {
        matches!(self.passes.first(), Some(Pass { method: Method::Scan(ScanMethod::Across), turned: false, .. }))
    }

    /// The dims that a stencil pools straight from the source.
    pub fn read_in_place(&self) -> &[usize] {
        let first = self.passes.first().filter(|pass| pass.is_stencil() && !pass.turned);
        first.map_or(&[], |pass| &pass.dims[..pass.slide().unwrap_or(pass.dims.len())])
    }
}

impl Pass {
    pub fn is_stencil(&self) -> bool {
        !matches!(self.method, Method::Scan(_))
    }

    /// The dim that it takes as one contiguous line, with all that lies inside.
    pub fn line(&self) -> Option<usize> {
        let lines = matches!(self.method, Method::Shuffled(_) | Method::RollingShuffled(_) | Method::Doubling);
        self.dims.last().copied().filter(|_| lines)
    }

    /// Where in `dims` the one is whose windows share their work.
    pub fn slide(&self) -> Option<usize> {
        match self.method {
            Method::Rolling | Method::Blocks | Method::Doubling => Some(self.dims.len() - 1),
            Method::RollingShuffled(_) => Some(self.dims.len() - 2),
            _ => None,
        }
    }
}

pub(crate) struct Router<'a> {
    pub axes: &'a [Axis],
    pub stencils: &'a Stencils,
    pub copier: &'a Copier,
    pub has_lines: bool,
    pub idempotent: bool,
    /// Whether reading a large array in order is worth more passes.
    pub minds_order: bool,
}

impl Router<'_> {
    fn widths(&self) -> &Widths<StencilArgs> {
        &self.stencils.across
    }

    /// The fastest way to pool a dim, or a few, at a time.
    pub fn separable(&self) -> Route {
        let pooled: PerAxis<usize> = (0..self.axes.len()).filter(|&dim| !self.axes[dim].is_identity()).collect();
        let inner = |dim: usize| product(self.axes[dim + 1..].iter().map(|axis| axis.len.min(axis.count)));
        let narrow = pooled.iter().filter(|&&dim| dim > 0 && inner(dim) < self.widths().lanes());
        let turned = narrow.map(|&turn| self.route(turn, &pooled));
        let ended = (0..pooled.len()).filter_map(|split| {
            let (before, together) = pooled.split_at(split);
            let outer = together[..together.len() - 1].iter().map(|&dim| self.outer_taps(dim).unwrap_or(usize::MAX));
            let endings = || [self.shuffled(together), self.rolling(together), self.doubling(together)];
            let last = (product(outer) <= MAX_TAPS).then(endings)?.into_iter().flatten().reduce(Route::or)?;
            let mut route = self.route(0, before);
            route.cycles += last.cycles;
            route.passes.extend(last.passes);
            Some(route)
        });
        // Where channels fill the vectors of every pass, the dim that shrinks most leaves the others least to do.
        let channels = self.axes.last().is_some_and(|axis| axis.is_identity() && axis.len >= self.widths().lanes());
        let mut by_shrinking = pooled.clone();
        by_shrinking.sort_by_key(|&dim| Reverse(self.axes[dim].len / self.axes[dim].count));
        let sorted = (channels && by_shrinking != pooled).then(|| self.route(0, &by_shrinking));
        // A page of channels streams well in any order.
        let paged = self.axes.last().is_some_and(|channels| channels.len >= 4096 / self.stencils.size);
        let order = if paged { 1.0 } else { self.disorder() };
        let sorted = sorted.map(|route| Route { cycles: route.cycles * order, ..route });
        turned.chain(ended).chain(sorted).fold(self.route(0, &pooled), Route::or)
    }

    /// The taps of a stencil along an axis. Adaptive windows each take a call, which many channels must share.
    fn taps(&self, axis: &Axis) -> Option<usize> {
        let shared = self.axes.last().is_some_and(|channels| channels.is_identity() && channels.len >= 512);
        axis.stencil_taps().or(adaptive_taps(axis).filter(|_| shared || repeats_windows(axis)))
    }

    /// Likewise outside a line, where a tile's many small planes can share the call.
    fn outer_taps(&self, dim: usize) -> Option<usize> {
        let [planes, plane @ ..] = self.axes else { return None };
        let small = product(plane.iter().map(|axis| axis.len)) <= 1024;
        let shared = dim == 1 && planes.is_identity() && planes.len >= 64 && small;
        self.axes[dim].stencil_taps().or(adaptive_taps(&self.axes[dim]).filter(|_| shared))
    }

    /// The fastest way to pool `dims`, slowest first, with one stencil in a tile that is turned already.
    /// Only the `innermost` of a sweep's pooled dims can be shuffled.
    pub fn direct(&self, dims: &[usize], turn: usize, innermost: usize) -> Route {
        let last = dims.iter().max().map_or(0, |&dim| dim);
        let counts: Vec<usize> = self.axes.iter().map(|axis| axis.count).collect();
        let taps = product(self.axes.iter().map(Axis::max_cells)) as f32 * self.stencils.effort;
        let inner = cells(&counts[last + 1..]).saturating_mul(cells(&counts[..turn]));
        let cycles =
            cells(&counts[turn..last]) as f32 * self.stencil_vectors(&self.axes[last], inner) * (2.0 * taps + 2.0);
        let pass = Pass { dims: dims.iter().copied().collect(), method: Method::Stencil, turned: turn > 0 };
        let shuffled = self.shuffled(dims).filter(|_| turn == 0 && dims.last() == Some(&innermost));
        shuffled.into_iter().fold(Route { turn, passes: vec![pass], cycles }, Route::or)
    }

    /// The cycles that it takes to turn the cells, and to turn back the results and their tags.
    pub fn round_trip(&self, turn: usize) -> f32 {
        let (lens, counts): (Vec<usize>, Vec<usize>) = self.axes.iter().map(|axis| (axis.len, axis.count)).unzip();
        if turn > 0 { self.turning(&lens, turn, false) + 1.5 * self.turning(&counts, turn, true) } else { 0.0 }
    }

    /// The pass that pools `dims` and shuffles the last, which is the innermost, once all outer dims are pooled.
    fn shuffled(&self, dims: &[usize]) -> Option<Route> {
        let (&last, outer) = dims.split_last().filter(|_| self.stencils.shuffled.is_some())?;
        let inner = product(self.axes[last + 1..].iter().map(|axis| axis.len));
        let line = Line { axis: &self.axes[last], inner, size: self.stencils.size, lanes: self.widths().lanes() };
        let lines = product(self.axes[..last].iter().map(|axis| axis.count)) as f32;
        let (taps, columns) =
            (product(outer.iter().map(|&dim| self.axes[dim].max_cells())) as f32, line.axis.max_cells() as f32);
        let shuffles = if self.stencils.separable { columns } else { 1.5 * taps * columns };
        let rolled = outer.last().and_then(|&dim| self.axes[dim].unit_kernel()).filter(|&kernel| {
            let compiled = self.stencils.slides.rolling_shuffled.is_some() && rolling::KERNELS.contains(&kernel);
            compiled && line.axis.max_cells() <= kernel
        });
        let rolled = rolled.map(|kernel| kernel as f32);
        let route = |vectors: usize| {
            let groups = line.count(vectors)?;
            // Several groups take turns over a few rows.
            let order = 0.75 * if (2..16).contains(&groups) && self.stencils.separable { self.disorder() } else { 1.0 };
            let cycles = order * lines * groups as f32 * (1.5 * vectors as f32 * taps + 1.25 * shuffles + 2.5);
            let route = Route::of(dims, Method::Shuffled(vectors), cycles);
            let Some(kernel) = rolled else { return Some(route) };
            let each = 1.5 * vectors as f32 * taps / kernel + 1.25 * columns + 0.5 * kernel + 1.5;
            let cycles = 0.75 * lines * groups as f32 * each;
            Some(route.or(Route::of(dims, Method::RollingShuffled(vectors), cycles)))
        };
        [1, 2].into_iter().filter_map(route).reduce(Route::or)
    }

    /// The pass that pools `dims` and rolls along the last, once all outer dims are pooled.
    fn rolling(&self, dims: &[usize]) -> Option<Route> {
        let (&last, outer) = dims.split_last().filter(|_| self.stencils.slides.rolling.is_some())?;
        let kernel = self.axes[last].unit_kernel().filter(|kernel| rolling::KERNELS.contains(kernel))?;
        let inner = product(self.axes[last + 1..].iter().map(|axis| axis.len));
        let taps = product(outer.iter().map(|&dim| self.axes[dim].max_cells())) as f32;
        let positions = product(self.axes[..=last].iter().map(|axis| axis.count)) as f32;
        let cycles = positions * self.pairs(inner) * (1.25 * taps + 0.5 * kernel as f32 + 1.0);
        (!outer.is_empty() && inner >= self.widths().lanes()).then(|| Route::of(dims, Method::Rolling, cycles))
    }

    /// The pass that pools the innermost pooled dim by doubling, once all outer dims are pooled.
    fn doubling(&self, dims: &[usize]) -> Option<Route> {
        let (&[dim], Some(kernels)) = (dims, &self.stencils.slides.doubling) else { return None };
        let (axis, inner) = (&self.axes[dim], product(self.axes[dim + 1..].iter().map(|axis| axis.len)));
        let kernel = axis.unit_kernel().filter(|kernel| kernel.saturating_mul(inner) <= 2 * kernels.lanes())?;
        let cut = Cut::new(axis.count * inner, (kernel - 1) * inner, kernels.lanes());
        let vectors = product(self.axes[..dim].iter().map(|axis| axis.count).chain([cut.width, cut.stretches]));
        let each = doubling::steps(kernel, self.idempotent).len() as f32 + 3.5;
        Some(Route::of(dims, Method::Doubling, vectors as f32 * each))
    }

    /// The vectors that cover some cells, two at a time.
    fn pairs(&self, cells: usize) -> f32 {
        2.0 * self.widths().vectors(cells).div_ceil(2) as f32
    }

    /// Whether each dim may add up its cells in one chain, within the error that a sum is allowed.
    fn affords_chains(&self) -> bool {
        /// The roundings in 32 eps, less those of a division; and the most of any method along one dim.
        const ROUNDINGS: usize = 62;
        const LONGEST: usize = MAX_VECTORS + 4;
        self.idempotent
            || self.axes.iter().map(|axis| axis.max_cells().min(LONGEST).saturating_sub(1)).sum::<usize>() <= ROUNDINGS
    }

    /// How much slower a pass is for not reading in order. Hardware fetches only such streams at the speed of memory.
    fn disorder(&self) -> f32 {
        let bytes = product(self.axes.iter().map(|axis| axis.len.max(axis.count)).chain([self.stencils.size]));
        if self.minds_order && bytes >= STREAMED { 2.0 } else { 1.0 }
    }

    fn turning(&self, shape: &[usize], turn: usize, back: bool) -> f32 {
        let (lanes, rest) = (cells(&shape[..turn]), cells(&shape[turn..]));
        let (read, write) = if back { (lanes, rest) } else { (rest, lanes) };
        if rest == 1 { 0.0 } else { self.copier.estimate(read, write).0 * self.disorder() }
    }

    /// What one tap of a stencil costs along one line of an axis, in loads of a vector.
    fn stencil_vectors(&self, axis: &Axis, inner: usize) -> f32 {
        let vectors = |cells: usize| self.widths().vectors(cells) as f32;
        if let Rule::Transposed(forward) = &axis.rule
            && forward.sliding().is_some_and(|sliding| sliding.stride == 1)
        {
            return self.stencil_vectors(&forward.adjoint(), inner);
        }
        let interior = axis.interior().len();
        let inside = match (axis.sliding().map(|sliding| sliding.stride), inner) {
            (Some(1), _) => vectors(interior.saturating_mul(inner)),
            (Some(2), 1) => 1.5 * vectors(interior),
            _ => interior as f32 * vectors(inner),
        };
        inside + (axis.count - interior) as f32 * vectors(inner)
    }

    fn route(&self, turn: usize, dims: &[usize]) -> Route {
        let axes = self.axes;
        // Outer dims fill vectors best, so they are pooled when the tile is at its largest.
        let pooled = || dims.iter().copied();
        let grows = |&dim: &usize| axes[dim].count > axes[dim].len;
        let sequence = pooled().filter(|dim| !grows(dim)).chain(pooled().filter(grows).rev());

        let mut route = Route { turn, passes: Vec::new(), cycles: 0.0 };
        let mut shape: PerAxis<usize> = axes.iter().map(|axis| axis.len).collect();
        let turning = |shape: &[usize], back| self.turning(shape, turn, back);
        let mut was_turned = false;
        for dim in sequence {
            let turned = turn > 0 && dim >= turn;
            if turned != was_turned {
                route.cycles += turning(&shape, was_turned);
            }
            let split = if turned { turn } else { 0 };
            let inner = cells(&shape[dim + 1..]).saturating_mul(cells(&shape[..split]));
            let (method, cycles) = self.best_method(&axes[dim], inner, cells(&shape[split..dim]));
            route.cycles += cycles * cells(&shape[split..dim]) as f32;
            match route.passes.last_mut() {
                Some(last) if (last.method, last.turned) == (method, turned) && self.fuses(last, dim, inner) => {
                    last.dims.push(dim);
                }
                _ => route.passes.push(Pass { dims: [dim].into_iter().collect(), method, turned }),
            }
            (shape[dim], was_turned) = (axes[dim].count, turned);
        }
        if was_turned {
            route.cycles += turning(&shape, true);
        }
        route
    }

    /// Whether one stencil should pool `dim` together with the dims of `pass`.
    fn fuses(&self, pass: &Pass, dim: usize, inner: usize) -> bool {
        let taps = || product(pass.dims.iter().chain([&dim]).filter_map(|&dim| self.taps(&self.axes[dim])));
        // Along a line, loads straddle cache lines and each edge is a scalar loop, so taps that repeat are dear.
        let repeats = |axis: &Axis| axis.interior().len() < axis.count || axis.max_reach(2) < 2 * axis.max_cells();
        pass.method == Method::Stencil
            && taps() <= MAX_TAPS
            && (inner >= self.widths().lanes() || !repeats(&self.axes[dim]))
    }

    /// The fastest way to pool one of `lines` lines of an axis, which has `inner` contiguous cells at each position.
    fn best_method(&self, axis: &Axis, inner: usize, lines: usize) -> (Method, f32) {
        let lanes = self.widths().lanes();
        let vectors = |cells: usize| self.widths().vectors(cells) as f32;
        let (len, count, taps) = (axis.len as f32, axis.count as f32, axis.max_cells() as f32);
        let interior = axis.interior().len();
        let scan = |inner: usize| {
            let reads = (count * taps).min(2.0 * len + count);
            1.5 * (reads + count) * vectors(inner).max(2.0) + 15.0 * count * (vectors(inner) / 4.0).ceil()
        };

        let mut best = (Method::Scan(ScanMethod::Across), scan(inner));
        let mut offer = |method, cycles| best = if cycles < best.1 { (method, cycles) } else { best };
        if self.taps(axis).is_some_and(|taps| taps <= MAX_TAPS) {
            offer(Method::Stencil, self.stencil_vectors(axis, inner) * (1.25 * taps + 1.0) + 4.0);
        }
        let blocks = self.stencils.slides.blocks.is_some() && inner >= lanes;
        if blocks && axis.unit_kernel().is_some_and(|kernel| kernel <= blocks::MAX_KERNEL) && self.affords_chains() {
            offer(Method::Blocks, self.pairs(inner) * (3.0 * len + 4.5 * count));
        }
        let bytes = inner.saturating_mul(self.stencils.size);
        // Wider lanes are cheap to turn, and a scan across them reads each cell fewer times.
        let narrow = self.stencils.size <= 2 && inner < lanes;
        if let Some(sliding) = axis.sliding().filter(|_| narrow && Ladder::suits(axis, bytes)) {
            let (Ladder { rungs, parts }, overlap) =
                (Ladder::new(sliding.kernel, self.idempotent), sliding.extent() as f32);
            let padded = len + overlap * (len * bytes as f32 / RUNG_BYTES as f32).max(0.5);
            let climbing = 6.0 * rungs as f32 * padded * inner as f32 / lanes as f32;
            let ends =
                2.5 * vectors(axis.len * inner) + (1.25 * parts.len() as f32 + 1.0) * vectors(axis.count * inner);
            offer(Method::Scan(ScanMethod::Ladder), 0.5 * (climbing + ends) + 4.0);
        }
        if inner < lanes && axis.step() == 1 {
            let per_vector = inner as f32 / lanes as f32;
            if taps * per_vector >= 4.0 {
                offer(Method::Scan(ScanMethod::Wrapped), count * (1.5 * taps * per_vector + 60.0));
            }
            // Long windows go four planes at a time, and a tile has that many only if they are small.
            let fits = axis.max_cells() <= MAX_VECTORS * lanes || self.stencils.size >= 4 && axis.len <= 8192;
            if self.has_lines && inner == 1 && lines >= lanes && axis.max_cells() >= lanes && fits {
                let loads = taps * per_vector;
                let cycles = 1.5 * loads + 0.5 * loads.min(MAX_VECTORS as f32) + 8.0;
                offer(Method::Scan(ScanMethod::Lines), count * cycles);
            }
            if interior >= 16 * axis.max_cells() {
                let whole = 1.5 * (3.0 * (len + count) + scan(4 * lanes) / 4.0) * per_vector;
                offer(Method::Scan(ScanMethod::Stacked), whole + 10.0 * taps + 1000.0);
            }
        }
        best
    }
}

/// Every tile looks through the list of such windows, so it must be short.
fn adaptive_taps(axis: &Axis) -> Option<usize> {
    let rule = if let Rule::Transposed(forward) = &axis.rule { &forward.rule } else { &axis.rule };
    (matches!(rule, Rule::Adaptive(_)) && axis.count <= 256).then(|| axis.max_cells())
}

/// Whether many adaptive windows in a row have the same cells, and so share a call.
fn repeats_windows(axis: &Axis) -> bool {
    axis.count >= 8 * axis.len
}

fn cells(shape: &[usize]) -> usize {
    product(shape.iter().copied())
}

pub(crate) fn product(factors: impl Iterator<Item = usize>) -> usize {
    factors.fold(1, usize::saturating_mul)
}
