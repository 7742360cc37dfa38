//! Writes a sweep's steps, and gives their blocks buffers.

use super::flow::{Origin, Sink, Source, Stage, View};
use super::route::{Method, Pass, ScanMethod, product};
use super::step::{Action, Array, Home, Place, ScanStep, StencilDim, StencilStep, Step, Sweep};
use super::tiling::Tiling;
use crate::geometry::Axis;
use crate::kernel::listed::put_and_get;
use crate::kernel::monoid::Reducer;
use crate::kernel::transpose::Copier;
use crate::simd::Isa;
use std::sync::atomic::{AtomicU64, Ordering};

/// A run of fewer contiguous cells than this is not worth reading or writing in place.
const SHORT_RUN: usize = 16;
/// An array of fewer bytes than this is likely in cache already.
const STREAMED: usize = 8 << 20;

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
    pub fn new(axes: Vec<Axis>, tiling: Tiling, cycles: f32, isa: Isa) -> Self {
        static SWEEPS: AtomicU64 = AtomicU64::new(1);
        let id = SWEEPS.fetch_add(1, Ordering::Relaxed);
        let sweep =
            Sweep { id, axes, tiling, steps: vec![], buffers: vec![], cycles, streams: [None, None], totals: None };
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
        product(self.lengths(place).map(|(_, tile)| tile).chain([place.size]))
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

    fn new_buffer(&mut self, bytes: usize) -> usize {
        self.sweep.buffers.push(bytes);
        self.sweep.buffers.len() - 1
    }

    /// A block for the next step to write.
    pub fn block(&mut self, size: usize, pooled: u32, turn: usize) -> Track {
        let buffer = self.free.pop().unwrap_or_else(|| self.new_buffer(0));
        Track { place: Place { home: Home::Buffer(buffer), size, pooled, turn }, writer: Some(self.sweep.steps.len()) }
    }

    /// A block of an array, where it is.
    pub fn in_place(view: &View, size: usize, pooled: u32) -> Track {
        let strides = view.strides.iter().map(|stride| stride.wrapping_mul(size as isize)).collect();
        Track {
            place: Place { home: Home::Array(view.array, view.offset * size as isize, strides), size, pooled, turn: 0 },
            writer: None,
        }
    }

    /// Notes that the sweep goes through an array as its input (0) or output (1). Returns whether its runs are long.
    fn stream(&mut self, side: usize, view: &View, place: &Place) -> bool {
        let (run, whole) = self.run(view, place);
        let bytes = product(self.lengths(place).map(|(whole, _)| whole).chain([place.size]));
        self.sweep.cycles += bytes as f32 / 16.0;
        if whole && bytes >= STREAMED {
            self.sweep.streams[side].get_or_insert_with(|| place.clone());
        }
        whole || run >= SHORT_RUN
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
                let direct = self.stream(0, view, &track.place) && view.array != Array::Output;
                if direct { track } else { self.copy(track, 0) }
            }
            Origin::Field(field) => {
                let size = source.stages.first().map_or(size, |stage| stage.map.from_size);
                let to = Place { home: Home::Buffer(self.new_buffer(0)), size, pooled, turn: 0 };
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

    fn maps(&mut self, track: Track, stages: &[Stage]) -> Track {
        stages.iter().fold(track, |from, Stage { map, with }| {
            assert_eq!(from.place.size, map.from_size, "a map reads what the step before it wrote");
            let with = with.as_ref().map(|source| self.load(source, from.place.pooled, map.with_size));
            assert_eq!(with.as_ref().map_or(0, |with| with.place.size), map.with_size, "a map has its operand");
            let to = self.block(map.to_size, from.place.pooled, 0);
            self.sweep.cycles += self.tile_bytes(&to.place) as f32 * self.sweep.tiling.len() as f32 / 32.0;
            self.push(Action::Map(map.clone()), from, with, &to, None);
            to
        })
    }

    /// Pools some dims with a monoid.
    pub fn pass(&mut self, from: Track, pass: &Pass, reducer: &Reducer) -> Track {
        let action = match pass.method {
            Method::Stencil => {
                let dims =
                    pass.dims.iter().map(|&dim| StencilDim { dim, segments: self.sweep.axes[dim].segments(), tag: 0 });
                Action::Stencil(StencilStep { kernel: reducer.stencil.clone(), dims: dims.collect() })
            }
            Method::Scan(method) => {
                let bytes = match method {
                    ScanMethod::Across | ScanMethod::Lines => 0,
                    ScanMethod::Wrapped => self.tile_bytes(&from.place) / 2,
                    ScanMethod::Stacked => self.tile_bytes(&from.place).saturating_mul(2),
                };
                let spare = [self.new_buffer(bytes), self.new_buffer(bytes)];
                let copier = Copier::new(self.isa, reducer.size);
                Action::Scan(Box::new(ScanStep { dim: pass.dims[0], method, reducer: reducer.clone(), copier, spare }))
            }
        };
        let pooled = pass.dims.iter().fold(from.place.pooled, |pooled, dim| pooled | 1 << dim);
        let to = self.block(reducer.size, pooled, from.place.turn);
        self.push(action, from, None, &to, None);
        to
    }

    /// Writes a block whose every dim is pooled.
    pub fn store(&mut self, track: Track, sink: &Sink) {
        let mut track = self.turn(track, 0);
        // The dims that no pass has touched have the same range on both sides.
        track.place.pooled = Place::WINDOWS;
        let mut track = self.maps(track, &sink.stages);
        let array = Self::in_place(&sink.view, track.place.size, Place::WINDOWS);
        if let Some(select) = &sink.select {
            let kernel = put_and_get(track.place.size).1;
            return self.push(Action::Select(kernel, select.clone()), track, None, &array, None);
        }
        let long_runs = self.stream(1, &sink.view, &array.place);
        if !track.writer.is_some_and(|step| long_runs || matches!(self.sweep.steps[step].action, Action::Copy(_))) {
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
