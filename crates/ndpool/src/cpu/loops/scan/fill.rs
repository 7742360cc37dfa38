//! Reduces the first of each stretch of windows that have the same cells, and copies its result to the others.

use super::ScanLoop;
use super::step::{Lines, Scanner};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Line, Needs, Traits};
use crate::cpu::reducers::folding::Combine;
use crate::cpu::simd::Isa;
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tuning::Choice;
use crate::geometry::{Rule, Span};

/// For finding a stretch.
const FINDING: f32 = 100.0;
/// For each line of a stretch.
const EACH_LINE: f32 = 17.0;
/// For each vector that is written.
const STORE: f32 = 3.3;

/// The gradient of long windows, where neighbouring cells lie in the same ones.
pub(crate) struct FillLoop;

impl FillLoop {
    pub const CHOICE: Choice = Choice("Fill");
    pub const OF_RECORDS: Option<Self> = Some(Self);

    #[allow(clippy::extra_unused_type_parameters)]
    pub fn compile<M: Combine>(_: Isa) -> Option<Self> {
        Some(Self)
    }
}

impl AxisLoop for FillLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { is_scan: true, needs: Needs::DenseLine, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, line: &Line<'_>) -> Option<f32> {
        let Line { axis, inner, lines } = *line;
        let is_backward = matches!(&axis.rule, Rule::Backward(forward) if forward.dilation() == 1);
        let share = line.narrow_share(search).filter(|_| is_backward)?;
        // A stretch ends wherever a window starts or ends.
        let stretches = (axis.count as f32).min(2.0 * axis.len as f32 + 1.0);
        let each = FINDING / lines as f32 + EACH_LINE + axis.usual_cells() * inner as f32;
        Some(stretches * each + STORE * axis.count as f32 * share)
    }
}

impl ScanLoop for FillLoop {
    unsafe fn run(&self, scanner: &mut Scanner<'_>, lines: Lines) {
        let Lines { planes, along, .. } = lines;
        let forward = scanner.axis.forward();
        let mut window = scanner.windows.start;
        while window < scanner.windows.end {
            let Span { first, cells } = scanner.axis.span(window);
            // The stretch ends where the first of its forward windows does, or where the next starts.
            let closing = (cells > 0).then(|| forward.span(first)).map(|span| span.first + span.cells);
            let opening = (first + cells < forward.count).then(|| forward.span(first + cells).first);
            let end = closing.into_iter().chain(opening).fold(scanner.windows.end, usize::min).max(window + 1);

            let src = lines.at.advanced(&along, first.saturating_sub(scanner.origin)).src;
            let at = Cursor::new(src, lines.at.advanced(&along, window - scanner.windows.start).dst);
            // SAFETY: those are the window's cells and its result, and the copies go to the results after it.
            unsafe {
                scanner.call(&scanner.step.first, Lines { at, ..lines }, std::slice::from_ref(&(0..cells)));
                (0..planes.len)
                    .for_each(|plane| repeat(at.advanced(&planes, plane).dst, along.dst as usize, end - window));
            }
            window = end;
        }
    }
}

/// Copies the first of `count` results of `size` bytes to the others.
///
/// # Safety
/// They are valid and contiguous.
unsafe fn repeat(first: *mut u8, size: usize, count: usize) {
    unsafe fn of_size<const N: usize>(first: *mut u8, count: usize) {
        // SAFETY: the caller vouches for the results, and bytes need no alignment.
        unsafe {
            let result = first.cast::<[u8; N]>().read();
            (1..count).for_each(|place| first.cast::<[u8; N]>().add(place).write(result));
        }
    }
    // SAFETY: each copy reads only results that are written, and ends within the last.
    unsafe {
        match size {
            4 => of_size::<4>(first, count),
            8 => of_size::<8>(first, count),
            _ => {
                for done in std::iter::successors(Some(1), |done| Some(2 * done)).take_while(|&done| done < count) {
                    first.add(done * size).copy_from_nonoverlapping(first, done.min(count - done) * size);
                }
            }
        }
    }
}
