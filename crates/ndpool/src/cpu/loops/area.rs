//! Sums area bins along one axis, with vectors across it.
//!
//! ```text
//! for each bin, for x in 0..len:
//!     dst[bin][x] = sum(weight(bin, cell) * src[cell][x] for its cells)
//! ```
//!
//! Only a bin's first and last cell can be cut, and where the next bin starts follows from this one. So there is no table.

use super::fold::field::Field;
use crate::array::DType;
use crate::cpu::bounds::Reach;
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::{MapTree, Sinks};
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::simd::{Compiled, Kernel, Lane, Preconditions, Vector, Widths};
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::nest::{Nest, VectorCost};
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tile::scratch::Workspace;
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tuning::Choice;
use crate::geometry::{Areas, Axis, product, window_shape};
use crate::ir::Expr;
use crate::op::{Function, Monoid, Tree, Type};
use std::marker::PhantomData;

/// For the loops of all dims together.
const ALL_LOOPS: f32 = 6.0;

impl Scheduler<'_> {
    /// Takes a loop for each pooled dim, from the outermost in. `fields` are made of the values that are `merged`.
    pub(crate) fn area_fold(&mut self, axes: &[Axis], merged: &[(Expr, Monoid)], fields: &[Field], sinks: &Sinks) {
        let bytes = match merged {
            [(Tree::Apply(Function::Convert(_), cells, None), _)] if cells.ty() == DType::U8.into() => {
                Some(self.compile(cells))
            }
            _ => None,
        };
        let bin = product(axes.iter().map(Axis::max_cells).chain(fields.iter().map(Field::size).take(1)));
        if bin <= self.tuning.tiles.largest_area_bin {
            return self.tiled_area_fold(axes, fields, bytes, sinks);
        }
        // A tile has whole bins, so plain sums first make these short.
        let apart = |axis: &Axis| axis.in_two_sums().unwrap_or_else(|| [Axis::identity(axis.len), axis.clone()]).into();
        let (plain, weighted): (Vec<Axis>, Vec<Axis>) = axes.iter().map(apart).unzip::<Axis, Axis, _, _>();
        let (fields, states, merging) = self.through_states(&plain, fields);
        self.split_fold(&plain, &fields, &states);
        self.tiled_area_fold(&weighted, &merging, None, sinks);
    }

    /// `bytes` are the cells of the only field before they are converted, if they are `u8`s.
    fn tiled_area_fold(&mut self, axes: &[Axis], fields: &[Field], bytes: Option<MapTree>, sinks: &Sinks) {
        let kernels = match fields[0].ty {
            Type::Cell(DType::F32) => Widths::new::<SumAreas<f32>>(self.isa),
            Type::Cell(DType::F64) => Widths::new::<SumAreas<f64>>(self.isa),
            Type::Cell(DType::I64) => Compiled::one_lane::<SumAreas<i64>>().into(),
            Type::I128 => Compiled::one_lane::<SumAreas<i128>>().into(),
            other => unreachable!("no sum over area bins is kept in {other}"),
        };
        let size = fields[0].ty.size();
        let lanes = kernels.lanes();
        assert!(fields.iter().all(|field| field.ty == fields[0].ty), "the fields of a sum have one type");
        let pooled = || (0..axes.len()).filter(|&dim| !axes[dim].is_identity());
        // From the first dim that has too few cells inside it on, the outer dims fill the lanes.
        let inside = |dim: usize| product(axes[dim + 1..].iter().map(|axis| axis.len));
        let transposed_at =
            pooled().find(|&dim| inside(dim) < lanes.min(product(window_shape(&axes[..dim])))).unwrap_or(0);
        let cycles = ALL_LOOPS * product(axes.iter().map(|axis| axis.len.max(axis.count))) as f32 / lanes as f32;
        // The first loop reads bytes as they are, if an `f32` holds its sums exactly.
        let first = pooled().next().expect("area bins are pooled");
        let bytes = bytes.filter(|_| {
            fields[0].ty.is_real()
                && (transposed_at == 0 || first < transposed_at)
                && axes[first].areas().bin < 1 << (f32::MANTISSA_DIGITS - u8::BITS)
        });
        let held = match bytes {
            Some(_) => size.min(1 + size.saturating_mul(axes[first].count) / axes[first].len),
            None => size * fields.len(),
        };
        let mut writer = self.writer(axes, &Demands { lanes, transposed_at, ..Demands::plain(held, cycles) });
        let state = fields.iter().map(|field| {
            let mut block = writer.load(bytes.as_ref().unwrap_or(&field.cells), Location::CELLS, size);
            if bytes.is_some() {
                let sums = writer.block(size_of::<f32>(), block.location.pooled | 1 << first, 0);
                writer.push(
                    Box::new(AreaStep { dim: first, kernels: Widths::new::<SumAreas<f32, true>>(self.isa) }),
                    block,
                    None,
                    &sums,
                    None,
                );
                block = sums;
                if let Some(widen) = self.convert(DType::F32.into(), field.ty) {
                    let wide = writer.block(size, block.location.pooled, 0);
                    writer.push(Box::new(widen), block, None, &wide, None);
                    block = wide;
                }
            }
            for dim in pooled().skip(usize::from(bytes.is_some())) {
                block = writer.transpose(block, if dim < transposed_at { 0 } else { transposed_at });
                let dst = writer.block(size, block.location.pooled | 1 << dim, block.location.transposed_at);
                writer.push(Box::new(AreaStep { dim, kernels: kernels.clone() }), block, None, &dst, None);
                block = dst;
            }
            block
        });
        let state = state.collect();
        self.push(writer.finish(state, sinks));
    }
}

/// Sums the bins of one dim.
struct AreaStep {
    dim: usize,
    kernels: Widths<AreaArgs>,
}

impl Action for AreaStep {
    fn name(&self) -> Choice {
        Choice("Areas")
    }

    fn dims(&self) -> Vec<usize> {
        vec![self.dim]
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let Self { dim, ref kernels } = *self;
        let sizes = [walk.step.src.as_ref().map_or(0, |src| src.size), walk.step.dst.size];
        let bins = walk.loops[dim];
        let areas = tile.pass.axes[dim].areas().from(tile.windows[dim].start);
        let mut nest = Nest::default();
        walk.nest(&mut nest, Some(dim));
        let run = nest.pop_if(|run| [run.src, run.dst] == sizes.map(|size| size as isize));
        let Workspace { prefetcher, checkpoint, .. } = workspace;
        let cost = VectorCost { lanes: kernels.fitting(run.len).lanes, cycles: tile.cells[dim].len() + bins.len };
        nest.for_each_piece(walk.at, [Loop::ONCE, Loop::ONCE, run], cost, checkpoint, |at, [.., run]| {
            // SAFETY: a tile's cells start with the first of its first bin, and end with the last of its last.
            unsafe { kernels.fitting(run.len).call(&AreaArgs { at, len: run.len, bins, areas, prefetcher }) }
        });
    }
}

/// The cells that are added in one chain. Its rounding errors grow with its length, so longer ones become trees.
const CHAIN: usize = 16;

/// Valid if `len` fills a vector, and that many lanes are contiguous at each cell of the bins and at each result.
struct AreaArgs {
    /// At the first bin's first cell.
    pub at: Cursor,
    pub len: usize,
    /// The bins, with the strides of a cell and of a result.
    pub bins: Loop,
    pub areas: Areas,
    pub prefetcher: *mut Prefetcher,
}

impl Preconditions for AreaArgs {
    fn check(&self, lanes: usize) {
        assert!(self.len >= lanes && self.areas.phase < self.areas.cell);
        let Self { at, bins, areas: Areas { bin, cell, phase }, .. } = *self;
        let cells = (phase as u128 + bins.len as u128 * bin as u128).div_ceil(cell as u128);
        Reach::of(at.src).along(cells as usize, bins.src).assert_granted("a bin's cells");
        Reach::of(at.dst).along(bins.len, bins.dst).assert_granted("a bin's result");
    }
}

/// A lane in which weights are whole numbers.
trait Weighable: Lane {
    fn weight(length: usize) -> Self;
}

macro_rules! weighable {
    ($($type:ty),*) => {$(
        impl Weighable for $type {
            #[inline(always)]
            fn weight(length: usize) -> Self { length as i64 as Self }
        }
    )*};
}

weighable!(f32, f64, i64, i128);

/// Integers must have one lane, since vectors cannot multiply them. With `BYTES`, cells are `u8`s and lanes `f32`s.
struct SumAreas<L, const BYTES: bool = false>(PhantomData<L>);

impl<L: Weighable, const BYTES: bool> Kernel for SumAreas<L, BYTES> {
    type Lane = L;
    type Args = AreaArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = L>>(args: &AreaArgs) {
        let AreaArgs { at, len, bins, areas: Areas { bin, cell, mut phase }, .. } = *args;
        let mut src = at.src;
        let mut dst = at.dst;
        let whole = bin / cell;
        let rest = bin % cell;
        for _ in 0..bins.len {
            // The bin ends `end` into the cell that is `advance` further on.
            let carries = phase + rest >= cell;
            let advance = whole + usize::from(carries);
            let end = phase + rest - if carries { cell } else { 0 };
            let (last, tail) = if end == 0 { (advance - 1, cell) } else { (advance, end) };
            // SAFETY: the bin's cells are valid, and each vector is moved back until it fits in the run.
            unsafe {
                let [head, inner, tail] = [if last == 0 { bin } else { cell - phase }, cell, tail].map(L::weight);
                let head = V::splat(head);
                let inner = V::splat(inner);
                let tail = V::splat(tail);
                for x in (0..len).step_by(V::LANES) {
                    let x = x.min(len - V::LANES);
                    let first = src.add(if BYTES { x } else { x * size_of::<L>() });
                    let mut sum = load::<V, BYTES>(first).mul(head);
                    if last > 1 {
                        sum = sum.add_product(total::<V, BYTES>(first.offset(bins.src), bins.src, last - 1), inner);
                    }
                    if last > 0 {
                        sum = sum.add_product(load::<V, BYTES>(first.offset(last as isize * bins.src)), tail);
                    }
                    sum.store(dst.add(x * size_of::<L>()));
                }
                (*args.prefetcher).tick((last + 2) * len / V::LANES);
            }
            (src, dst, phase) = (src.wrapping_offset(advance as isize * bins.src), dst.wrapping_offset(bins.dst), end);
        }
    }
}

/// The sum of `cells` vectors, at least one, that are `stride` bytes apart.
///
/// # Safety
/// The processor has `V`, and they are all valid.
#[inline(always)]
unsafe fn total<V: Vector, const BYTES: bool>(src: *const u8, stride: isize, cells: usize) -> V {
    // SAFETY: only those cells are loaded, and a level is read only while its bit says that it has been written.
    unsafe {
        if cells <= CHAIN {
            return chain::<V, BYTES>(src, stride, cells);
        }
        // Level `n` holds the sum of 2^n chains while bit `n` of their count is set.
        let mut levels = [const { std::mem::MaybeUninit::<V>::uninit() }; 48];
        let chains = cells.div_ceil(CHAIN);
        for number in 0..chains {
            let first = number * CHAIN;
            let mut sum = chain::<V, BYTES>(src.offset(first as isize * stride), stride, CHAIN.min(cells - first));
            let level = number.trailing_ones() as usize;
            for earlier in &levels[..level] {
                sum = sum.add(earlier.assume_init());
            }
            levels[level].write(sum);
        }
        let mut sum = V::splat(Lane::ZERO);
        for (level, partial) in levels.iter().enumerate().take(chains.ilog2() as usize + 1) {
            if chains >> level & 1 == 1 {
                sum = sum.add(partial.assume_init());
            }
        }
        sum
    }
}

/// # Safety
/// As for [`total`].
#[inline(always)]
unsafe fn chain<V: Vector, const BYTES: bool>(src: *const u8, stride: isize, cells: usize) -> V {
    // SAFETY: only those cells are loaded.
    unsafe {
        let mut sum = load::<V, BYTES>(src);
        for cell in 1..cells {
            sum = sum.add(load::<V, BYTES>(src.offset(cell as isize * stride)));
        }
        sum
    }
}

/// # Safety
/// The processor has `V`, and there is a cell for each lane.
#[inline(always)]
unsafe fn load<V: Vector, const BYTES: bool>(src: *const u8) -> V {
    // SAFETY: the caller vouches for `V`, and for one cell for each lane at `src`.
    unsafe {
        if !BYTES {
            return V::load(src);
        }
        // The lowest bit of this float is worth 1, so adding a byte to its bits adds it to its value.
        let base = V::splat(Lane::with_bits(8_388_608f32.to_bits().into()));
        V::load_bytes(src).add_bits(base).sub(base)
    }
}
