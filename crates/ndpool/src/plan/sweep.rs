//! A sweep goes over an array once, tile by tile. This file writes its steps; [`tile`](super::tile) runs them.

use super::dims::dense_strides;
use super::recipe::{Recipe, Stage};
use super::route::{Method, Pass, Router, ScanMethod, product};
use super::step::{Action, Array, Place, ScanStep, Side, Step};
use super::tiling::Tiling;
use crate::geometry::Axis;
use crate::kernel::monoid::Reducer;
use crate::kernel::transpose::Copier;
use crate::simd::Isa;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

pub(super) struct Sweep {
    /// Tells a thread whether the tables that it has are this sweep's.
    pub id: u64,
    pub axes: Vec<Axis>,
    pub tiling: Tiling,
    pub steps: Vec<Step>,
    /// The bytes of each of a thread's buffers.
    pub buffers: Vec<usize>,
    /// The bytes that it leaves for the next sweep.
    pub partial: usize,
    /// About how long it takes on one thread.
    pub cycles: f32,
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tiles of {:?}:", self.tiling.len(), self.tiling.extents)?;
        self.steps.iter().try_for_each(|step| write!(f, " {step}"))
    }
}

/// An array that a sweep reads.
pub(super) struct Source {
    pub array: Array,
    /// In cells.
    pub strides: Vec<isize>,
    pub size: usize,
}

/// The sweeps that pool `source`: one, unless its windows are too large for a tile.
pub(super) fn sweeps(mut axes: Vec<Axis>, mut source: Source, recipe: &Recipe, isa: Isa) -> Vec<Sweep> {
    let mut sweeps: Vec<Sweep> = Vec::new();
    loop {
        let before = if sweeps.is_empty() { &recipe.before[..] } else { &[] };
        let Some(pieces) = pieces(&axes, recipe.reducer.size) else {
            let mut writer = Writer::pooling(axes, source, before, &recipe.reducer, isa);
            if let Some(indices) = &recipe.indices {
                writer.branch(indices, Array::Indices);
            }
            recipe.after.iter().for_each(|stage| writer.map(stage, Side::Windows));
            sweeps.push(writer.finish(Array::Output));
            return sweeps;
        };
        let cut =
            axes.iter().zip(&pieces).map(|(axis, &pieces)| if pieces > 1 { axis.pieces(pieces) } else { axis.clone() });
        let array = Array::Partial(sweeps.len() % 2 == 1);
        sweeps.push(Writer::pooling(cut.collect(), source, before, &recipe.reducer, isa).finish(array));
        axes = axes.iter().zip(&pieces).map(|(axis, &pieces)| Axis::blocks(axis.count, pieces)).collect();
        let shape: Vec<usize> = axes.iter().map(|axis| axis.len).collect();
        source = Source { array, strides: dense_strides(&shape, 0, 1).to_vec(), size: recipe.reducer.size };
    }
}

/// Into how many pieces to cut the windows of each dim, if one window is too large for a tile.
///
/// The pieces are pooled by different tiles, and so threads, and then joined by another sweep. Windows that overlap
/// much are left whole, since they would have more pieces than there are cells: their tiles grow instead.
fn pieces(axes: &[Axis], size: usize) -> Option<Vec<usize>> {
    const TOO_LARGE: usize = 256 << 10;
    const PIECE: usize = 64 << 10;
    let across = axes.last().filter(|axis| axis.is_identity()).map_or(1, |axis| axis.len.min(512 / size));
    let mut bytes = product(axes.iter().map(Axis::max_cells).chain([across, size]));
    if bytes <= TOO_LARGE {
        return None;
    }
    let cut = |axis: &Axis| {
        let most = if axis.step() == 1 && !axis.overlaps_much() { 1 << axis.max_cells().ilog2() } else { 1 };
        let pieces = bytes.div_ceil(PIECE).next_power_of_two().min(most);
        bytes /= pieces;
        pieces
    };
    Some(axes.iter().map(cut).collect::<Vec<_>>()).filter(|pieces| pieces.iter().any(|&pieces| pieces > 1))
}

/// Appends steps, keeping track of where the tile's cells are.
struct Writer {
    sweep: Sweep,
    isa: Isa,
    at: Place,
    /// The bytes of one of the cells there.
    size: usize,
    /// A bound on their shape.
    shape: Vec<usize>,
}

impl Writer {
    /// The first two buffers take turns to hold the tile.
    const FIRST_SPARE: usize = 2;

    /// Writes the steps up to the end of the pooling itself.
    fn pooling(axes: Vec<Axis>, source: Source, before: &[Stage], reducer: &Reducer, isa: Isa) -> Self {
        static SWEEPS: AtomicU64 = AtomicU64::new(1);
        let route = Router { axes: &axes, reducer, copier: &Copier::new(isa, reducer.size) }.best();
        let lanes = reducer.scan.lanes();
        let tiling = Tiling::new(&axes, reducer.size, lanes, route.turn);
        let shape = axes.iter().zip(&tiling.extents).map(|(axis, &extent)| axis.max_reach(extent)).collect();

        let mut run = 1;
        let inward = axes.iter().zip(&source.strides).rev();
        let dense = inward.into_iter().all(|(axis, &stride)| {
            let follows = stride == run as isize || axis.len == 1;
            run *= if follows { axis.len } else { 1 };
            follows
        });
        let strides = source.strides.iter().map(|stride| stride.wrapping_mul(source.size as isize)).collect();
        let cells =
            product(axes.iter().map(|axis| axis.len)) as f32 + product(axes.iter().map(|axis| axis.count)) as f32;
        let cycles = route.cycles + cells * reducer.size as f32 / 16.0;
        let id = SWEEPS.fetch_add(1, Ordering::Relaxed);
        let sweep =
            Sweep { id, axes, tiling, steps: Vec::new(), buffers: vec![0; Self::FIRST_SPARE], partial: 0, cycles };
        let at = Place::Array { array: source.array, side: Side::Cells, strides };
        let mut writer = Self { sweep, isa, at, size: source.size, shape };

        if !dense && run < lanes {
            writer.copy(0);
        }
        before.iter().for_each(|stage| writer.map(stage, Side::Cells));
        for pass in &route.passes {
            writer.turn(if pass.turned { route.turn } else { 0 });
            writer.pass(pass, reducer);
        }
        writer.turn(0);
        writer
    }

    fn bytes(&self, size: usize) -> usize {
        product(self.shape.iter().copied().chain([size]))
    }

    fn new_buffer(&mut self, bytes: usize) -> usize {
        self.sweep.buffers.push(bytes);
        self.sweep.buffers.len() - 1
    }

    /// Appends a step that leaves the tile in a buffer, in cells of `size` bytes.
    fn push(&mut self, action: Action, with: Option<Place>, size: usize, turn: usize) {
        let to = Place::Buffer { buffer: usize::from(self.at.buffer() == Some(0)), size, turn };
        let from = std::mem::replace(&mut self.at, to.clone());
        if let Some(buffer) = from.buffer() {
            self.sweep.buffers[buffer] = self.sweep.buffers[buffer].max(self.bytes(self.size));
        }
        for dim in action.pooled() {
            self.shape[dim] = self.sweep.tiling.extents[dim];
        }
        self.size = size;
        self.sweep.steps.push(Step { action, from, with, to });
    }

    fn copy(&mut self, turn: usize) {
        self.push(Action::Copy(Copier::new(self.isa, self.size)), None, self.size, turn);
    }

    fn turn(&mut self, turn: usize) {
        if self.at.turn() != turn {
            self.copy(turn);
        }
    }

    fn map(&mut self, Stage { map, with }: &Stage, side: Side) {
        let table = with.map(|_| {
            let buffer = self.new_buffer(self.bytes(map.with_size));
            Place::Buffer { buffer, size: map.with_size, turn: 0 }
        });
        self.push(Action::Map { map: map.clone(), field: with.map(|field| (field, side)) }, table, map.to_size, 0);
    }

    fn pass(&mut self, pass: &Pass, reducer: &Reducer) {
        let size = reducer.size;
        let action = match pass.method {
            Method::Stencil => {
                let segments = |axis: &Axis| axis.sliding().map(|sliding| sliding.segments(axis.len, axis.count));
                let dims = pass.dims.iter().filter_map(|&dim| Some((dim, segments(&self.sweep.axes[dim])?))).collect();
                Action::Stencil { kernel: reducer.stencil.clone(), size, dims }
            }
            Method::Scan(method) => {
                let bytes = match method {
                    ScanMethod::Across => 0,
                    ScanMethod::Wrapped => self.bytes(size) / 2,
                    ScanMethod::Stacked => self.bytes(size).saturating_mul(2),
                };
                let spare = [self.new_buffer(bytes), self.new_buffer(bytes)];
                let copier = Copier::new(self.isa, size);
                Action::Scan(Box::new(ScanStep { dim: pass.dims[0], method, reducer: reducer.clone(), copier, spare }))
            }
        };
        self.push(action, None, size, self.at.turn());
    }

    /// Makes the last step write to `array`, which is dense.
    fn redirect(&mut self, array: Array) {
        let shape: Vec<usize> = self.sweep.axes.iter().map(|axis| axis.count).collect();
        let to = Place::Array { array, side: Side::Windows, strides: dense_strides(&shape, 0, self.size).to_vec() };
        self.sweep.steps.last_mut().expect("there is a step to redirect").to = to;
    }

    /// Maps the tile into `array`, and goes on from where it was.
    fn branch(&mut self, stage: &Stage, array: Array) {
        let (at, size) = (self.at.clone(), self.size);
        self.map(stage, Side::Windows);
        self.redirect(array);
        (self.at, self.size) = (at, size);
    }

    fn finish(mut self, array: Array) -> Sweep {
        if self.sweep.steps.is_empty() {
            self.copy(0);
        }
        self.redirect(array);
        if let Array::Partial(_) = array {
            self.sweep.partial = product(self.sweep.axes.iter().map(|axis| axis.count).chain([self.size]));
        }
        self.sweep
    }
}
