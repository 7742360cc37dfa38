//! Writes the steps of a pass, and gives buffers to the blocks between them.

use super::doubling::BufferedDoubling;
use super::groups::Line;
use super::loops::{Algorithm, ScanAlgorithm, Stage};
use super::maps::{MapTree, Sink, Sinks};
use super::steps::{
    Action, Constant, Location, ScanStep, ShuffledDim, SlideDim, StencilDim, StencilStep, Step, Storage, Stream,
    TiledPass,
};
use super::tiling::Tiling;
use crate::cpu::kernel::compiled::{Reducer, Scan, Stencils};
use crate::cpu::kernel::loops::fractional::FractionalKernels;
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::loops::transpose::Copier;
use crate::cpu::kernel::numbers::dispatch::with_bits;
use crate::cpu::kernel::prefetch::Prefetcher;
use crate::cpu::kernel::reducers::monoids::Max;
use crate::cpu::simd::{CAN_PREFETCH, Isa, NonTemporal};
use crate::cpu::tuning::{Choice, ROUND_BYTES, Tuning};
use crate::geometry::{Axis, Footprint, cell_shape, product};
use crate::ir::{FractionalDim, Leaf, Table, View};
use crate::op::{Operand, Tree};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A tile's values between two steps.
#[derive(Clone)]
pub(super) struct Block {
    pub location: Location,
    /// The step that wrote it, if only one step will read it. Its buffer is then free once that has.
    writer: Option<usize>,
}

impl Block {
    /// A block of an array, where it is. Unlike [`Writer::in_place`], it is not checked against the pass's shape.
    pub fn in_array(view: &View, pooled: u32) -> Self {
        let size = view.ty.size();
        let strides = view.strides.iter().map(|stride| stride.wrapping_mul(size as isize)).collect();
        Self {
            location: Location::new(Storage::Array(view.array, view.offset * size as isize, strides), size, pooled),
            writer: None,
        }
    }
}

/// What a pass reads or writes of an array.
pub(super) struct Access {
    pub view: View,
    pub shape: Vec<usize>,
    pub writes: bool,
}

pub(super) struct Writer<'a> {
    pub pass: TiledPass,
    pub tuning: &'a Tuning,
    isa: Isa,
    free_buffers: Vec<usize>,
    pub accesses: Vec<Access>,
    /// Whether its main loop goes through its arrays in order as it computes. Prefetching the next tile then
    /// only gets in its way.
    pub is_sequential: bool,
    /// The fields of the windows' state, once they are pooled.
    state: Vec<Block>,
}

impl<'a> Writer<'a> {
    pub fn new(axes: Vec<Axis>, tiling: Tiling, cycles: f32, isa: Isa, tuning: &'a Tuning) -> Self {
        static PASSES: AtomicU64 = AtomicU64::new(1);
        let pass = TiledPass {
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
        };
        Self {
            pass,
            tuning,
            isa,
            free_buffers: Vec::new(),
            accesses: Vec::new(),
            is_sequential: false,
            state: Vec::new(),
        }
    }

    /// The length of each dim of a block: in the whole array, and at most in a tile.
    fn lengths(&self, pooled: u32) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        let dims = self.pass.axes.iter().zip(&self.pass.tiling.extents).enumerate();
        dims.map(move |(dim, (axis, &extent))| {
            if pooled >> dim & 1 == 1 { (axis.count, extent) } else { (axis.len, axis.max_cells_with_halo(extent)) }
        })
    }

    fn tile_bytes(&self, location: &Location) -> usize {
        product(
            self.lengths(location.pooled).take(location.broadcast_from).map(|(_, tile)| tile).chain([location.size]),
        )
    }

    pub fn array_bytes(&self, location: &Location) -> usize {
        product(self.lengths(location.pooled).map(|(whole, _)| whole).chain([location.size]))
    }

    /// The cells of a tile that are contiguous in `view`, and whether that is all of them.
    fn run(&self, view: &View, pooled: u32) -> (usize, bool) {
        let (mut run, mut whole) = (1, true);
        for ((_, tile), &stride) in self.lengths(pooled).zip(&view.strides).rev() {
            whole &= tile == 1 || stride == run as isize;
            run *= if whole { tile } else { 1 };
        }
        (run, whole)
    }

    /// Whether one cell of `view` serves a long run of a tile.
    pub fn is_long_broadcast(&self, view: &View, pooled: u32) -> bool {
        let broadcast = self.lengths(pooled).zip(&view.strides).rev().take_while(|&(_, &stride)| stride == 0);
        product(broadcast.map(|((_, tile), _)| tile)) >= self.tuning.memory.long_run
    }

    /// Whether the dims of a block from `dim` on are contiguous in the whole array.
    fn is_line(&self, location: &Location, dim: usize) -> bool {
        let Storage::Array(_, _, strides) = &location.storage else { return true };
        let mut dims = self.lengths(location.pooled).zip(strides).skip(dim).rev();
        let next = |bytes: usize, ((len, _), &stride)| (len == 1 || stride == bytes as isize).then_some(bytes * len);
        dims.try_fold(location.size, next).is_some()
    }

    /// Whether they are contiguous in each tile too.
    fn is_dense(&self, location: &Location, dim: usize) -> bool {
        let is_whole = |dim: usize| {
            let axis = &self.pass.axes[dim];
            self.pass.tiling.extents[dim] == axis.count
                && (location.is_pooled(dim) || axis.cells_with_halo(&(0..axis.count)) == (0..axis.len))
        };
        matches!(location.storage, Storage::Buffer(_))
            || (self.is_line(location, dim) && (dim + 1..self.pass.axes.len()).all(is_whole))
    }

    pub fn new_buffer(&mut self, bytes: usize) -> usize {
        self.pass.buffers.push(bytes);
        self.pass.buffers.len() - 1
    }

    /// A block for the next step to write.
    pub fn block(&mut self, size: usize, pooled: u32, transposed_at: usize) -> Block {
        let buffer = self.free_buffers.pop().unwrap_or_else(|| self.new_buffer(0));
        let location = Location { transposed_at, ..Location::new(Storage::Buffer(buffer), size, pooled) };
        Block { location, writer: Some(self.pass.steps.len()) }
    }

    /// A block of an array, where it is.
    pub fn in_place(&mut self, view: &View, pooled: u32, writes: bool) -> Block {
        self.accesses.push(Access {
            view: view.clone(),
            shape: self.lengths(pooled).map(|(whole, _)| whole).collect(),
            writes,
        });
        Block::in_array(view, pooled)
    }

    /// A mask for van Herk's loop to skip rows by. Nothing is then prefetched, since most rows may be skipped.
    pub fn row_mask(&mut self, mask: &View) -> Block {
        self.pass.streams.clear();
        self.pass.rules.push(Choice::RowMask);
        self.in_place(mask, Location::CELLS, false)
    }

    /// Notes that the pass goes through an array, which may be worth prefetching. Returns whether its runs are long.
    fn stream(&mut self, view: &View, location: &Location) -> bool {
        let (tuning, memory) = (self.tuning, &self.tuning.memory);
        let ((run, whole), bytes) = (self.run(view, location.pooled), self.array_bytes(location));
        self.pass.cycles += bytes as f32 / memory.bytes_per_cycle;
        let suits = run * location.size >= memory.shortest_prefetched_run
            && self.tile_bytes(location) <= memory.largest_prefetched_tile;
        let suits = suits && !self.is_sequential;
        let always = tuning.takes(Choice::Prefetch, suits && bytes >= memory.streamed);
        let may_be_cold = suits && bytes >= memory.smallest_prefetched && tuning.allows(Choice::Prefetch);
        let known = self.pass.streams.iter().any(|stream| stream.location == *location);
        let has_room = CAN_PREFETCH && !known && self.pass.streams.len() < Prefetcher::STREAMS;
        if has_room && (always || tuning.takes(Choice::CacheProbe, may_be_cold)) {
            self.pass.streams.push(Stream { location: location.clone(), probed: !always });
        }
        whole || run >= memory.short_run
    }

    /// Non-temporal stores, if most of a result would be out of the cache by the end of the pass anyway.
    fn non_temporal(&self, view: &View, location: &Location) -> Option<NonTemporal> {
        let read = || self.pass.steps.iter().flat_map(|step| step.src.iter().chain(&step.src2));
        let arrays = || {
            read().filter_map(
                |read| if let Storage::Array(array, ..) = read.storage { Some((array, read)) } else { None },
            )
        };
        let (memory, bytes) = (&self.tuning.memory, self.array_bytes(location));
        let pays = memory.non_temporal
            && !self.is_sequential
            && self.pass.cycles <= memory.non_temporal_cycles * bytes as f32
            && bytes >= memory.smallest_non_temporal
            && arrays().fold(bytes, |all, (_, read)| all.saturating_add(self.array_bytes(read)))
                >= memory.smallest_non_temporal_pass
            && self.run(view, location.pooled).0 * location.size >= memory.shortest_non_temporal_run
            && self.tile_bytes(location) <= memory.largest_prefetched_tile
            && arrays().all(|(array, _)| array != view.array);
        NonTemporal::new(self.isa).filter(|_| self.tuning.takes(Choice::NonTemporal, pays))
    }

    /// Makes room for a block in its buffer.
    fn reserve(&mut self, location: &Location) {
        if let Storage::Buffer(buffer) = location.storage {
            self.pass.buffers[buffer] = self.pass.buffers[buffer].max(self.tile_bytes(location));
        }
    }

    pub fn push(&mut self, action: Action, src: Block, src2: Option<Block>, dst: &Block, dst2: Option<&Block>) {
        for read in [Some(&src), src2.as_ref()].into_iter().flatten() {
            // Only when it is read, since a result that goes straight to an array needs no room.
            self.reserve(&read.location);
            if let Storage::Buffer(buffer) = read.location.storage {
                self.free_buffers.extend(read.writer.map(|_| buffer));
            }
        }
        let (src2, dst2) = (src2.map(|block| block.location), dst2.map(|block| block.location.clone()));
        self.pass.steps.push(Step { action, src: Some(src.location), src2, dst: dst.location.clone(), dst2 });
    }

    pub fn copier(&self, size: usize) -> Copier {
        Copier::new(self.isa, size, &self.tuning.costs)
    }

    fn copy(&mut self, src: Block, transposed_at: usize) -> Block {
        let dst = self.block(src.location.size, src.location.pooled, transposed_at);
        self.push(Action::Copy(self.copier(src.location.size)), src, None, &dst, None);
        dst
    }

    pub fn transpose(&mut self, src: Block, transposed_at: usize) -> Block {
        if src.location.transposed_at == transposed_at { src } else { self.copy(src, transposed_at) }
    }

    /// The same block, in a buffer.
    pub fn buffered(&mut self, block: Block) -> Block {
        if let Storage::Array(..) = block.location.storage { self.copy(block, 0) } else { block }
    }

    /// Computes an expression of the tile's cells or windows. If it is just a table, its entries have `size` bytes.
    pub fn load(&mut self, tree: &MapTree, pooled: u32, size: usize) -> Block {
        match tree {
            Tree::Leaf(Leaf::Load(view)) => {
                let block = self.in_place(view, pooled, false);
                // A map must not read the very cells that it writes.
                let direct = self.stream(view, &block.location) && view.array != Operand::Output.into();
                if direct { block } else { self.copy(block, 0) }
            }
            Tree::Leaf(Leaf::Padded(padded)) => self.pad(padded, pooled),
            Tree::Leaf(Leaf::Table(table, _)) => self.table(table, pooled, size, usize::MAX),
            Tree::Leaf(Leaf::State(field, _)) => {
                let mut block = self.transpose(self.state[*field].clone(), 0);
                // The dims that no loop has touched have the same range on both sides.
                block.location.pooled = Location::WINDOWS;
                block
            }
            Tree::Leaf(Leaf::Integer(..)) => unreachable!("a constant is part of its map"),
            Tree::Apply(map, first, second) => {
                let src = self.load(first, pooled, map.src_size);
                let src2 = second.as_ref().map(|second| self.second_operand(second, pooled, map));
                let sizes = (src.location.size, src2.as_ref().map_or(0, |src2| src2.location.size));
                assert_eq!(sizes, (map.src_size, map.src2_size), "a map reads what the steps before it wrote");
                let dst = self.block(map.dst_size, pooled, 0);
                let bytes = self.tile_bytes(&dst.location) as f32 * self.pass.tiling.len() as f32;
                self.pass.cycles += bytes / self.tuning.memory.mapped_bytes_per_cycle;
                self.push(Action::Map(map.clone()), src, src2, &dst, None);
                dst
            }
        }
    }

    fn table(&mut self, table: &Table, pooled: u32, size: usize, broadcast_from: usize) -> Block {
        let dst = Location { broadcast_from, ..Location::new(Storage::Buffer(self.new_buffer(0)), size, pooled) };
        self.pass.steps.push(Step {
            action: Action::Table(table.clone()),
            src: None,
            src2: None,
            dst: dst.clone(),
            dst2: None,
        });
        Block { location: dst, writer: None }
    }

    /// Computes a map's second operand. Where that is the same for many channels, one cell stands for them.
    fn second_operand(&mut self, tree: &MapTree, pooled: u32, map: &Map) -> Block {
        match tree {
            Tree::Leaf(Leaf::Load(view)) if map.broadcasts && self.is_long_broadcast(view, pooled) => {
                self.in_place(view, pooled, false)
            }
            Tree::Leaf(Leaf::Table(table, _)) if map.broadcasts => {
                let constant_from = constant_from(table);
                let long = product(self.lengths(pooled).skip(constant_from).map(|(_, tile)| tile))
                    >= self.tuning.memory.long_run;
                self.table(table, pooled, map.src2_size, if long { constant_from } else { usize::MAX })
            }
            _ => self.load(tree, pooled, map.src2_size),
        }
    }

    /// The same block, in a layout that a stage can read.
    pub fn fit(&mut self, src: Block, stage: &Stage, transposed_at: usize) -> Block {
        match stage.line() {
            Some(dim) if !self.is_line(&src.location, dim) => self.copy(src, 0),
            _ => self.transpose(src, if stage.transposed { transposed_at } else { 0 }),
        }
    }

    /// The action of a stage that is a stencil. `index_stride` says what one tap along a dim adds to a tap index.
    pub fn stencil(
        &mut self,
        stage: &Stage,
        stencils: &Stencils,
        constant: Constant,
        index_stride: impl Fn(usize) -> i64,
        footprint: Option<&Arc<Footprint>>,
    ) -> Action {
        let room = stage.slide().map(|position| {
            let axis = &self.pass.axes[stage.dims[position]];
            let lanes = match stage.algorithm {
                Algorithm::VanHerkAlong => axis.extent(),
                Algorithm::JoinedRows => axis.len + stencils.across.lanes(),
                _ => 0,
            };
            self.new_buffer(lanes * stencils.size)
        });
        let (TiledPass { axes, tiling, .. }, mut dims, mut line) = (&self.pass, &stage.dims[..], None);
        if let (Algorithm::Shuffled(vectors) | Algorithm::RollingShuffled(vectors), &[ref outer @ .., dim]) =
            (stage.algorithm, dims)
        {
            let (axis, extent, inner) = (&axes[dim], tiling.extents[dim], product(cell_shape(&axes[dim + 1..])));
            let cut = Line { axis, inner, size: stencils.size, lanes: stencils.across.lanes() };
            let mut groups: Vec<(Range<usize>, _)> = Vec::new();
            for start in (0..axis.count).step_by(extent) {
                let alike = axis.first_alike(&(start..axis.count.min(start + extent)));
                if groups.iter().all(|(known, _)| *known != alike) {
                    groups.push((alike.clone(), cut.groups(&alike, vectors, index_stride(dim))));
                }
            }
            (dims, line) = (outer, Some(ShuffledDim { dim, groups }));
        }
        let slide = stage.slide().zip(room).map(|(position, room)| {
            let kernels = match stage.algorithm {
                Algorithm::Rolling => &stencils.slides.rolling,
                Algorithm::RollingShuffled(_) => &stencils.slides.rolling_shuffled,
                Algorithm::Blocks => &stencils.slides.blocks,
                Algorithm::VanHerkAlong => &stencils.slides.van_herk_along,
                Algorithm::JoinedRows => &stencils.slides.joined_rows,
                Algorithm::Insertion => &stencils.slides.insertion,
                _ => &stencils.slides.doubling,
            };
            dims = &dims[..position];
            SlideDim {
                dim: stage.dims[position],
                room,
                kernels: kernels.clone().expect("the loop was chosen among those that exist"),
            }
        });
        let footprint = footprint.map(|footprint| footprint.arranged(dims.iter().copied().map(Some)));
        let stencil_dim =
            |&dim: &usize| StencilDim { dim, segments: axes[dim].segments(), tap_index: index_stride(dim) };
        let boxes = (0..=dims.len()).map(|outer| product(dims[..outer].iter().map(|&dim| axes[dim].max_cells())));
        let mut listed: Vec<usize> = boxes.collect();
        listed[dims.len()] = listed[dims.len()].min(footprint.as_ref().map_or(usize::MAX, Footprint::area));
        Action::Stencil(Box::new(StencilStep {
            algorithm: stage.algorithm,
            stencils: stencils.clone(),
            dims: dims.iter().map(stencil_dim).collect(),
            footprint,
            listed_taps: listed.into_iter().fold(0, usize::saturating_add),
            slide,
            line,
            constant,
        }))
    }

    /// Pools some dims with a monoid, in a layout that suits their stage. Only van Herk's loop takes a row mask, and only a scan one that is `converting` its cells or results.
    pub fn reduce(
        &mut self,
        src: Block,
        row_mask: Option<Block>,
        (stage, transposed_at): (&Stage, usize),
        reducer: &Reducer,
        converting: Option<&Scan>,
    ) -> Block {
        let gathers = stage.algorithm == Algorithm::Scan(ScanAlgorithm::VanHerk)
            && stage.transposed
            && src.location.transposed_at != transposed_at
            && converting.unwrap_or(&reducer.scan).ends.is_some_and(|ends| !ends.reads_cells)
            && self.tuning.allows(Choice::GatheringScan);
        let src = if gathers { src } else { self.fit(src, stage, transposed_at) };
        let Algorithm::Scan(algorithm) = stage.algorithm else {
            let stencils = reducer.stencils.as_ref().expect("the loop was chosen among those that exist");
            let action = self.stencil(stage, stencils, Constant::Bits(0), |_| 0, None);
            return self.pool(action, src, None, stage, reducer.size);
        };
        let dim = stage.dims[0];
        let algorithm = if self.is_dense(&src.location, dim) { algorithm } else { ScanAlgorithm::VanHerk };
        let kernel = self.pass.axes[dim].sliding().filter(|_| algorithm == ScanAlgorithm::BufferedDoubling);
        let doubling =
            kernel.map(|sliding| BufferedDoubling::new(sliding.kernel, reducer.idempotent, &self.tuning.costs));
        let states = self.tile_bytes(&Location { size: reducer.size, ..src.location.clone() });
        let bytes = match algorithm {
            ScanAlgorithm::VanHerk | ScanAlgorithm::Horizontal | ScanAlgorithm::Fill => 0,
            ScanAlgorithm::BufferedDoubling => {
                doubling.as_ref().map_or(0, |doubling| (doubling.rounds + 1) * ROUND_BYTES)
            }
            ScanAlgorithm::Wrapped => states / 2,
            ScanAlgorithm::Stacked => states.saturating_mul(2),
        };
        let first = converting.unwrap_or(&reducer.scan).clone();
        // Overlapping last vectors at most double the states of a tile's windows. A wrapped window takes a strip by itself.
        let windows = Location::new(src.location.storage.clone(), 2 * reducer.size, src.location.pooled | 1 << dim);
        let strip = first.strip * reducer.size;
        let room = self.tile_bytes(&windows).min(product([self.pass.tiling.extents[dim], strip])).max(strip);
        let (room, size) = (self.new_buffer(if first.ends.is_some() { room } else { 0 }), first.dst_size);
        let scan = ScanStep {
            dim,
            algorithm,
            first,
            room,
            reducer: reducer.clone(),
            copiers: [src.location.size, size].map(|size| self.copier(size)),
            doubling,
            spare: [self.new_buffer(bytes), self.new_buffer(bytes)],
        };
        let mut dst = self.pool(Action::Scan(Box::new(scan)), src, row_mask, stage, size);
        if gathers {
            dst.location.transposed_at = transposed_at;
            self.pass.steps.last_mut().expect("it has just been added").dst = dst.location.clone();
            self.pass.rules.push(Choice::GatheringScan);
        }
        dst
    }

    /// Adds the step of a stage, whose results have `size` bytes.
    pub fn pool(&mut self, action: Action, src: Block, row_mask: Option<Block>, stage: &Stage, size: usize) -> Block {
        let pooled = stage.dims.iter().fold(src.location.pooled, |pooled, dim| pooled | 1 << dim);
        let dst = self.block(size, pooled, src.location.transposed_at);
        self.push(action, src, row_mask, &dst, None);
        dst
    }

    /// Ends the pass: computes each sink from the fields of the windows' state, and stores it.
    pub fn finish(mut self, state: Vec<Block>, sinks: &Sinks) -> (TiledPass, Vec<Access>) {
        for (field, mut block) in state.into_iter().enumerate() {
            let leaves = sinks.list.iter().flat_map(|sink| sink.value.leaves());
            let readers = leaves.filter(|leaf| matches!(leaf, Leaf::State(read, _) if *read == field)).count();
            if readers == 0 {
                self.reserve(&block.location);
            } else if readers > 1 {
                block = Block { writer: None, ..self.transpose(block, 0) };
            }
            self.state.push(block);
        }
        for Sink { value, view } in &sinks.list {
            let block = self.load(value, Location::WINDOWS, view.ty.size());
            match &sinks.fractional {
                None => self.store(block, view),
                Some(dims) => {
                    // The maximum of one cell copies it.
                    let kernels = with_bits!(view.ty.size(), T => FractionalKernels::new::<Max<T>>(self.isa); 1 u8, 2 i16, 4 i32, 8 i64);
                    self.store_fractional(block, kernels, view, dims);
                }
            }
        }
        self.into_pass()
    }

    /// Ends a pass that has stored all its results.
    pub fn into_pass(self) -> (TiledPass, Vec<Access>) {
        (self.pass, self.accesses)
    }

    /// Stores each plane's fractional windows. Along dims that are not pooled yet, it pools them from their cells.
    pub fn store_fractional(&mut self, block: Block, kernels: FractionalKernels, view: &View, dims: &[FractionalDim]) {
        self.push(
            Action::Fractional(kernels, dims.to_vec()),
            block,
            None,
            &Block::in_array(view, Location::WINDOWS),
            None,
        );
    }

    /// Stores a block whose every dim is pooled.
    fn store(&mut self, mut block: Block, view: &View) {
        assert_eq!(block.location.size, view.ty.size(), "a result has the size of its array's cells");
        let array = self.in_place(view, Location::WINDOWS, true);
        if let Some(non_temporal) = self.non_temporal(view, &array.location) {
            self.pass.cycles += self.array_bytes(&array.location) as f32 / self.tuning.memory.bytes_per_cycle;
            let block = self.buffered(block);
            return self.push(Action::NonTemporal(non_temporal), block, None, &array, None);
        }
        let long_runs = self.stream(view, &array.location);
        let can_write = |step: usize| match &self.pass.steps[step].action {
            Action::Copy(_) => true,
            Action::Stencil(stencil) => {
                stencil.contiguous_dim().map_or(long_runs, |dim| self.is_line(&array.location, dim))
            }
            Action::Scan(scan) if scan.algorithm != ScanAlgorithm::VanHerk => {
                long_runs && self.is_dense(&array.location, scan.dim)
            }
            _ => long_runs,
        };
        if !block.writer.is_some_and(can_write) {
            block = self.copy(block, 0);
        }
        // The step that wrote the block writes the array instead.
        let step = &mut self.pass.steps[block.writer.expect("it was written, or has just been copied")];
        match (&block.location.storage, &step.dst.storage) {
            (Storage::Buffer(ours), Storage::Buffer(first)) if ours == first => step.dst = array.location,
            _ => step.dst2 = Some(array.location),
        }
    }
}

/// The first of the dims, but for the outermost, along which and inside which a table's numbers do not change.
fn constant_from(table: &Table) -> usize {
    let last = match table {
        Table::Positions(strides) => strides.iter().rposition(|&stride| stride != 0),
        Table::Origins(dims) => dims.iter().rposition(|&(_, stride)| stride != 0),
        Table::Cells { axes, .. } => axes.iter().rposition(|axis| !axis.is_identity()),
    };
    last.map_or(1, |dim| dim + 1)
}
