//! Dilates and erodes bools as bits, so that a vector has eight times as many.
//!
//! A tile is packed into one long list of words, its padding included, and any tap is then a shift of that list. An erosion is the
//! dilation of the cells that are false.

use crate::array::{DType, PerAxis};
use crate::cpu::bounds::Reach;
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::{Compiled, Kernel, Preconditions, SimdLevel, Vector};
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::{Location, Storage};
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tile::scratch::{Workspace, allocated};
use crate::cpu::tile::step::{Action, Walk, Writes};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Footprint, dense_strides, product};
use crate::ir::{Operation, Pass};
use crate::op::Monoid;
use std::ops::Range;

const BITS: Choice = Choice("Bits");
/// For packing or unpacking a word, for starting on a row of those, and for shifting a vector of words.
const PACKING: f32 = 3.0;
const EACH_ROW: f32 = 20.0;
const SHIFTING: f32 = 2.0;
/// The most words of a tile, and the most taps of a footprint, whose chords are listed.
const MOST_WORDS: usize = 1 << 20;
const MOST_TAPS: usize = 1 << 20;

const WORD: usize = u64::BITS as usize;

pub(crate) const METHOD: Method = Method { choices: &[BITS], write };

/// What is done to all of a tile's bits, with those that lie so many bits further on.
#[derive(Clone, Copy)]
enum Shift {
    /// They are merged in, so that each bit stands for a longer run of cells.
    Grow(usize),
    /// They are merged into the results.
    Take(usize),
}

/// The shifts that make runs of `len` taps out of those of `run`, each at most twice as long as the last.
fn grow(shifts: &mut Vec<Shift>, run: &mut usize, len: usize, stride: usize) {
    while *run < len {
        let more = (*run).min(len - *run);
        shifts.push(Shift::Grow(more * stride));
        *run += more;
    }
}

/// A box grows along each dim in turn. A footprint takes its chords along the last, the shortest first.
fn shifts(kernel: &[usize], footprint: Option<&Footprint>, strides: &[usize]) -> Vec<Shift> {
    let mut shifts = Vec::new();
    let Some(footprint) = footprint else {
        kernel.iter().zip(strides).for_each(|(&len, &stride)| grow(&mut shifts, &mut 1, len, stride));
        shifts.push(Shift::Take(0));
        return shifts;
    };
    let last = kernel.len() - 1;
    let [starts, ends] = [-1, 1].map(|step| footprint.lacking_neighbour(last, step));
    let mut chords: Vec<(usize, usize)> = starts.zip(ends).map(|(start, end)| (end + 1 - start, start)).collect();
    chords.sort_unstable();
    let mut run = 1;
    for (len, start) in chords {
        grow(&mut shifts, &mut run, len, 1);
        shifts.push(Shift::Take((0..=last).map(|dim| footprint.tap(start, dim) * strides[dim]).sum()));
    }
    shifts
}

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::Fold(fields) = &pass.operation else { return None };
    let [(values, monoid @ (Monoid::Max | Monoid::Min))] = &fields[..] else { return None };
    let (axes, footprint) = (&pass.axes, pass.footprint.as_deref());
    // Unpacking needs a shuffle of bytes.
    let can_unpack = scheduler.isa.level() != SimdLevel::Baseline;
    let is_listed = footprint.is_none_or(|own| own.taps() <= MOST_TAPS);
    if values.ty() != DType::Bool.into() || !can_unpack || !is_listed || pass.fractional.is_some() || axes.is_empty() {
        return None;
    }
    let kernel: Vec<usize> = axes.iter().map(Axis::unit_kernel).collect::<Option<_>>()?;
    let (cells, sinks) = (scheduler.compile(values), scheduler.sinks(pass, &|_| None));
    let estimate = product(axes.iter().map(|axis| axis.len)) as f32 * 2.0 * PACKING / WORD as f32;
    let mut writer = scheduler.writer(axes, &Demands::plain(1, estimate));

    // A row's cells start a word, after as many as its padding may take.
    let (extents, last) = (&writer.pass.tiling.extents, axes.len() - 1);
    let mut sides: Vec<usize> =
        extents.iter().zip(&kernel).map(|(extent, kernel)| extent.saturating_add(kernel - 1)).collect();
    let lead = (axes[last].sliding()?.before.max(0) as usize).next_multiple_of(WORD);
    sides[last] = sides[last].saturating_add(lead).checked_next_multiple_of(WORD)?;
    let words = product(sides.iter().copied()) / WORD;
    if words > MOST_WORDS {
        return None;
    }
    let strides: Vec<usize> = dense_strides(&sides).into_iter().map(|stride| stride as usize).collect();
    let shifts = shifts(&kernel, footprint, &strides);
    let compiled = Compiled::widest::<Bits>(scheduler.isa);
    let each_word = 2.0 * PACKING + SHIFTING * (shifts.len() * size_of::<u64>()) as f32 / compiled.lanes as f32;
    let each_tile = each_word * words as f32 + 2.0 * EACH_ROW * product(sides[..last].iter().copied()) as f32;
    writer.pass.cycles = each_tile * writer.pass.tiling.len() as f32;

    let cells = writer.load(&cells, Location::CELLS, 1);
    // Cells that are not side by side would be packed one by one.
    if matches!(&cells.location.storage, Storage::Array(_, _, strides) if strides[last] != 1) {
        return None;
    }
    let room = writer.new_buffer(2 * (words + 1) * size_of::<u64>());
    let step = BitsStep { kernel: compiled, erodes: *monoid == Monoid::Min, strides, lead, words, shifts, room };
    let dst = writer.block(1, Location::WINDOWS, 0);
    writer.push(Box::new(step), cells, None, &dst, None);
    scheduler.push(writer.finish(vec![dst], &sinks));
    Some(())
}

struct BitsStep {
    kernel: Compiled<BitsArgs>,
    erodes: bool,
    /// The bits from one cell to the next along each dim, and those before a row's first.
    strides: Vec<usize>,
    lead: usize,
    words: usize,
    shifts: Vec<Shift>,
    /// The buffer of the cells' words and of the results'.
    room: usize,
}

impl Action for BitsStep {
    fn name(&self) -> Choice {
        BITS
    }

    fn bytes(&self) -> usize {
        allocated(&self.shifts)
    }

    fn writes(&self) -> Writes {
        Writes::Lines(self.strides.len() - 1)
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let last = self.strides.len() - 1;
        let padding =
            |dim: usize| (tile.cells[dim].start as i64 - tile.pass.axes[dim].origin(tile.windows[dim].start)) as usize;
        let width = tile.cells[last]
            .len()
            .min(self.strides.get(last.wrapping_sub(1)).unwrap_or(&(self.words * WORD)) - self.lead);
        let first = (0..last).map(|dim| padding(dim) * self.strides[dim]).sum::<usize>() + self.lead;
        let rows = |lens: &[Range<usize>], stride: fn(&Loop) -> isize| -> PerAxis<Rows> {
            (0..last)
                .map(|dim| Rows {
                    len: lens[dim].len(),
                    bytes: stride(&walk.loops[dim]),
                    words: self.strides[dim] / WORD,
                })
                .collect()
        };
        let (read, written) = (rows(&tile.cells, |own| own.src), rows(&tile.windows, |own| own.dst));
        let args = BitsArgs {
            step: self,
            at: walk.at,
            read: &read[..],
            written: &written[..],
            widths: [width, tile.windows[last].len()],
            first: first / WORD,
            skipped: self.lead - padding(last),
            room: workspace.buffer(self.room, 2 * (self.words + 1) * size_of::<u64>()).cast(),
            prefetcher: &raw mut workspace.prefetcher,
        };
        assert!(
            [walk.loops[last].src, walk.loops[last].dst]
                .iter()
                .zip(args.widths)
                .all(|(&step, len)| step == 1 || len == 1)
        );
        // SAFETY: the rows are the block's, and contiguous as has just been asserted.
        unsafe { self.kernel.call(&args) }
    }
}

/// The rows along one dim, with the distance between them as bytes and as words.
#[derive(Clone, Copy)]
struct Rows {
    len: usize,
    bytes: isize,
    words: usize,
}

/// The offset of each row, as bytes and as words.
#[inline(always)]
fn offsets(dims: &[Rows]) -> impl Iterator<Item = (isize, usize)> {
    let (inner, outer) =
        dims.split_last().map_or((Rows { len: 1, bytes: 0, words: 0 }, dims), |(&inner, outer)| (inner, outer));
    (0..outer.iter().map(|dim| dim.len).product()).flat_map(move |plane: usize| {
        let (_, bytes, words) = outer.iter().rev().fold((plane, 0, 0), |(rest, bytes, words), dim| {
            (rest / dim.len, bytes + (rest % dim.len) as isize * dim.bytes, words + rest % dim.len * dim.words)
        });
        (0..inner.len).map(move |row| (bytes + row as isize * inner.bytes, words + row * inner.words))
    })
}

/// Valid if the rows that are `read` and `written` are contiguous at their `widths`, and the room has twice one more word than the step.
struct BitsArgs {
    step: *const BitsStep,
    at: Cursor,
    read: *const [Rows],
    written: *const [Rows],
    widths: [usize; 2],
    /// The word of the first cell, and the bits before the first window's first tap.
    first: usize,
    skipped: usize,
    room: *mut u64,
    prefetcher: *mut Prefetcher,
}

impl Preconditions for BitsArgs {
    fn check(&self, _: usize) {
        for ((start, rows), width) in
            [(self.at.src, self.read), (self.at.dst.cast_const(), self.written)].into_iter().zip(self.widths)
        {
            // SAFETY: the lists outlive the call.
            let reach =
                unsafe { &*rows }.iter().fold(Reach::of(start), |reach, rows| reach.along(rows.len, rows.bytes));
            reach.along(width, 1).assert_granted("a row of bools");
        }
    }
}

struct Bits;

impl Kernel for Bits {
    type Lane = u8;
    type Args = BitsArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = u8>>(args: &BitsArgs) {
        // SAFETY: the caller vouches for the pointers and for the room, which is zeroed before it is read.
        let (step, prefetcher, room) = unsafe {
            let len = 2 * ((*args.step).words + 1);
            args.room.write_bytes(0, len);
            (&*args.step, &mut *args.prefetcher, std::slice::from_raw_parts_mut(args.room, len))
        };
        let (cells, results) = room.split_at_mut(step.words + 1);
        let (flip, [width, windows]) = (if step.erodes { u64::MAX } else { 0 }, args.widths);
        // SAFETY: each word's bytes lie in their row. The last is moved back until it does, or else goes through a copy.
        unsafe {
            for (bytes, first) in offsets(&*args.read) {
                let (row, words) =
                    (args.at.src.offset(bytes), &mut cells[args.first + first..][..width.div_ceil(WORD)]);
                for (number, word) in words[..width / WORD].iter_mut().enumerate() {
                    *word = pack::<V>(row.add(number * WORD)) ^ flip;
                }
                if let rest @ 1.. = width % WORD {
                    let mut short = [0; WORD];
                    let last = if width > WORD {
                        row.add(width - WORD)
                    } else {
                        row.copy_to_nonoverlapping(short[WORD - rest..].as_mut_ptr(), rest);
                        short.as_ptr()
                    };
                    words[width / WORD] = (pack::<V>(last) ^ flip) >> (WORD - rest);
                }
                prefetcher.tick(width / V::LANES);
            }
            for &shift in &step.shifts {
                let (target, by) = match shift {
                    Shift::Grow(by) => (cells.as_mut_ptr(), by),
                    Shift::Take(by) => (results.as_mut_ptr(), by + args.skipped),
                };
                let source = if let Shift::Grow(_) = shift { target } else { cells.as_mut_ptr() };
                merge_shifted(
                    target,
                    source.add((by / WORD).min(step.words)),
                    step.words.saturating_sub(by / WORD),
                    by % WORD,
                );
                prefetcher.tick(step.words / 8);
            }
            for (bytes, first) in offsets(&*args.written) {
                let (row, words) = (args.at.dst.offset(bytes), &results[first..][..windows.div_ceil(WORD)]);
                for (number, word) in words[..windows / WORD].iter().enumerate() {
                    unpack::<V>(word ^ flip, row.add(number * WORD));
                }
                match (windows % WORD, words) {
                    (0, _) => {}
                    (rest, [.., before, last]) => {
                        unpack::<V>((before >> rest | last << (WORD - rest)) ^ flip, row.add(windows - WORD))
                    }
                    (rest, _) => {
                        let mut short = [0; WORD];
                        unpack::<V>(words[0] ^ flip, short.as_mut_ptr());
                        row.copy_from_nonoverlapping(short.as_ptr(), rest);
                    }
                }
                prefetcher.tick(windows / V::LANES);
            }
        }
    }
}

/// Merges into each of `len` words the bits that start so many into its source.
///
/// # Safety
/// The source has one word more. If the two overlap, it starts no sooner.
#[inline(always)]
unsafe fn merge_shifted(target: *mut u64, source: *const u64, len: usize, bits: usize) {
    const BATCH: usize = 8;
    let shifted = |low: u64, high: u64| low >> bits | high << 1 << (WORD - 1 - bits);
    // SAFETY: all that is read lies at or after what is written, and so is still as it was.
    unsafe {
        // A batch is read whole before it is written, so the compiler need not fear the overlap.
        for first in (0..len / BATCH).map(|batch| batch * BATCH) {
            let batch = |words: *const u64| words.add(first).cast::<[u64; BATCH]>();
            let (mut own, low, high) = (*batch(target), *batch(source), *batch(source.add(1)));
            for word in 0..BATCH {
                own[word] |= shifted(low[word], high[word]);
            }
            target.add(first).cast::<[u64; BATCH]>().write(own);
        }
        for word in len / BATCH * BATCH..len {
            *target.add(word) |= shifted(*source.add(word), *source.add(word + 1));
        }
    }
}

/// A bit for each of 64 bytes that is not 0.
///
/// # Safety
/// The processor has `V`, and the bytes are valid.
#[inline(always)]
unsafe fn pack<V: Vector<Lane = u8>>(bytes: *const u8) -> u64 {
    let mut zeros = 0;
    for first in (0..WORD).step_by(V::LANES) {
        // SAFETY: a word is a whole number of vectors.
        zeros |= unsafe { V::load(bytes.add(first)).same(V::splat(0)) }.high_bits() << first;
    }
    !zeros
}

/// Writes 1 or 0 for each bit.
///
/// # Safety
/// As for [`pack`].
#[inline(always)]
unsafe fn unpack<V: Vector<Lane = u8>>(word: u64, bytes: *mut u8) {
    /// For each bit, the byte of the word that has it, and itself within that.
    static PLACES: [[u8; WORD]; 2] = {
        let (mut places, mut bit) = ([[0; WORD]; 2], 0);
        while bit < WORD {
            (places[0][bit], places[1][bit]) = (bit as u8 / 8, 1 << (bit % 8));
            bit += 1;
        }
        places
    };
    // SAFETY: a word is a whole number of vectors.
    unsafe {
        let repeated = V::load([word.to_le(); WORD / 8].as_ptr().cast());
        for first in (0..WORD).step_by(V::LANES) {
            let (byte, bit) = (V::load(PLACES[0][first..].as_ptr()), V::load(PLACES[1][first..].as_ptr()));
            repeated.shuffle_bytes(byte).and(bit).min(V::splat(1)).store(bytes.add(first));
        }
    }
}
