//! [Van Herk's method](super::kernel) for a [`RecordState`], and a stencil for the same.

use super::kernel::{Ends, ScanArgs, group_len};
use crate::cpu::loops::stencil::kernel::StencilArgs;
use crate::cpu::numbers::lanes::Lanes;
use crate::cpu::numbers::real::Real;
use crate::cpu::simd::{Kernel, Lane, Vector};
use crate::cpu::tile::formula::{Record, load_record, store_record};
use crate::op::{MAX_FIELDS, RecordState};
use std::marker::PhantomData;

/// The states that merge in one chain. Its rounding errors grow with its length, so longer chains become trees.
const CHAIN: usize = 64;
/// The levels of such a tree above its first chains: enough for 2^36 cells, after which the last chain grows.
const LEVELS: usize = 5;
/// The vectors that go side by side. Their states fit in registers, and one merges while the other waits.
const WIDTH: usize = 2;

/// A state for each of those.
type States<V> = [Record<V>; WIDTH];

#[inline(always)]
fn merged<S: RecordState, R: Real, V: Vector<Lane = R>>(a: States<V>, b: States<V>) -> States<V> {
    [S::merge(a[0], b[0]), S::merge(a[1], b[1])]
}

/// The first cell of each vector of the strips that cover `len` cells, which fill one. The last ones overlap.
#[inline(always)]
fn strips<V: Vector>(len: usize) -> impl Iterator<Item = [usize; WIDTH]> {
    (0..len)
        .step_by(WIDTH * V::LANES)
        .map(move |first| [first.min(len - V::LANES), (first + V::LANES).min(len - V::LANES)])
}

/// The full chains so far. It is apart from [`Running`], so that the compiler keeps that in registers.
struct Levels<V> {
    /// Each has merged `lens[level]` full chains of the one below.
    states: [States<V>; LEVELS],
    lens: [usize; LEVELS],
    all: States<V>,
}

/// The states of no cells.
///
/// # Safety
/// The processor has `V`.
#[inline(always)]
unsafe fn empty<V: Vector>() -> States<V> {
    // SAFETY: the caller has seen that the processor has `V`.
    [[Lanes(unsafe { V::splat(Lane::ZERO) }); MAX_FIELDS]; WIDTH]
}

impl<V: Vector> Levels<V> {
    /// Levels start as zeros, since the compiler may merge a state before it knows that it must, and an overflow would count.
    ///
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    unsafe fn new() -> Self {
        // SAFETY: the caller has seen that the processor has `V`.
        unsafe { Self { states: [empty(); LEVELS], lens: [0; LEVELS], all: empty() } }
    }
}

/// The merged state of the cells so far.
struct Running<S, V> {
    chain: States<V>,
    cells: usize,
    state: PhantomData<S>,
}

impl<S: RecordState, R: Real, V: Vector<Lane = R>> Running<S, V> {
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    unsafe fn new() -> Self {
        // SAFETY: the caller has seen that the processor has `V`.
        Self { chain: unsafe { empty() }, cells: 0, state: PhantomData }
    }

    #[inline(always)]
    fn push(&mut self, levels: &mut Levels<V>, next: States<V>) {
        if self.cells.is_multiple_of(CHAIN) {
            if self.cells > 0 {
                self.settle(levels);
            }
            self.chain = next;
        } else {
            self.chain = merged::<S, R, V>(self.chain, next);
        }
        self.cells += 1;
    }

    /// Moves a full chain into the levels.
    #[cold]
    #[cfg_attr(not(unoptimized), inline(always))]
    fn settle(&self, levels: &mut Levels<V>) {
        if self.cells == CHAIN {
            levels.lens = [0; LEVELS];
        }
        let mut states = self.chain;
        let mut carries = true;
        for level in 0..LEVELS {
            if levels.lens[level] > 0 {
                states = merged::<S, R, V>(levels.states[level], states);
            }
            if carries {
                carries = levels.lens[level] + 1 == CHAIN && level + 1 < LEVELS;
                levels.lens[level] = if carries { 0 } else { levels.lens[level] + 1 };
                levels.states[level] = states;
            }
        }
        levels.all = states;
    }

    #[inline(always)]
    fn total(&self, levels: &Levels<V>) -> States<V> {
        if self.cells > CHAIN { merged::<S, R, V>(levels.all, self.chain) } else { self.chain }
    }
}

/// Van Herk's kernel for records. Its arguments have no row mask, and their room has [`States`] for each window.
pub(crate) struct FormulaScan<S, R>(PhantomData<(S, R)>);

impl<S: RecordState, R: Real> Kernel for FormulaScan<S, R> {
    type Lane = R;
    type Args = ScanArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &ScanArgs) {
        // SAFETY: the arguments' list outlives the call, and the processor has `V`.
        let (all, mut levels) = unsafe { (&*args.windows, Levels::<V>::new()) };
        for plane in 0..args.planes.len {
            let mut at = args.at.advanced(&args.planes, plane);
            let mut windows = all;
            while !windows.is_empty() {
                let group;
                (group, windows) = windows.split_at(group_len(windows));
                assert!(group.len() * size_of::<States<V>>() <= args.room.len(), "a group outgrew its room");
                for strip in strips::<V>(args.len) {
                    // SAFETY: the strip lies inside `len`, and the room has just been checked.
                    unsafe { reduce_group::<S, R, V>(args, at.src, at.dst, group, strip, &mut levels) };
                }
                at.dst = at.dst.wrapping_offset(args.result_stride.wrapping_mul(group.len() as isize));
            }
        }
    }
}

/// Walks back from the pivot of a group of windows, and then forward from it.
///
/// # Safety
/// The conditions of [`FormulaScan`], for the plane at `src` and the group whose results start at `dst`.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn reduce_group<S: RecordState, R: Real, V: Vector<Lane = R>>(
    args: &ScanArgs,
    src: *const u8,
    dst: *mut u8,
    group: &[std::ops::Range<usize>],
    strip: [usize; WIDTH],
    levels: &mut Levels<V>,
) {
    let ScanArgs {
        cell_stride,
        result_stride,
        lane_stride,
        ends: Ends { reads_cells, skips_nan, finishes, parameters },
        ..
    } = *args;
    let room = args.room.cast::<States<V>>();
    let size = size_of::<R>() * if finishes { 1 } else { MAX_FIELDS };
    // SAFETY: these are cells of the group's windows, and their results. The walk back writes the room of each window.
    unsafe {
        let load = {
            #[inline(always)]
            |cell: usize, vector: usize| {
                let src = src.offset(cell as isize * cell_stride + strip[vector] as isize * lane_stride);
                if !reads_cells {
                    return load_record::<V>(src, Some(lane_stride));
                }
                let cell = V::load(src);
                let zero = V::splat(R::ZERO);
                let mut state = S::of_cell(Lanes(cell));
                if skips_nan {
                    for field in 0..MAX_FIELDS {
                        state[field].0 = zero.select(cell.is_nan(), state[field].0);
                    }
                }
                state
            }
        };
        // Both loops are over cells: one over windows would set up all the addresses of a load anew for each.
        let start = group[0].start;
        let pivot = group[0].end;
        let last = group.len() - 1;
        let mut running = Running::<S, V>::new();
        let mut place = last;
        for step in 0..group[0].len() {
            // A lone window is read forward, the way that memory streams best.
            let cell = if last == 0 { start + step } else { pivot - 1 - step };
            running.push(levels, [load(cell, 0), load(cell, 1)]);
            while place > 0 && group[place].start == cell {
                room.add(place).write(running.total(levels));
                place -= 1;
            }
        }
        room.write(running.total(levels));
        (running, place) = (Running::new(), group.iter().take_while(|window| window.end == pivot).count());
        for cell in pivot..group[last].end {
            running.push(levels, [load(cell, 0), load(cell, 1)]);
            while place <= last && group[place].end == cell + 1 {
                *room.add(place) = merged::<S, R, V>(*room.add(place), running.total(levels));
                place += 1;
            }
        }
        // In a loop of its own, many of a result's slow divisions and roots are under way at once.
        for place in 0..group.len() {
            for vector in 0..WIDTH {
                let total = (*room.add(place))[vector];
                let dst = dst.offset(place as isize * result_stride).add(strip[vector] * size);
                if finishes { S::result(total, parameters).0.store(dst) } else { store_record(total, true, dst) }
            }
            (*args.prefetcher).tick(MAX_FIELDS * WIDTH * if place == 0 { group[0].len() } else { 1 });
        }
    }
}

/// A stencil that merges records. Unless vectors have one lane, its run is contiguous on both sides.
pub(crate) struct FormulaStencil<S, R>(PhantomData<(S, R)>);

impl<S: RecordState, R: Real> Kernel for FormulaStencil<S, R> {
    type Lane = R;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &StencilArgs) {
        let &StencilArgs { planes, rows, run, .. } = args;
        // SAFETY: the processor has `V`.
        let mut levels = unsafe { Levels::<V>::new() };
        for row in 0..planes.len * rows.len {
            let at = args.at.advanced(&planes, row / rows.len).advanced(&rows, row % rows.len);
            for strip in strips::<V>(run.len) {
                let [a, b] = [at.advanced(&run, strip[0]), at.advanced(&run, strip[1])];
                // SAFETY: each vector lies inside the run, whose cells are valid at each tap and at the output.
                unsafe {
                    let mut running = Running::<S, V>::new();
                    for tap in &*args.taps {
                        let first = load_record(a.src.offset(tap.offset), Some(run.src));
                        running.push(&mut levels, [first, load_record(b.src.offset(tap.offset), Some(run.src))]);
                    }
                    let total = running.total(&levels);
                    store_record(total[0], true, a.dst);
                    store_record(total[1], true, b.dst);
                }
            }
        }
    }
}
