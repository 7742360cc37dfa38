//! Writes a sweep's steps, and gives their blocks buffers.

use super::builder::Program;
use super::flow::{Origin, Sink, Source, Stage, View};
use super::groups::Line;
use super::ladder::{Ladder, RUNG_BYTES};
use super::route::{Method, Pass, STREAMED, ScanMethod, product};
use super::step::{
    Action, Array, Constant, Home, Place, ScanStep, ShuffledDim, SlideDim, StencilDim, StencilStep, Step, Stream, Sweep,
};
use super::tiling::Tiling;
use crate::geometry::Axis;
use crate::kernel::ahead::Ahead;
use crate::kernel::map::Map;
use crate::kernel::monoid::{Max, Reducer};
use crate::kernel::select::Selector;
use crate::kernel::stencil::Stencils;
use crate::kernel::transpose::Copier;
use crate::kernel::with_bits;
use crate::simd::{Bypass, CAN_PREFETCH, Isa};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// A run of fewer contiguous cells than this is not worth reading or writing in place.
const SHORT_RUN: usize = 16;
/// A run of this many cells is worth a loop of its own, if they share one cell of another operand.
pub(super) const LONG_RUN: usize = 64;

/// An array of fewer bytes than this is not worth asking whether it is in cache.
const SMALLEST_STREAM: usize = 512 << 10;
/// A tile of more bytes than this would push the one before it out of the cache.
const LARGEST_TILE: usize = 512 << 10;

/// A block between two steps.
#[derive(Clone)]
pub(super) struct Track {
    pub place: Place,
    /// The step that wrote it, if no other step needs it there. Its buffer is then free once it has been read.
    writer: Option<usize>,
}

impl Track {
    /// The same block, for a step that is not the last to read it.
    pub fn borrowed(&self) -> Self {
        Self { writer: None, ..self.clone() }
    }
}

pub(super) struct Writer {
    pub sweep: Sweep,
    isa: Isa,
    free: Vec<usize>,
}

impl Writer {
    pub fn new(axes: Vec<Axis>, tiling: Tiling, cycles: f32, &Program { isa, .. }: &Program) -> Self {
        static SWEEPS: AtomicU64 = AtomicU64::new(1);
        let id = SWEEPS.fetch_add(1, Ordering::Relaxed);
        let sweep = Sweep { id, axes, tiling, steps: vec![], buffers: vec![], cycles, streams: vec![], totals: None };
        Self { sweep, isa, free: Vec::new() }
    }

    /// The length of each dim of `place`: in the whole array, and at most in a tile.
    fn lengths(&self, place: &Place) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        let dims = self.sweep.axes.iter().zip(&self.sweep.tiling.extents).enumerate();
        dims.map(
            |(dim, (axis, &extent))| {
                if place.is_pooled(dim) { (axis.count, extent) } else { (axis.len, axis.max_reach(extent)) }
            },
        )
    }

    fn tile_bytes(&self, place: &Place) -> usize {
        product(self.lengths(place).take(place.flat).map(|(_, tile)| tile).chain([place.size]))
    }

    fn array_bytes(&self, place: &Place) -> usize {
        product(self.lengths(place).map(|(whole, _)| whole).chain([place.size]))
    }

    /// The cells of a tile that lie in a row in `view`, and whether that is all of them.
    fn run(&self, view: &View, place: &Place) -> (usize, bool) {
        let (mut run, mut whole) = (1, true);
        for ((_, tile), &stride) in self.lengths(place).zip(&view.strides).rev() {
            whole &= tile == 1 || stride == run as isize;
            run *= if whole { tile } else { 1 };
        }
        (run, whole)
    }

    /// The cells in a row of a tile for which `view` stands still.
    pub fn alike(&self, view: &View, place: &Place) -> usize {
        let still = self.lengths(place).zip(&view.strides).rev().take_while(|&(_, &stride)| stride == 0);
        product(still.map(|((_, tile), _)| tile))
    }

    pub fn new_buffer(&mut self, bytes: usize) -> usize {
        self.sweep.buffers.push(bytes);
        self.sweep.buffers.len() - 1
    }

    /// A block for the next step to write.
    pub fn block(&mut self, size: usize, pooled: u32, turn: usize) -> Track {
        let buffer = self.free.pop().unwrap_or_else(|| self.new_buffer(0));
        Track {
            place: Place { turn, ..Place::new(Home::Buffer(buffer), size, pooled) },
            writer: Some(self.sweep.steps.len()),
        }
    }

    /// A block of an array, where it is.
    pub fn in_place(view: &View, size: usize, pooled: u32) -> Track {
        let strides = view.strides.iter().map(|stride| stride.wrapping_mul(size as isize)).collect();
        Track {
            place: Place::new(Home::Array(view.array, view.offset * size as isize, strides), size, pooled),
            writer: None,
        }
    }

    /// Notes that the sweep goes through an array. Returns whether its runs are long.
    fn stream(&mut self, view: &View, place: &Place) -> bool {
        let (run, whole) = self.run(view, place);
        let bytes = self.array_bytes(place);
        self.sweep.cycles += bytes as f32 / 16.0;
        let suits = CAN_PREFETCH && run * place.size >= 256 && self.tile_bytes(place) <= LARGEST_TILE;
        if bytes >= SMALLEST_STREAM && suits && self.sweep.streams.len() < Ahead::STREAMS {
            self.sweep.streams.push(Stream { place: place.clone(), large: bytes >= STREAMED });
        }
        whole || run >= SHORT_RUN
    }

    /// Whether most of a result would be out of the cache by the end of the sweep, and can as well be written past it.
    fn leaves_cache(&self, view: &View, place: &Place) -> bool {
        let read = || self.sweep.steps.iter().flat_map(|step| step.from.iter().chain(&step.with));
        let arrays = || {
            read().filter_map(|read| if let Home::Array(array, ..) = read.home { Some((array, read)) } else { None })
        };
        let bytes = self.array_bytes(place);
        let all = arrays().fold(bytes, |all, (_, read)| all.saturating_add(self.array_bytes(read)));
        // A smaller result, or one of a sweep that fits in the cache, is better left there for whatever reads it next.
        bytes >= 12 << 20
            && all >= 24 << 20
            && self.run(view, place).0 * place.size >= 2048
            && self.tile_bytes(place) <= LARGEST_TILE
            && arrays().all(|(array, _)| array != view.array)
    }

    /// Makes room for a block in its buffer.
    pub fn reserve(&mut self, place: &Place) {
        if let Home::Buffer(buffer) = place.home {
            self.sweep.buffers[buffer] = self.sweep.buffers[buffer].max(self.tile_bytes(place));
        }
    }

    pub fn push(&mut self, action: Action, from: Track, with: Option<Track>, to: &Track, also: Option<&Track>) {
        for read in [Some(&from), with.as_ref()].into_iter().flatten() {
            // Only when it is read, since a result that goes straight to an array needs no room.
            self.reserve(&read.place);
            if let Home::Buffer(buffer) = read.place.home {
                self.free.extend(read.writer.map(|_| buffer));
            }
        }
        let (with, also) = (with.map(|with| with.place), also.map(|also| also.place.clone()));
        self.sweep.steps.push(Step { action, from: Some(from.place), with, to: to.place.clone(), also });
    }

    fn copy(&mut self, from: Track, turn: usize) -> Track {
        let to = self.block(from.place.size, from.place.pooled, turn);
        self.push(Action::Copy(Copier::new(self.isa, from.place.size)), from, None, &to, None);
        to
    }

    pub fn turn(&mut self, from: Track, turn: usize) -> Track {
        if from.place.turn == turn { from } else { self.copy(from, turn) }
    }

    /// The same block, in a buffer.
    pub fn buffered(&mut self, track: Track) -> Track {
        if let Home::Array(..) = track.place.home { self.copy(track, 0) } else { track }
    }

    /// Reads a source, for a step that wants cells of `size` bytes.
    pub fn load(&mut self, source: &Source, pooled: u32, size: usize) -> Track {
        let track = match &source.origin {
            Origin::View(view, size) => {
                let track = Self::in_place(view, *size, pooled);
                // A map must not read the very cells that it writes.
                let direct = self.stream(view, &track.place) && view.array != Array::Output;
                if direct { track } else { self.copy(track, 0) }
            }
            Origin::Field(field) => {
                let size = source.stages.first().map_or(size, |stage| stage.map.from_size);
                let to = Place::new(Home::Buffer(self.new_buffer(0)), size, pooled);
                self.sweep.steps.push(Step {
                    action: Action::Field(field.clone()),
                    from: None,
                    with: None,
                    to: to.clone(),
                    also: None,
                });
                Track { place: to, writer: None }
            }
        };
        self.maps(track, &source.stages)
    }

    /// Reads a map's second operand. Where that is the same for many channels, one cell stands for them.
    fn operand(&mut self, source: &Source, pooled: u32, map: &Map) -> Track {
        if let (Origin::View(view, size), [], true) = (&source.origin, &source.stages[..], map.broadcasts) {
            let track = Self::in_place(view, *size, pooled);
            if self.alike(view, &track.place) >= LONG_RUN {
                return track;
            }
        }
        let mut track = self.load(source, pooled, map.with_size);
        if let (Origin::Field(field), [], true) = (&source.origin, &source.stages[..], map.broadcasts) {
            let flat = field.constant_from();
            if product(self.lengths(&track.place).skip(flat).map(|(_, tile)| tile)) >= LONG_RUN {
                track.place.flat = flat;
                self.sweep.steps.last_mut().expect("it writes the field").to.flat = flat;
            }
        }
        track
    }

    fn maps(&mut self, track: Track, stages: &[Stage]) -> Track {
        stages.iter().fold(track, |from, Stage { map, with }| {
            assert_eq!(from.place.size, map.from_size, "a map reads what the step before it wrote");
            let with = with.as_ref().map(|source| self.operand(source, from.place.pooled, map));
            assert_eq!(with.as_ref().map_or(0, |with| with.place.size), map.with_size, "a map has its operand");
            let to = self.block(map.to_size, from.place.pooled, 0);
            self.sweep.cycles += self.tile_bytes(&to.place) as f32 * self.sweep.tiling.len() as f32 / 32.0;
            self.push(Action::Map(map.clone()), from, with, &to, None);
            to
        })
    }

    /// Whether the dims of an array from `dim` on are one line of a tile's block.
    fn is_line(&self, place: &Place, dim: usize) -> bool {
        let Home::Array(_, _, strides) = &place.home else { return true };
        let mut dims = self.lengths(place).zip(strides).skip(dim).rev();
        let next = |bytes: usize, ((len, _), &stride)| (len == 1 || stride == bytes as isize).then_some(bytes * len);
        dims.try_fold(place.size, next).is_some()
    }

    /// A block that a pass can read.
    pub fn fit(&mut self, from: Track, pass: &Pass, turn: usize) -> Track {
        match pass.line() {
            Some(dim) if !self.is_line(&from.place, dim) => self.copy(from, 0),
            _ => self.turn(from, if pass.turned { turn } else { 0 }),
        }
    }

    /// The action of a pass that is a stencil. `tag` says what one tap along a dim adds to a tag.
    pub fn stencil(&self, pass: &Pass, stencils: &Stencils, constant: Constant, tag: impl Fn(usize) -> i64) -> Action {
        let (Sweep { axes, tiling, .. }, mut dims, mut line) = (&self.sweep, &pass.dims[..], None);
        if let (Method::Shuffled(vectors) | Method::RollingShuffled(vectors), &[ref outer @ .., dim]) =
            (pass.method, dims)
        {
            let (axis, extent, inner) =
                (&axes[dim], tiling.extents[dim], product(axes[dim + 1..].iter().map(|axis| axis.len)));
            let cut = Line { axis, inner, size: stencils.size, lanes: stencils.across.lanes() };
            let mut groups: Vec<(Range<usize>, _)> = Vec::new();
            for start in (0..axis.count).step_by(extent) {
                let alike = axis.first_alike(&(start..axis.count.min(start + extent)));
                if groups.iter().all(|(known, _)| *known != alike) {
                    groups.push((alike.clone(), cut.groups(&alike, vectors, tag(dim))));
                }
            }
            (dims, line) = (outer, Some(ShuffledDim { dim, groups }));
        }
        let slide = pass.slide().map(|place| {
            let kernels = match pass.method {
                Method::Rolling => &stencils.slides.rolling,
                Method::RollingShuffled(_) => &stencils.slides.rolling_shuffled,
                Method::Blocks => &stencils.slides.blocks,
                _ => &stencils.slides.doubling,
            };
            dims = &dims[..place];
            SlideDim {
                dim: pass.dims[place],
                method: pass.method,
                kernels: kernels.clone().expect("the router has looked"),
            }
        });
        let dims = dims.iter().map(|&dim| StencilDim { dim, segments: axes[dim].segments(), tag: tag(dim) }).collect();
        Action::Stencil(Box::new(StencilStep { stencils: stencils.clone(), dims, slide, line, constant }))
    }

    /// Pools some dims with a monoid. Only a scan across its dim can have a gate.
    pub fn pass(&mut self, from: Track, gate: Option<Track>, pass: &Pass, reducer: &Reducer) -> Track {
        let action = match pass.method {
            Method::Scan(method) => {
                let kernel = self.sweep.axes[pass.dims[0]].sliding().filter(|_| method == ScanMethod::Ladder);
                let ladder = kernel.map(|sliding| Ladder::new(sliding.kernel, reducer.idempotent));
                let bytes = match method {
                    ScanMethod::Ladder => ladder.as_ref().map_or(0, |ladder| (ladder.rungs + 1) * RUNG_BYTES),
                    ScanMethod::Across | ScanMethod::Lines => 0,
                    ScanMethod::Wrapped => self.tile_bytes(&from.place) / 2,
                    ScanMethod::Stacked => self.tile_bytes(&from.place).saturating_mul(2),
                };
                let spare = [self.new_buffer(bytes), self.new_buffer(bytes)];
                let copier = Copier::new(self.isa, reducer.size);
                Action::Scan(Box::new(ScanStep {
                    dim: pass.dims[0],
                    method,
                    reducer: reducer.clone(),
                    copier,
                    ladder,
                    spare,
                }))
            }
            _ => self.stencil(pass, &reducer.stencils, Constant::Bits(0), |_| 0),
        };
        self.pool(action, from, gate, pass, reducer.size)
    }

    /// Adds the step of a pass, whose results have `size` bytes.
    pub fn pool(&mut self, action: Action, from: Track, gate: Option<Track>, pass: &Pass, size: usize) -> Track {
        let pooled = pass.dims.iter().fold(from.place.pooled, |pooled, dim| pooled | 1 << dim);
        let to = self.block(size, pooled, from.place.turn);
        self.push(action, from, gate, &to, None);
        to
    }

    /// Writes the fractional windows of a sink, along the dims that are not pooled yet from their cells.
    pub fn select(&mut self, track: Track, selector: Selector, sink: &Sink) {
        let array = Self::in_place(&sink.view, track.place.size, Place::WINDOWS);
        let selection = sink.select.clone().expect("the windows are fractional");
        self.push(Action::Select(selector, selection), track, None, &array, None);
    }

    /// Writes a block whose every dim is pooled.
    pub fn store(&mut self, track: Track, sink: &Sink) {
        let mut track = self.turn(track, 0);
        // The dims that no pass has touched have the same range on both sides.
        track.place.pooled = Place::WINDOWS;
        let mut track = self.maps(track, &sink.stages);
        if sink.select.is_some() {
            // The maximum of one cell copies it.
            let selector =
                with_bits!(track.place.size, T => Selector::new::<Max<T>>(self.isa); 1 u8, 2 i16, 4 i32, 8 i64);
            return self.select(track, selector, sink);
        }
        let array = Self::in_place(&sink.view, track.place.size, Place::WINDOWS);
        if let Some(bypass) = Bypass::new(self.isa).filter(|_| self.leaves_cache(&sink.view, &array.place)) {
            self.sweep.cycles += self.array_bytes(&array.place) as f32 / 16.0;
            let track = self.buffered(track);
            return self.push(Action::Bypass(bypass), track, None, &array, None);
        }
        let long_runs = self.stream(&sink.view, &array.place);
        let can_write = |step: usize| match &self.sweep.steps[step].action {
            Action::Copy(_) => true,
            Action::Stencil(stencil) => {
                stencil.contiguous_dim().map_or(long_runs, |dim| self.is_line(&array.place, dim))
            }
            _ => long_runs,
        };
        if !track.writer.is_some_and(can_write) {
            track = self.copy(track, 0);
        }
        // The step that wrote the block writes the array instead.
        let step = &mut self.sweep.steps[track.writer.expect("it was written, or has just been copied")];
        match (&track.place.home, &step.to.home) {
            (Home::Buffer(ours), Home::Buffer(first)) if ours == first => step.to = array.place,
            _ => step.also = Some(array.place),
        }
    }
}
