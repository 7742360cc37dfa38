//! Reduces a small window around each cell of some rows, as if those were one line.
//!
//! ```text
//! for x in 0..rows * width:
//!     dst[x] = reduce(src[x + tap] for tap in -radius..=radius, if that is in the same row)
//! ```
//!
//! So short rows fill whole vectors, and no edge is scalar. It stands in for [shuffles](super::shuffled) where there are none.

use super::slide::{Slide, SlideArgs, Slider, float};
use super::step::Inner;
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Needs, Offer, Stage, Traits};
use crate::cpu::reducers::folding::{Folding, any_nan, check_nan, fast_path_first};
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Compiled, Isa, Kernel, Lane, Vector, Widths};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::{product, window_shape};
use std::marker::PhantomData;

/// By taps.
const JOINED: Linear = Linear { each: 1.25, fixed: 2.0 };
/// A tile must have its rows whole, so longer ones would not stay in the cache.
const LONGEST_ROW: usize = 4096;

/// Small windows of stride 1 along rows that keep their length, which are joined into one line.
pub(crate) struct JoinedRowsLoop(Widths<SlideArgs>);

impl JoinedRowsLoop {
    pub const CHOICE: Choice = Choice("JoinedRows");

    pub fn compile<F: Folding>(isa: Isa) -> Option<Self> {
        if const { F::Lane::IS_FLOAT } { Some(Self(Compiled::widest::<JoinedRows<F>>(isa).into())) } else { None }
    }
}

impl AxisLoop for JoinedRowsLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { own_dims: 1, slides: true, needs: Needs::WholeLine, cannot_count: true, ..Traits::default() }
    }

    fn innermost(&self, search: &Search<'_>, dims: &[usize]) -> Option<Offer> {
        let &[dim] = dims else { return None };
        let axis = &search.axes[dim];
        let is_centred = |&kernel: &usize| kernel as i64 == 1 - 2 * axis.origin(0) && kernel / 2 <= MAX_RADIUS;
        let kernel = axis.unit_kernel().filter(is_centred)?;
        let vectors = product(window_shape(search.axes)) as f32 / self.0.lanes() as f32;
        let fits = dim + 1 == search.axes.len() && axis.count == axis.len && axis.len <= LONGEST_ROW;
        fits.then(|| (vectors * JOINED.of(kernel as f32)).into())
    }
}

impl StencilLoop for JoinedRowsLoop {
    fn inner(
        &self,
        writer: &mut Writer<'_>,
        stage: &Stage,
        stencils: &Stencils,
        _: &dyn Fn(usize) -> i64,
    ) -> Box<dyn Inner> {
        Box::new(Slider::new(stage, &self.0).with_room(writer, |axis| (axis.len + self.0.lanes()) * stencils.size))
    }
}

/// The most taps on each side of a window's own cell.
const MAX_RADIUS: usize = 4;
/// The cells that a vector of windows reads at most.
const MAX_REACH: usize = 16 + 2 * MAX_RADIUS;

/// For floats. Positions lie side by side, and are as many as the windows. The room has lanes for those and a vector
/// more. Each window is centred, with a radius from 1 to [`MAX_RADIUS`]. It has no taps.
struct JoinedRows<F>(PhantomData<F>);

impl<F: Folding> Kernel for JoinedRows<F> {
    type Lane = F::Lane;
    type Args = SlideArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = F::Lane>>(args: &SlideArgs) {
        let SlideArgs { planes, .. } = args;
        let width = args.slide.cells;
        let joins = [planes.src, planes.dst] == [(width * size_of::<F::Lane>()) as isize; 2];
        let (lines, len) = if joins { (1, planes.len * width) } else { (planes.len, width) };
        assert!((width + V::LANES) * size_of::<F::Lane>() <= args.room.len(), "the columns would overrun their room");
        // SAFETY: the room has these lanes, and each line is whole rows.
        unsafe {
            let columns = args.room.cast::<F::Lane>();
            (0..width).for_each(|column| columns.add(column).write(float(f64::from(column as i32))));
            (0..V::LANES).for_each(|lane| columns.add(width + lane).write(*columns.add(lane)));
            for line in 0..lines {
                let at = args.at.advanced(planes, line);
                fast_path_first!(F, fast => reduce::<F, V>(args, at, len, fast));
            }
        }
    }
}

/// Reduces a line of `len` cells. Returns whether the fast path may have lost a NaN.
///
/// # Safety
/// As for [`Kernel::run`]. The line is whole rows, and the room has the column of each of a row's cells and of a vector more.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn reduce<F: Folding, V: Vector<Lane = F::Lane>>(args: &SlideArgs, at: Cursor, len: usize, fast: bool) -> bool {
    let Slide { lead: radius, cells: width, .. } = args.slide;
    let setting = args.setting;
    let src = at.src.cast::<F::Lane>();
    let dst = at.dst.cast::<F::Lane>();
    let step = V::LANES % width;
    // SAFETY: a vector that reaches past either end of the line goes through the stack.
    unsafe {
        let identity = V::splat(F::IDENTITY);
        let constant = V::splat(Lane::with_bits(setting.constant));
        // For each distance: the last column that has no cell so far to its left, and the first that has none to its right.
        let mut bounds = [[identity; 2]; MAX_RADIUS];
        for (bounds, distance) in bounds.iter_mut().zip(1..) {
            *bounds = [V::splat(float(f64::from(distance - 1))), V::splat(float(width as f64 - f64::from(distance)))];
        }
        let columns = args.room.cast::<F::Lane>();
        let mut sum = V::splat(Lane::ZERO);
        let mut column = 0;
        let mut x = 0;
        // The results of the vector of windows around these cells.
        macro_rules! results {
            ($cells:expr, $radius:expr) => {{
                let cells: *const F::Lane = $cells;
                let own = V::load(cells.cast());
                let mut total = F::enter(own, constant, fast);
                check_nan(&mut sum, own);
                // Testing costs more than it saves for a few taps.
                let has_edge = $radius <= 2 || column < $radius || column + V::LANES + $radius > width;
                for distance in 1..$radius + 1 {
                    let mut left = V::load(cells.sub(distance).cast());
                    let mut right = V::load(cells.add(distance).cast());
                    if has_edge {
                        let [first, last] = *bounds.get_unchecked(distance - 1);
                        let columns = V::load(columns.add(column).cast());
                        (left, right) = (
                            left.select(columns.exceeds(first), identity),
                            right.select(last.exceeds(columns), identity),
                        );
                    }
                    let both = F::combine(F::enter(left, constant, fast), F::enter(right, constant, fast), fast);
                    total = F::combine(total, both, fast);
                }
                column = if column + step < width { column + step } else { column + step - width };
                F::finish(total, constant, fast, &setting)
            }};
        }
        while x < len {
            let inside = if x < radius { 0 } else { (len - x).saturating_sub(radius) / V::LANES }.min(32);
            macro_rules! inside {
                ($radius:expr) => {
                    for _ in 0..inside {
                        results!(src.add(x), $radius).store(dst.add(x).cast());
                        x += V::LANES;
                    }
                };
            }
            match radius {
                _ if F::IDEMPOTENT && !fast && !V::KEEPS_NAN => inside!(radius),
                1 => inside!(1),
                2 => inside!(2),
                3 => inside!(3),
                _ => inside!(MAX_RADIUS),
            }
            (*args.prefetcher).tick(inside * 2 * radius);
            if inside == 0 {
                let mut edge = [F::IDENTITY; MAX_REACH];
                let first = x.saturating_sub(radius);
                let cells = len.min(x + V::LANES + radius) - first;
                edge.as_mut_ptr().add(first + radius - x).copy_from_nonoverlapping(src.add(first), cells);
                results!(edge.as_ptr().add(radius), radius).store(edge.as_mut_ptr().cast());
                dst.add(x).copy_from_nonoverlapping(edge.as_ptr(), V::LANES.min(len - x));
                x += V::LANES;
            }
        }
        fast && any_nan(&[sum])
    }
}
