//! Reduces long windows of stride 1 along a contiguous line, in one pass and without transposing it.
//!
//! ```text
//! runs[x] = reduce(line[x..x + LANES])
//! dst[x] = reduce(runs[x + row * LANES] for row in 0..kernel / LANES), and of the cells that are left
//! ```
//!
//! The runs of a window lie a whole vector apart. So once the line is wrapped into rows of one vector,
//! [van Herk's method](super::van_herk) has its lanes across them.

use super::slide::{Slide, SlideArgs, Slider, float};
use super::step::Inner;
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Needs, Offer, Stage, Traits};
use crate::cpu::reducers::folding::Folding;
use crate::cpu::reducers::total::settled_sum;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Compiled, Isa, Kernel, Lane, Vector, Widths, prefetch};
use crate::cpu::tuning::{Choice, Linear, PREFETCH_DISTANCE};
use std::marker::PhantomData;
use std::ops::Range;

/// By its lanes.
const EACH_VECTOR: Linear = Linear { each: 1.25, fixed: 2.9 };
/// For each cell of a vector at an edge.
const EDGE_CELL: f32 = 10.0;
/// For each pivot.
const PIVOT: f32 = 20.0;

/// Van Herk's method for long windows of stride 1 along the innermost axis, on runs of as many cells as a vector has.
pub(crate) struct VanHerkAlongLoop(Widths<SlideArgs>);

impl VanHerkAlongLoop {
    pub const CHOICE: Choice = Choice("VanHerkAlong");

    pub fn compile<F: Folding>(isa: Isa) -> Option<Self> {
        if const { F::Lane::IS_FLOAT } { Some(Self(Compiled::widest::<VanHerkAlong<F>>(isa).into())) } else { None }
    }
}

impl AxisLoop for VanHerkAlongLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { own_dims: 1, slides: true, needs: Needs::Line, is_sequential: true, ..Traits::default() }
    }

    fn innermost(&self, search: &Search<'_>, dims: &[usize]) -> Option<Offer> {
        let &[dim] = dims else { return None };
        let axis = &search.axes[dim];
        let lanes = self.0.lanes();
        // Padding must cost no memory.
        let fits = |kernel: &usize| (lanes..=2 * axis.len).contains(kernel) && dim + 1 == search.axes.len();
        let kernel = axis.unit_kernel().filter(fits)?;
        let vectors = (axis.count + kernel) / lanes;
        let edges = (axis.count + 2 * kernel).saturating_sub(axis.len) + 2 * lanes;
        let each = EACH_VECTOR.of(lanes as f32) + PIVOT / (kernel / lanes) as f32;
        Some((search.lines(dim) * (vectors as f32 * each + EDGE_CELL * edges as f32)).into())
    }
}

impl StencilLoop for VanHerkAlongLoop {
    fn inner(
        &self,
        writer: &mut Writer<'_>,
        stage: &Stage,
        stencils: &Stencils,
        _: &dyn Fn(usize) -> i64,
    ) -> Box<dyn Inner> {
        Box::new(Slider::new(stage, &self.0).with_room(writer, |axis| axis.extent() * stencils.size))
    }
}

/// The most lanes of a vector of floats.
const MAX_LANES: usize = 16;
/// The runs that are added between two settlements. With the additions of a run, that bounds a sum's error.
const CHAIN: usize = 16;

/// For floats. Positions lie side by side, the kernel fills a vector, and the room has as many lanes. It has no taps.
struct VanHerkAlong<F>(PhantomData<F>);

impl<F: Folding> Kernel for VanHerkAlong<F> {
    type Lane = F::Lane;
    type Args = SlideArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = F::Lane>>(args: &SlideArgs) {
        assert!(args.slide.kernel / V::LANES * V::BYTES <= args.room.len(), "the runs would overrun their room");
        let Slide { along, kernel, lead, cells } = args.slide;
        let setting = args.setting;
        let count = |cells: usize| float::<F::Lane>(cells as i64 as f64);
        let rows = kernel / V::LANES;
        let real = lead..lead + cells;
        // The windows up to which vectors need no test for an edge, once they have left the padding behind.
        let plain = along.len.min(real.end.saturating_sub(kernel + V::LANES));
        // SAFETY: only real cells are loaded and only the line's results are stored, since a vector at an edge goes through
        // the stack. A row of the room is written before it is read.
        unsafe {
            let identity = V::splat(F::IDENTITY);
            let constant = V::splat(Lane::with_bits(setting.constant));
            let whole_constant = if setting.counted { V::splat(count(kernel)) } else { constant };
            let room = args.room.cast::<V>();
            let prefetcher = &mut *args.prefetcher;
            let rest = V::splat(count(kernel % V::LANES));
            let mut edge = [F::IDENTITY; 2 * MAX_LANES];
            // The runs that start at some cells: cut down to what whole rows leave of a window, and whole.
            macro_rules! runs {
                ($src:expr) => {{
                    let src: *const F::Lane = $src;
                    let mut cut = identity;
                    let mut whole = F::enter(V::load(src.cast()), constant, false);
                    for tap in 1..V::LANES {
                        cut = whole.select(rest.equals(V::splat(count(tap))), cut);
                        whole = F::combine(whole, F::enter(V::load(src.add(tap).cast()), constant, false), false);
                    }
                    (cut, whole)
                }};
            }
            for plane in 0..args.planes.len {
                let at = args.at.advanced(&args.planes, plane);
                let src = at.src.cast::<F::Lane>().wrapping_sub(lead);
                let dst = at.dst.cast::<F::Lane>();
                for row in 0..rows {
                    room.add(row).write(runs!(padded::<F, V>(src, row * V::LANES, &real, &mut edge)).1);
                }
                let mut window = 0;
                while window < along.len {
                    let mut before = Running::<F, V>::new();
                    for first in (0..rows).step_by(CHAIN) {
                        for row in first..rows.min(first + CHAIN) {
                            let run = room.add(rows - 1 - row);
                            before.push(*run);
                            *run = before.total();
                        }
                        before.settle();
                    }
                    let mut after = Running::<F, V>::new();
                    let left = rows.min((along.len - window).div_ceil(V::LANES));
                    // The total of a vector of windows, whose last cells are at `$src`.
                    macro_rules! total {
                        ($row:ident, $src:expr) => {{
                            let (cut, whole) = runs!($src);
                            let total = F::combine(room.add($row).replace(whole), cut, false);
                            let total = F::combine(total, after.total(), false);
                            after.push(whole);
                            total
                        }};
                    }
                    for first in (0..left).step_by(CHAIN) {
                        let chain = first..left.min(first + CHAIN);
                        if window >= real.start && window + chain.len() * V::LANES <= plain {
                            // Each result is stored a turn late. A load waits for an earlier store that looks the same in
                            // its low 12 bits, as it does if the arrays are about a whole number of pages apart.
                            let mut late = None;
                            for row in chain {
                                let last = src.wrapping_add(window + rows * V::LANES);
                                prefetch::<true>(last.cast::<u8>().wrapping_add(PREFETCH_DISTANCE));
                                prefetch::<true>(dst.add(window).cast::<u8>().wrapping_add(PREFETCH_DISTANCE));
                                let total = total!(row, last);
                                let result = (F::finish(total, whole_constant, false, &setting), dst.add(window));
                                if let Some((result, dst)) = late.replace(result) {
                                    result.store(dst.cast());
                                }
                                window += V::LANES;
                            }
                            if let Some((result, dst)) = late {
                                result.store(dst.cast());
                            }
                        } else {
                            for row in chain {
                                let total =
                                    total!(row, padded::<F, V>(src, window + rows * V::LANES, &real, &mut edge));
                                let len = V::LANES.min(along.len - window);
                                for (lane, cells) in edge[..V::LANES].iter_mut().enumerate() {
                                    let window = window + lane.min(len - 1);
                                    *cells = count(real.end.min(window + kernel) - real.start.max(window));
                                }
                                let constant = if setting.counted { V::load(edge.as_ptr().cast()) } else { constant };
                                let result = F::finish(total, constant, false, &setting);
                                if len == V::LANES {
                                    result.store(dst.add(window).cast());
                                } else {
                                    result.store(edge.as_mut_ptr().cast());
                                    dst.add(window).copy_from_nonoverlapping(edge.as_ptr(), len);
                                }
                                window += V::LANES;
                            }
                        }
                        after.settle();
                        prefetcher.tick(4 * CHAIN);
                    }
                }
            }
        }
    }
}

/// Two vectors of cells from a position of a line: in place if they are all real, and else in `edge`, with their padding.
///
/// # Safety
/// The real positions of the line are valid.
#[inline(always)]
unsafe fn padded<F: Folding, V: Vector>(
    line: *const F::Lane,
    position: usize,
    real: &Range<usize>,
    edge: &mut [F::Lane; 2 * MAX_LANES],
) -> *const F::Lane {
    if position >= real.start && position + 2 * V::LANES <= real.end {
        return line.wrapping_add(position);
    }
    for (cell, position) in edge[..2 * V::LANES].iter_mut().zip(position..) {
        // SAFETY: the position is real.
        *cell = if real.contains(&position) { unsafe { *line.wrapping_add(position) } } else { F::IDENTITY };
    }
    edge.as_ptr()
}

/// A running total of one vector. A sum starts a new chain of additions each time that it settles, so that none waits for
/// the one before.
struct Running<F, V> {
    chain: V,
    /// The earlier chains of a sum, and what rounding has taken from those.
    settled: [V; 2],
    fold: PhantomData<F>,
}

impl<F: Folding, V: Vector<Lane = F::Lane>> Running<F, V> {
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    unsafe fn new() -> Self {
        // SAFETY: the caller has seen that the processor has `V`.
        unsafe { Self { chain: V::splat(F::IDENTITY), settled: [V::splat(F::IDENTITY); 2], fold: PhantomData } }
    }

    #[inline(always)]
    fn push(&mut self, next: V) {
        self.chain = F::combine(self.chain, next, false);
    }

    #[inline(always)]
    fn total(&self) -> V {
        if F::IDEMPOTENT { self.chain } else { self.settled[0].add(self.settled[1]).add(self.chain) }
    }

    #[inline(always)]
    fn settle(&mut self) {
        if !F::IDEMPOTENT {
            // SAFETY: there is a vector already.
            let chain = std::mem::replace(&mut self.chain, unsafe { V::splat(F::IDENTITY) });
            self.settled = settled_sum(self.settled[0], self.settled[1].add(chain));
        }
    }
}
