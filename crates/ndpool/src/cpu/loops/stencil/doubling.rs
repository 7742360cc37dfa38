//! Reduces windows of stride 1 along a contiguous line, in a number of steps that grows as their logarithm.
//!
//! ```text
//! runs = line                                 each run is one cell
//! runs[x] = combine(runs[x], runs[x + 1])     now two
//! runs[x] = combine(runs[x], runs[x + 2])     now four, and so on
//! ```
//!
//! A stretch of eight vectors takes all the steps in registers. Short lines share one.

use super::shuffled::first_lanes;
use super::slide::{Slide, SlideArgs, Slider};
use super::step::Inner;
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Needs, Offer, Stage, Traits};
use crate::cpu::reducers::folding::{Folding, any_nan, fast_path_first};
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Compiled, Isa, Lane, Shuffle, ShuffleKernel, Widths};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tuning::{Choice, Linear};
use arrayvec::ArrayVec;
use std::marker::PhantomData;
use std::ops::Range;

/// By steps.
const DOUBLING: Linear = Linear { each: 0.83, fixed: 3.5 };

/// Windows of stride 1 along the innermost axis, from runs of 2, 4 and 8 cells that shuffles make.
pub(crate) struct DoublingLoop(Widths<SlideArgs>);

impl DoublingLoop {
    pub const CHOICE: Choice = Choice("Doubling");

    pub fn compile<F: Folding>(isa: Isa) -> Option<Self> {
        Compiled::shuffling::<Doubling<F>>(isa).map(|kernel| Self(kernel.into()))
    }
}

impl AxisLoop for DoublingLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { own_dims: 1, slides: true, needs: Needs::Line, cannot_count: true, ..Traits::default() }
    }

    fn innermost(&self, search: &Search<'_>, dims: &[usize]) -> Option<Offer> {
        let &[dim] = dims else { return None };
        let axis = &search.axes[dim];
        let inner = search.inner(dim);
        let lanes = self.0.lanes();
        let kernel = axis.unit_kernel().filter(|kernel| kernel.saturating_mul(inner) <= 2 * lanes)?;
        let cut = Cut::new(axis.count * inner, (kernel - 1) * inner, lanes);
        let vectors = search.lines(dim) * (cut.width * cut.stretches) as f32;
        Some((vectors * DOUBLING.of(doubling_joins(kernel, search.idempotent).len() as f32)).into())
    }
}

impl StencilLoop for DoublingLoop {
    fn inner(&self, _: &mut Writer<'_>, stage: &Stage, _: &Stencils, _: &dyn Fn(usize) -> i64) -> Box<dyn Inner> {
        Box::new(Slider::new(stage, &self.0))
    }
}

const STRETCH: usize = 8;

/// Joins each run to the one that starts this many positions on.
#[derive(Clone, Copy)]
struct Join {
    shift: usize,
    /// Whether a single cell takes the place of the first.
    single: bool,
}

/// The steps that make runs of `kernel` cells. Runs may overlap if the reduction is idempotent.
fn doubling_joins(kernel: usize, idempotent: bool) -> ArrayVec<Join, 16> {
    let mut joins = ArrayVec::new();
    for bit in (0..kernel.ilog2()).rev() {
        if idempotent {
            joins.push(Join { shift: 1 << joins.len(), single: false });
        } else {
            joins.push(Join { shift: kernel >> (bit + 1), single: false });
            joins.extend((kernel >> bit & 1 == 1).then_some(Join { shift: 1, single: true }));
        }
    }
    let short = kernel - (1 << kernel.ilog2());
    joins.extend((idempotent && short > 0).then_some(Join { shift: short, single: false }));
    joins
}

/// How a line is cut, all in vectors.
#[derive(Clone, Copy)]
struct Cut {
    /// What the line has of a stretch.
    width: usize,
    stretches: usize,
    /// From one stretch to the next.
    stride: usize,
}

impl Cut {
    /// For `results` cells, whose windows reach `overlap` cells further.
    fn new(results: usize, overlap: usize, lanes: usize) -> Self {
        let vectors = (results + overlap).div_ceil(lanes);
        let stride = STRETCH - overlap.div_ceil(lanes);
        let stretches = 1 + vectors.saturating_sub(STRETCH).div_ceil(stride);
        Self { width: vectors.clamp(2, STRETCH).next_power_of_two(), stretches, stride }
    }
}

/// Positions lie side by side, and a window's `kernel * len` cells fit in two vectors. It has no taps.
struct Doubling<F>(PhantomData<F>);

impl<F: Folding> ShuffleKernel for Doubling<F> {
    type Lane = F::Lane;
    type Args = SlideArgs;

    #[inline(always)]
    unsafe fn run<V: Shuffle<Lane = F::Lane>>(args: &SlideArgs) {
        let SlideArgs { planes, len, slide: Slide { along, kernel, lead, cells }, .. } = *args;
        let joins = doubling_joins(kernel, F::IDEMPOTENT);
        let cut = Cut::new(along.len * len, (kernel - 1) * len, V::LANES);
        let size = size_of::<F::Lane>();
        let lines = STRETCH / cut.width;
        let last = cut.stretches - 1;
        // Only the first stretch and the last two can meet an edge.
        let masks = [0, 1, last.saturating_sub(1), last].map(|stretch| {
            let start = stretch * cut.stride * V::LANES;
            let end = if stretch == last { along.len * len } else { start + cut.stride * V::LANES };
            std::array::from_fn(|vector| {
                let start = start + vector % cut.width * V::LANES;
                [lead * len..(lead + cells) * len, 0..end].map(|range| lanes_in(range, start, V::LANES))
            })
        });
        let places = |lines: usize| -> [[isize; 2]; STRETCH] {
            std::array::from_fn(|vector| {
                let line = (vector / cut.width).min(lines - 1) as isize;
                let x = (vector % cut.width * V::BYTES) as isize;
                [line * planes.src + x - (lead * len * size) as isize, line * planes.dst + x]
            })
        };
        let mut offsets = places(lines);
        let mut plane = 0;
        while plane < planes.len {
            if planes.len - plane < lines {
                offsets = places(planes.len - plane);
            }
            let line = args.at.advanced(&planes, plane);
            for stretch in 0..cut.stretches {
                let x = stretch * cut.stride * V::BYTES;
                let at = Cursor::new(line.src.wrapping_add(x), line.dst.wrapping_add(x));
                let masks = &masks[if stretch + 1 >= last { stretch + 3 - last } else { stretch.min(1) }];
                // SAFETY: the masks have only real cells and results.
                unsafe {
                    fast_path_first!(F, fast => reduce::<F, V>(args, at, &offsets, masks, &joins, fast));
                    (*args.prefetcher).tick(STRETCH * joins.len());
                }
            }
            plane += lines;
        }
    }
}

/// The lanes that lie in `range`, of a vector that begins at `start`.
#[inline(always)]
fn lanes_in(range: Range<usize>, start: usize, lanes: usize) -> u64 {
    let below = |end: usize| first_lanes(end.saturating_sub(start).min(lanes));
    below(range.end) & !below(range.start)
}

/// Reduces a stretch, given where each vector is loaded and stored, and which lanes. Returns whether the fast path may have
/// lost a NaN.
///
/// # Safety
/// As for [`ShuffleKernel::run`], and the masks select only cells of the line and of its results.
#[inline(always)]
unsafe fn reduce<F: Folding, V: Shuffle<Lane = F::Lane>>(
    args: &SlideArgs,
    at: Cursor,
    offsets: &[[isize; 2]; STRETCH],
    masks: &[[u64; 2]; STRETCH],
    joins: &[Join],
    fast: bool,
) -> bool {
    // SAFETY: the caller vouches for the masked lanes.
    unsafe {
        let identity = V::splat(F::IDENTITY);
        let constant = V::splat(Lane::with_bits(args.setting.constant));
        let mut cells = [identity; STRETCH];
        for index in 0..STRETCH {
            let cell = V::load_some(at.src.wrapping_offset(offsets[index][0]), masks[index][0]);
            cells[index] = F::enter(cell, constant, fast).only(masks[index][0], identity);
        }
        if fast && any_nan(&cells) {
            return true;
        }
        let mut runs = cells;
        for next_join in joins {
            // What comes in from the next line, or from nowhere, reaches no lane that is stored.
            let indices = V::counting_from(next_join.shift * args.len);
            macro_rules! join {
                ($first:ident) => {
                    for index in 0..STRETCH {
                        let next = runs[index].permute_two(runs[(index + 1).min(STRETCH - 1)], indices);
                        runs[index] = F::combine($first[index], next, fast);
                    }
                };
            }
            if !F::IDEMPOTENT && next_join.single { join!(cells) } else { join!(runs) }
        }
        for index in 0..STRETCH {
            if masks[index][1] != 0 {
                F::finish(runs[index], constant, fast, &args.setting)
                    .store_some(at.dst.wrapping_offset(offsets[index][1]), masks[index][1]);
            }
        }
        false
    }
}
