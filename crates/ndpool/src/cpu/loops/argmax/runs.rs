//! The argmax of a long contiguous run, as a [key](Key).
//!
//! ```text
//! for each block of the run:
//!     keep it if its maximum beats those so far
//! look for that maximum in the block that was kept
//! ```
//!
//! So a cell is neither widened nor packed with its index, and the loops are plain enough for the compiler to vectorise.

use super::Positioned;
use crate::cpu::bounds::Reach;
use crate::cpu::numbers::dispatch::with_type;
use crate::cpu::numbers::order::{Key, Ranked};
use crate::cpu::schedule::maps::{MapTree, Sinks};
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::{Compiled, Kernel, Preconditions, Vector, prefetch_range};
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::scratch::Workspace;
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tuning::{Choice, PREFETCH_DISTANCE};
use crate::geometry::{Axis, product, window_shape};
use crate::ir::{Operation, Pass};
use crate::op::Indexed;
use std::hint::select_unpredictable;
use std::marker::PhantomData;

const RUN_ARGMAX: Choice = Choice("RunArgmax");

/// For each vector of cells.
const EACH_VECTOR: f32 = 2.1;
/// For starting on a run.
const EACH_RUN: f32 = 80.0;
/// The bytes of a long run that share one maximum. Only the block with the highest is read again, for its argmax.
const ARGMAX_BLOCK: usize = 4096;
/// A run of fewer `f64`s is searched one cell at a time, since setting up the vectors would take longer.
const SHORT_ARGMAX_RUN: usize = 64;

pub(crate) const METHOD: Method = Method { choices: &[RUN_ARGMAX], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Positioned { indexed, cells, strides } = Positioned::of(pass)?;
    let Operation::Fold(merged) = &pass.operation else { return None };
    pass.axes.last().filter(|axis| axis.dilation() == 1 && axis.max_cells() > 1)?;
    let kernel = with_type!(indexed.cell, T => Compiled::widest::<RunArgmax<T>>(scheduler.isa));
    let (mut fields, sinks) = scheduler.fields(pass, merged);
    fields[0].runs =
        Some((RunArgmaxStep { kernel, indexed, index_strides: strides.to_vec() }, scheduler.compile(cells)));
    scheduler.split_fold(&pass.axes, &fields, &sinks);
    Some(())
}

impl Scheduler<'_> {
    /// Pools with `step`, into keys of `key_size` bytes. No other dim may be pooled.
    pub(crate) fn fold_runs(
        &mut self,
        axes: &[Axis],
        step: &RunArgmaxStep,
        cells: &MapTree,
        key_size: usize,
        sinks: &Sinks,
    ) {
        let size = step.indexed.cell.size();
        let vectors = (axes[axes.len() - 1].max_cells() * size) as f32 / step.kernel.lanes as f32;
        let cycles = product(window_shape(axes)) as f32 * (EACH_RUN + EACH_VECTOR * vectors);
        let mut writer = self.writer(
            axes,
            &Demands { fractional: sinks.fractional.is_some(), is_sequential: true, ..Demands::plain(size, cycles) },
        );
        let cells = writer.load(cells, Location::CELLS, size);
        let keys = writer.block(key_size, Location::WINDOWS, 0);
        writer.push(Box::new(step.clone()), cells, None, &keys, None);
        self.push(writer.finish(vec![keys], sinks));
    }
}

/// Pools the last dim, from plain cells into keys.
#[derive(Clone)]
pub(crate) struct RunArgmaxStep {
    kernel: Compiled<RunArgs>,
    pub indexed: Indexed,
    /// What a step along each dim adds to an index.
    index_strides: Vec<isize>,
}

impl Action for RunArgmaxStep {
    fn name(&self) -> Choice {
        RUN_ARGMAX
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let last = walk.loops.len() - 1;
        assert!(walk.loops[last].src == self.indexed.cell.size() as isize || tile.cells[last].len() <= 1);
        let starts = tile.cells.iter().zip(&self.index_strides);
        let first_index: i64 = starts.map(|(cells, &stride)| cells.start as i64 * stride as i64).sum();
        let along = walk.loops[last];
        let index_step = self.index_strides[last] as i64;
        let reverse = -i64::from(self.indexed.reversed);
        for (place, span) in tile.pass.axes[last].spans(tile.windows[last].clone()).enumerate() {
            let skipped = span.first.saturating_sub(tile.cells[last].start);
            let at = Cursor::new(walk.at.advanced(&along, skipped).src, walk.at.advanced(&along, place).dst);
            let index = first_index + skipped as i64 * index_step;
            each_line(
                &walk.loops[..last],
                &self.index_strides,
                at,
                index,
                &mut |Cursor { src, dst, .. }, first_index| {
                    workspace.checkpoint.pass(span.cells / 8);
                    let size = self.indexed.cell.size();
                    let args = RunArgs {
                        src,
                        dst,
                        len: span.cells,
                        size,
                        first_index,
                        index_step,
                        reverse,
                        long: self.indexed.long,
                    };
                    // SAFETY: those are the window's cells, which are contiguous, and its key.
                    unsafe { self.kernel.call(&args) }
                },
            );
        }
    }
}

/// Calls `body` at the start of each line of some loops, with the index of its first cell.
fn each_line(loops: &[Loop], index_strides: &[isize], at: Cursor, index: i64, body: &mut impl FnMut(Cursor, i64)) {
    let [outer, inner @ ..] = loops else { return body(at, index) };
    for step in 0..outer.len {
        let at = at.advanced(outer, step);
        let index = index + step as i64 * index_strides[0] as i64;
        if inner.is_empty() { body(at, index) } else { each_line(inner, &index_strides[1..], at, index, body) }
    }
}

/// Valid if `len` cells are at `src`, and there is room for a key at `dst`: an `i128` if it is `long`, else an `i64`.
struct RunArgs {
    src: *const u8,
    dst: *mut u8,
    len: usize,
    /// The bytes of a cell.
    size: usize,
    /// The index of the first cell, and what each cell adds to it.
    first_index: i64,
    index_step: i64,
    /// 0 for a maximum, or -1 for a minimum.
    reverse: i64,
    long: bool,
}

impl Preconditions for RunArgs {
    fn check(&self, _: usize) {
        assert!(self.index_step > 0);
        Reach::of(self.src).along(self.len, self.size as isize).assert_granted("a run");
        Reach::of(self.dst).assert_granted("a run's key");
    }
}

struct RunArgmax<T>(PhantomData<T>);

impl<T: Ranked> Kernel for RunArgmax<T> {
    type Lane = u8;
    type Args = RunArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &RunArgs) {
        let RunArgs { reverse, first_index: first, index_step: step, .. } = *args;
        // SAFETY: the caller vouches for the cells.
        let cells = unsafe { std::slice::from_raw_parts(args.src.cast::<T>(), args.len) };
        if cells.is_empty() {
            // A short window at an edge may have fewer cells than pieces. The lowest key loses to any other.
            // SAFETY: the caller vouches for a key of that size.
            return unsafe {
                if args.long {
                    args.dst.cast::<i128>().write(i128::MIN)
                } else {
                    args.dst.cast::<i64>().write(i64::MIN)
                }
            };
        }
        let short = const { T::IS_FLOAT && size_of::<T>() == 8 } && cells.len() < SHORT_ARGMAX_RUN;
        // Ranks of the cells' own size fill a vector as the cells do.
        let place = if short && let Some(place) = search_short(cells, reverse) {
            place
        } else if const { size_of::<T>() == 1 } {
            search::<T, i8, u8>(cells, reverse, |rank| rank as i8)
        } else if const { size_of::<T>() == 2 } {
            search::<T, i16, u16>(cells, reverse, |rank| rank as i16)
        } else if const { size_of::<T>() == 4 } {
            search::<T, i32, u32>(cells, reverse, |rank| rank as i32)
        } else {
            search::<T, i64, u64>(cells, reverse, |rank| rank)
        };
        let cell = cells[place];
        let index = first + place as i64 * step;
        // SAFETY: the caller vouches for a key of that size.
        unsafe {
            if args.long {
                args.dst.cast::<i128>().write(Key::pack(cell, index, reverse))
            } else {
                args.dst.cast::<i64>().write(Key::pack(cell, index, reverse))
            }
        }
    }
}

/// As [`search`], a cell at a time, for `f64`s. It gives up if their sum is NaN, as any NaN among them makes it.
#[inline(always)]
fn search_short<T: Ranked>(cells: &[T], reverse: i64) -> Option<usize> {
    let value = |cell: T| f64::from_bits(bits::<T, u64>(cell) ^ (reverse << 63) as u64);
    let mut best = value(cells[0]);
    let mut found = 0;
    let mut sum = 0.0;
    for (place, value) in cells.iter().copied().map(value).enumerate() {
        found = select_unpredictable(value > best, place, found);
        best = if value > best { value } else { best };
        sum += value;
    }
    (!sum.is_nan()).then_some(found)
}

/// The same bits as another type.
#[inline(always)]
fn bits<A: Copy, B: Copy>(value: A) -> B {
    assert!(size_of::<A>() == size_of::<B>());
    // SAFETY: it is called only for cells and integers, in which any bits are valid.
    unsafe { std::mem::transmute_copy(&value) }
}

/// The place of the first cell of the highest rank, or of the last NaN. `R` and `U` are the integers of a cell's size.
#[inline(always)]
fn search<T: Ranked, R: Ord + Copy + Into<i64>, U: Ord + Copy>(
    cells: &[T],
    reverse: i64,
    narrow: fn(i64) -> R,
) -> usize {
    let len = ARGMAX_BLOCK / size_of::<T>();
    let is_nan = |top: R| T::from_rank(top.into(), false, 0).unordered();
    let rank = |cell: T| narrow(cell.rank(reverse));
    let mut best = rank(cells[0]);
    let mut start = 0;
    for (number, block) in cells.chunks(len).enumerate() {
        prefetch_range::<true>(block.as_ptr().cast::<u8>().wrapping_add(PREFETCH_DISTANCE), size_of_val(block));
        let mut top = rank(block[0]);
        if T::IS_FLOAT {
            // A rank takes many instructions, and the highest is that of one of the extremes of the cells' bits.
            let mut signed = [bits::<T, R>(block[0]); 2];
            let mut unsigned = [bits::<T, U>(block[0]); 2];
            for &cell in block {
                signed = [signed[0].min(bits(cell)), signed[1].max(bits(cell))];
                unsigned = [unsigned[0].min(bits(cell)), unsigned[1].max(bits(cell))];
            }
            for end in 0..2 {
                top = top.max(rank(bits(signed[end]))).max(rank(bits(unsigned[end])));
            }
        } else {
            for &cell in block {
                top = top.max(rank(cell));
            }
        }
        if top > best || is_nan(top) {
            (best, start) = (top, number * len);
        }
    }
    let block = &cells[start..cells.len().min(start + len)];
    if is_nan(best) {
        return start + block.iter().rposition(|cell| cell.unordered()).expect("the block has a NaN");
    }
    let mut first = u32::MAX;
    for (place, &cell) in block.iter().enumerate() {
        first = first.min(if rank(cell) == best { place as u32 } else { u32::MAX });
    }
    start + first as usize
}
