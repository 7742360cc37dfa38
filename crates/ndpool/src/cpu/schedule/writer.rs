//! Writes the steps of a pass, and gives buffers to the blocks between them.

use super::maps::{MapTree, Sink, Sinks, dtype_of};
use super::{Loops, Scheduler};
use crate::cpu::simd::{CAN_PREFETCH, Isa, NonTemporal};
use crate::cpu::tile::copy::{CopyStep, NON_TEMPORAL};
use crate::cpu::tile::location::{Location, Storage};
use crate::cpu::tile::map::Map;
use crate::cpu::tile::padding::{PadStep, PaddedDim};
use crate::cpu::tile::pass::{CACHE_PROBE, PREFETCH, Stream, TiledPass, Tiling};
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tile::step::{Action, Step, Writes};
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::Tuning;
use crate::geometry::{Axis, cell_shape, product, window_shape};
use crate::ir::{Leaf, Padded, Table, View};
use crate::op::{Operand, Tree};

/// A tile's values between two steps.
#[derive(Clone)]
pub(crate) struct Block {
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
pub(crate) struct Access {
    pub view: View,
    pub shape: Vec<usize>,
    pub writes: bool,
}

pub(crate) struct Writer<'a> {
    pub pass: TiledPass,
    pub tuning: &'a Tuning,
    pub isa: Isa,
    loops: &'static Loops,
    free_buffers: Vec<usize>,
    pub accesses: Vec<Access>,
    /// Whether its main loop goes through its arrays in order as it computes. Prefetching the next tile then
    /// only gets in its way.
    pub is_sequential: bool,
    /// The fields of the windows' state, once they are pooled.
    state: Vec<Block>,
}

impl<'a> Writer<'a> {
    pub fn new(axes: Vec<Axis>, tiling: Tiling, cycles: f32, scheduler: &Scheduler<'a>) -> Self {
        Self {
            pass: TiledPass::new(axes, tiling, cycles),
            tuning: scheduler.tuning,
            isa: scheduler.isa,
            loops: scheduler.loops,
            free_buffers: Vec::new(),
            accesses: Vec::new(),
            is_sequential: false,
            state: Vec::new(),
        }
    }

    /// The length of each dim of a block: in the whole array, and at most in a tile.
    pub fn lengths(&self, pooled: u32) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        let dims = self.pass.axes.iter().zip(&self.pass.tiling.extents).enumerate();
        dims.map(move |(dim, (axis, &extent))| {
            if pooled >> dim & 1 == 1 { (axis.count, extent) } else { (axis.len, axis.max_cells_with_halo(extent)) }
        })
    }

    pub fn tile_bytes(&self, location: &Location) -> usize {
        product(
            self.lengths(location.pooled).take(location.broadcast_from).map(|(_, tile)| tile).chain([location.size]),
        )
    }

    pub fn array_bytes(&self, location: &Location) -> usize {
        product(self.lengths(location.pooled).map(|(whole, _)| whole).chain([location.size]))
    }

    /// The cells of a tile that are contiguous in `view`, and whether that is all of them.
    fn run(&self, view: &View, pooled: u32) -> (usize, bool) {
        let mut run = 1;
        let mut whole = true;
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
    pub fn is_line(&self, location: &Location, dim: usize) -> bool {
        let Storage::Array(_, _, strides) = &location.storage else { return true };
        let mut dims = self.lengths(location.pooled).zip(strides).skip(dim).rev();
        let next = |bytes: usize, ((len, _), &stride)| (len == 1 || stride == bytes as isize).then_some(bytes * len);
        dims.try_fold(location.size, next).is_some()
    }

    /// Whether the dims of a block from `dim` on are contiguous in each tile.
    pub fn is_dense(&self, location: &Location, dim: usize) -> bool {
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

    /// Notes that the pass goes through an array, which may be worth prefetching. Returns whether its runs are long.
    fn stream(&mut self, view: &View, location: &Location) -> bool {
        let tuning = self.tuning;
        let memory = &self.tuning.memory;
        let (run, whole) = self.run(view, location.pooled);
        let bytes = self.array_bytes(location);
        self.pass.cycles += bytes as f32 / memory.bytes_per_cycle;
        let suits = run * location.size >= memory.shortest_prefetched_run
            && self.tile_bytes(location) <= memory.largest_prefetched_tile;
        let suits = suits && !self.is_sequential;
        let always = tuning.takes(PREFETCH, suits && bytes >= memory.streamed);
        let may_be_cold = suits && bytes >= memory.smallest_prefetched && tuning.allows(PREFETCH);
        let known = self.pass.streams.iter().any(|stream| stream.location == *location);
        let has_room = CAN_PREFETCH && !known && self.pass.streams.len() < Prefetcher::STREAMS;
        if has_room && (always || tuning.takes(CACHE_PROBE, may_be_cold)) {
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
        let memory = &self.tuning.memory;
        let bytes = self.array_bytes(location);
        let pays = memory.non_temporal
            && !self.is_sequential
            && self.pass.cycles <= memory.non_temporal_cycles * bytes as f32
            && bytes >= memory.smallest_non_temporal
            && arrays().fold(bytes, |all, (_, read)| all.saturating_add(self.array_bytes(read)))
                >= memory.smallest_non_temporal_pass
            && self.run(view, location.pooled).0 * location.size >= memory.shortest_non_temporal_run
            && self.tile_bytes(location) <= memory.largest_prefetched_tile
            && arrays().all(|(array, _)| array != view.array);
        NonTemporal::new(self.isa).filter(|_| self.tuning.takes(NON_TEMPORAL, pays))
    }

    /// Makes room for a block in its buffer.
    fn reserve(&mut self, location: &Location) {
        if let Storage::Buffer(buffer) = location.storage {
            self.pass.buffers[buffer] = self.pass.buffers[buffer].max(self.tile_bytes(location));
        }
    }

    pub fn push(
        &mut self,
        action: Box<dyn Action>,
        src: Block,
        src2: Option<Block>,
        dst: &Block,
        dst2: Option<&Block>,
    ) {
        for read in [Some(&src), src2.as_ref()].into_iter().flatten() {
            // Only when it is read, since a result that goes straight to an array needs no room.
            self.reserve(&read.location);
            if let Storage::Buffer(buffer) = read.location.storage {
                self.free_buffers.extend(read.writer.map(|_| buffer));
            }
        }
        let src2 = src2.map(|block| block.location);
        let dst2 = dst2.map(|block| block.location.clone());
        self.pass.steps.push(Step { action, src: Some(src.location), src2, dst: dst.location.clone(), dst2 });
    }

    pub fn copy(&mut self, src: Block, transposed_at: usize) -> Block {
        let dst = self.block(src.location.size, src.location.pooled, transposed_at);
        let copier = Copier::new(self.isa, src.location.size);
        let transposes = src.location.transposed_at != transposed_at;
        self.push(Box::new(CopyStep { copier, transposes }), src, None, &dst, None);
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
                let touched = Location { size: map.src_size + map.src2_size + map.dst_size, ..dst.location.clone() };
                self.pass.cycles +=
                    self.mapping_cycles(self.tile_bytes(&touched) as f32 * self.pass.tiling.len() as f32);
                self.push(Box::new(map.clone()), src, src2, &dst, None);
                dst
            }
        }
    }

    /// Applies a map of one operand to a block, in whatever layout that has.
    pub fn map(&mut self, map: &Map, src: Block) -> Block {
        let dst = self.block(map.dst_size, src.location.pooled, src.location.transposed_at);
        self.push(Box::new(map.clone()), src, None, &dst, None);
        dst
    }

    /// The cycles of a map that loads and stores these bytes in the cache.
    fn mapping_cycles(&self, bytes: f32) -> f32 {
        self.tuning.memory.mapped_vector_cycles * bytes / self.isa.vector_bytes() as f32
    }

    fn table(&mut self, table: &Table, pooled: u32, size: usize, broadcast_from: usize) -> Block {
        let dst = Location { broadcast_from, ..Location::new(Storage::Buffer(self.new_buffer(0)), size, pooled) };
        self.pass.steps.push(Step {
            action: Box::new(table.clone()),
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
                Some(dims) => (self.loops.store_fractional)(&mut self, block, view, dims),
            }
        }
        self.into_pass()
    }

    /// Ends a pass that has stored all its results.
    pub fn into_pass(self) -> (TiledPass, Vec<Access>) {
        (self.pass, self.accesses)
    }

    /// Stores a block whose every dim is pooled.
    fn store(&mut self, mut block: Block, view: &View) {
        assert_eq!(block.location.size, view.ty.size(), "a result has the size of its array's cells");
        let array = self.in_place(view, Location::WINDOWS, true);
        if let Some(non_temporal) = self.non_temporal(view, &array.location) {
            self.pass.cycles += self.array_bytes(&array.location) as f32 / self.tuning.memory.bytes_per_cycle;
            let block = self.buffered(block);
            return self.push(Box::new(non_temporal), block, None, &array, None);
        }
        let long_runs = self.stream(view, &array.location);
        let can_write = |step: usize| match self.pass.steps[step].action.writes() {
            Writes::Anywhere => true,
            Writes::LongRuns => long_runs,
            Writes::Lines(dim) => self.is_line(&array.location, dim),
            Writes::DenseLines(dim) => long_runs && self.is_dense(&array.location, dim),
            Writes::Listed => false,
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
        Table::Ones => None,
    };
    last.map_or(1, |dim| dim + 1)
}

impl Writer<'_> {
    /// Copies a tile of a padded array into a buffer. In a backward pass, that has a value for each window.
    pub(crate) fn pad(&mut self, padded: &Padded, pooled: u32) -> Block {
        let shape = if pooled == Location::CELLS { cell_shape(&self.pass.axes) } else { window_shape(&self.pass.axes) };
        let (src, step) = self.through_extensions(padded, padded.source_shape(&shape), pooled);
        let dst = self.block(padded.view.ty.size(), pooled, 0);
        // Nothing hides the wait for memory during a copy, and the next step has to read the cells again.
        let bytes = self.array_bytes(&dst.location) as f32;
        self.pass.cycles += 2.0 * bytes / self.tuning.memory.bytes_per_cycle + self.mapping_cycles(bytes);
        self.push(Box::new(step), src, None, &dst, None);
        dst
    }

    /// For a view of this shape: its block, which does not move along the extended dims, and the step that does.
    pub fn through_extensions(
        &mut self,
        Padded { view, extensions, constant }: &Padded,
        shape: Vec<usize>,
        pooled: u32,
    ) -> (Block, PadStep) {
        let size = view.ty.size();
        let mut still = view.clone();
        let dims = extensions.iter().enumerate().filter_map(|(dim, extension)| {
            let extension = (*extension)?;
            let stride = std::mem::take(&mut still.strides[dim]) * size as isize;
            Some(PaddedDim { dim, extension, len: shape[dim], stride })
        });
        let step = PadStep {
            dims: dims.collect(),
            constant: constant.bits(dtype_of(view.ty)),
            copier: Copier::new(self.isa, size),
        };
        self.accesses.push(Access { view: view.clone(), shape, writes: false });
        (Block::in_array(&still, pooled), step)
    }
}
