//! Reduces small windows along a contiguous line, and a short list of taps from other lines with them.
//!
//! ```text
//! for each plane, for each row, for each window of the line:
//!     dst[window] = reduce(src[tap + cell] for tap in taps, for cell in window)
//! ```
//!
//! The line is cut into groups of windows whose cells fit in one or two vectors. Those are loaded once for each tap,
//! and a table of shuffles brings each window's cells into its lane. So edges, any stride, adaptive bins and a few
//! interleaved channels all take the same loop, and none of them is scalar.

use super::fold_taps::FoldTaps;
use super::groups::{Grouper, ShuffledDim};
use super::kernel::{Tap, TapReducer};
use super::step::{Call, Inner};
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AllTaps, AxisLoop, Needs, Offer, Stage, Traits};
use crate::cpu::reducers::folding::{Folding, Setting};
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Compiled, Isa, Kind, Lane, Preconditions, Shuffle, ShuffleKernel};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tuning::{Choice, Linear};
use std::marker::PhantomData;
use std::ops::Range;

/// The factor on all the costs of a shuffled stencil.
const FACTOR: f32 = 0.75;
/// For each vector that is loaded.
const LOAD: f32 = 1.5;
/// By shuffles.
const SHUFFLES: Linear = Linear { each: 1.25, fixed: 2.5 };
/// By shuffles, where those are repeated for each tap.
const SHUFFLES_OF_EACH_TAP: Linear = Linear { each: 2.4, fixed: 3.5 };
/// What a group adds if its windows overlap, so that its loads share cells with the next group's.
const OVERLAPPING: f32 = 1.2;
/// For shuffling the lanes of two vectors, and not of one.
const SECOND_VECTOR: f32 = 1.0;
/// For the NaN check of a maximum.
const NAN_CHECK: f32 = 3.0;
/// The factors on a group whose lanes have fewer than four bytes, and on one whose lanes have more.
const NARROW_LANES: f32 = 0.82;
const WIDE_LANES: f32 = 1.1;
/// A line of this many groups of windows is read out of order, since the groups alternate over a few rows.
const DISORDERED_GROUPS: Range<usize> = 2..16;

/// Small windows along the innermost axis, edges included, by tables of shuffles.
pub(crate) struct ShuffledLoop {
    kernel: Compiled<ShuffledArgs>,
    /// Whether it can reduce one axis after another.
    separable: bool,
}

impl ShuffledLoop {
    pub const CHOICE: Choice = Choice("Shuffled");

    pub fn compile<F: Folding>(isa: Isa) -> Option<Self> {
        Self::new::<FoldTaps<F>>(isa)
    }

    pub fn new<R: LineReducer>(isa: Isa) -> Option<Self> {
        Compiled::shuffling::<Shuffled<R>>(isa).map(|kernel| Self { kernel, separable: R::SEPARABLE })
    }
}

impl AxisLoop for ShuffledLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { own_dims: 1, needs: Needs::Line, has_fast_path: true, ..Traits::default() }
    }

    fn innermost(&self, search: &Search<'_>, dims: &[usize]) -> Option<Offer> {
        let (&last, outer) = dims.split_last()?;
        let columns = search.axes[last].max_cells() as f32;
        let shuffles =
            if self.separable { SHUFFLES.of(columns) } else { SHUFFLES_OF_EACH_TAP.of(search.taps(outer) * columns) };
        shuffled_offer(search, dims, |groups, loads| {
            let disorder = if DISORDERED_GROUPS.contains(&groups) && self.separable { search.disorder() } else { 1.0 };
            disorder * (loads + shuffles)
        })
    }

    fn all_taps(&self, search: &Search<'_>, taps: &AllTaps<'_>) -> Option<Offer> {
        self.innermost(search, taps.dims).filter(|_| taps.transposed_at == 0 && taps.is_innermost)
    }
}

impl StencilLoop for ShuffledLoop {
    fn inner(
        &self,
        writer: &mut Writer<'_>,
        stage: &Stage,
        stencils: &Stencils,
        tap_index: &dyn Fn(usize) -> i64,
    ) -> Box<dyn Inner> {
        Box::new(Shuffler { kernel: self.kernel.clone(), line: ShuffledDim::new(writer, stage, stencils, tap_index) })
    }
}

/// The offer of a loop that shuffles the last of `dims`. Its form is how many vectors it loads at each tap.
///
/// `group_cycles` gives the cycles of one group, from the groups in a line and the cycles of a group's loads.
pub(crate) fn shuffled_offer(
    search: &Search<'_>,
    dims: &[usize],
    group_cycles: impl Fn(usize, f32) -> f32,
) -> Option<Offer> {
    let (&last, outer) = dims.split_last()?;
    let grouper =
        Grouper { axis: &search.axes[last], inner: search.inner(last), size: search.size, lanes: search.lanes };
    let by_lane = match search.size {
        ..4 => NARROW_LANES,
        4 => 1.0,
        _ => WIDE_LANES,
    };
    let checking = if search.idempotent && search.size >= 4 { NAN_CHECK } else { 0.0 };
    let overlaps = grouper.axis.max_cells_with_halo(2) < 2 * grouper.axis.max_cells();
    let loading = |vectors: usize| {
        let groups = grouper.count(vectors)?;
        let each = group_cycles(groups, LOAD * vectors as f32 * search.taps(outer));
        let each = (each + checking + SECOND_VECTOR * (vectors - 1) as f32 + if overlaps { OVERLAPPING } else { 0.0 })
            * by_lane;
        Some(Offer { cycles: FACTOR * search.lines(last) * groups as f32 * each, form: vectors })
    };
    [1, 2].into_iter().filter_map(loading).min_by(|a, b| a.cycles.total_cmp(&b.cycles))
}

struct Shuffler {
    kernel: Compiled<ShuffledArgs>,
    line: ShuffledDim,
}

impl Inner for Shuffler {
    fn bytes(&self) -> usize {
        self.line.bytes()
    }

    unsafe fn run(&self, call: &mut Call<'_, '_>, at: Cursor) {
        let groups = self.line.take_over(call);
        let Call { taps, setting, prefetcher, .. } = *call;
        let mut nest = Nest::default();
        call.walk.nest(&mut nest, None);
        let mut rows = nest.pop();
        let mut planes = nest.pop();
        // Rows are taken several at a time, so of the two loops that should not be the one that is too short.
        if rows.len < 4 && rows.len < planes.len {
            std::mem::swap(&mut rows, &mut planes);
        }
        // SAFETY: the groups were made for this tile's line, and the taps are real.
        nest.for_each(at, |at| unsafe {
            self.kernel.call(&ShuffledArgs { at, planes, rows, groups, taps, setting, prefetcher })
        });
    }
}

/// The bytes of the widest vector.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct LaneTable([u8; 64]);

impl LaneTable {
    /// LaneTable of `size` bytes, with the lowest of these bits.
    pub fn new(size: usize, bits: impl Fn(usize) -> i64) -> Self {
        let mut bytes = [0; 64];
        for (lane, bytes) in bytes.chunks_exact_mut(size).enumerate() {
            bytes.copy_from_slice(&bits(lane).to_le_bytes()[..size]);
        }
        Self(bytes)
    }

    #[inline(always)]
    pub(crate) fn first<T: Lane>(&self) -> T {
        // SAFETY: no lane is wider, and any bits are valid in one.
        unsafe { std::mem::transmute_copy(&self.0) }
    }

    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    pub(crate) unsafe fn load<V: Shuffle>(&self) -> V {
        // SAFETY: no vector is wider, and the caller's processor has this one.
        unsafe { V::load(self.0.as_ptr()) }
    }
}

/// The set of this many lanes, from the first.
#[inline(always)]
pub(crate) fn first_lanes(count: usize) -> u64 {
    ((1u128 << count) - 1) as u64
}

/// One cell of each window of a group.
#[derive(Clone, Copy)]
pub(crate) struct Column {
    /// Where it is among the cells that the group loads. A window that has too few cells repeats its last.
    pub indices: LaneTable,
    /// The lanes that do not.
    pub real: u64,
    /// What it adds to a tap's index.
    pub tap_indices: LaneTable,
}

/// Windows whose results fit in a vector, and perhaps more such that differ only by a shift. It counts in cells.
pub(crate) struct Group {
    pub src: usize,
    pub dst: usize,
    pub repeats: usize,
    pub src_step: usize,
    pub dst_step: usize,
    pub shape: GroupShape,
    pub columns: Vec<Column>,
}

#[derive(Clone, Copy)]
pub(crate) struct GroupShape {
    /// The lanes to load, of two vectors in a row.
    pub loads: [u64; 2],
    /// The lanes to store. The others repeat the last of these.
    pub results: u64,
    /// The cells of each window, as floats.
    pub counts: LaneTable,
}

/// Valid if every cell that the loop above names is, and all between the first and the last of each group.
pub(crate) struct ShuffledArgs {
    pub at: Cursor,
    pub planes: Loop,
    pub rows: Loop,
    pub groups: *const [Group],
    pub taps: *const [Tap],
    pub setting: Setting,
    pub prefetcher: *mut Prefetcher,
}

impl Preconditions for ShuffledArgs {
    fn check(&self, _: usize) {
        assert!(!self.at.dst.is_null() && !self.groups.is_empty());
    }
}

/// What a shuffled stencil makes of its taps.
pub(crate) trait LineReducer: TapReducer {
    /// Whether it reduces the taps first, and so shuffles only once.
    const SEPARABLE: bool = false;

    /// As [`TapReducer::reduce`], for a group at `U` positions along a loop. It loads `N` vectors at each tap.
    ///
    /// # Safety
    /// The processor has `V`. The group's cells are valid at each position and tap, and so are its results.
    unsafe fn reduce_group<V: Shuffle<Lane = Self::Lane>, const U: usize, const N: usize>(
        at: Cursor,
        along: &Loop,
        group: &GroupShape,
        columns: &[Column],
        taps: &[Tap],
        setting: &Setting,
    ) -> bool;
}

impl GroupShape {
    /// # Safety
    /// The group's cells start at `src`.
    #[inline(always)]
    pub(crate) unsafe fn load<V: Shuffle, const N: usize>(&self, src: *const u8) -> [V; N] {
        // SAFETY: only the group's cells are touched.
        unsafe {
            let mut cells = [V::load_some(src, self.loads[0]); N];
            if N > 1 {
                cells[N - 1] = V::load_some(src.wrapping_add(V::BYTES), self.loads[1]);
            }
            cells
        }
    }
}

#[inline(always)]
pub(crate) fn permuted<V: Shuffle, const N: usize>(cells: [V; N], indices: V) -> V {
    if N > 1 { cells[0].permute_two(cells[N - 1], indices) } else { cells[0].permute(indices) }
}

pub(crate) struct Shuffled<R>(PhantomData<R>);

/// How many positions share the loops over the taps and the columns.
const TOGETHER: usize = 4;

impl<R: LineReducer> ShuffleKernel for Shuffled<R> {
    type Lane = R::Lane;
    type Args = ShuffledArgs;

    #[inline(always)]
    unsafe fn run<V: Shuffle<Lane = R::Lane>>(args: &ShuffledArgs) {
        let ShuffledArgs { at, planes, rows, setting, .. } = *args;
        let size = size_of::<R::Lane>() as isize;
        let dst2 = if setting.bytes { 1 } else { size };
        let by = |src: usize, dst: usize, len| Loop {
            dst2: dst as isize * dst2,
            ..Loop::new(len, src as isize * size, dst as isize * size)
        };
        // SAFETY: the blocks make up the rows, and the groups lie in the line.
        unsafe {
            let taps = &*args.taps;
            let prefetcher = &mut *args.prefetcher;
            let groups = &*args.groups;
            // Groups alternate over a few rows, which stay in the nearest cache meanwhile.
            let most = if let [Group { repeats: 1, .. }] = groups { rows.len } else { 4 * TOGETHER };
            for plane in 0..planes.len {
                let mut row = 0;
                let mut at = at.advanced(&planes, plane);
                while row < rows.len {
                    let block =
                        Loop { len: if rows.len - row < most + most / 2 { rows.len - row } else { most }, ..rows };
                    for group in groups {
                        let at = at.advanced(&by(group.src, group.dst, 1), 1);
                        let repeats = by(group.src_step, group.dst_step, group.repeats);
                        // A long line is read in order, which memory likes best.
                        let loops = if repeats.len < block.len { [repeats, block] } else { [block, repeats] };
                        let mut walk =
                            GroupLoops { at, loops, shape: group.shape, setting, prefetcher: &mut *prefetcher };
                        if group.shape.loads[1] == 0 {
                            walk.by_sizes::<R, V, 1>(&group.columns, taps)
                        } else {
                            walk.by_sizes::<R, V, 2>(&group.columns, taps)
                        }
                    }
                    (row, at) = (row + block.len, at.advanced(&rows, block.len));
                }
            }
        }
    }
}

/// One group, at every position of two loops.
struct GroupLoops<'a> {
    at: Cursor,
    loops: [Loop; 2],
    shape: GroupShape,
    setting: Setting,
    prefetcher: &'a mut Prefetcher,
}

impl GroupLoops<'_> {
    /// The smallest windows of the commonest types keep their tables in registers.
    ///
    /// # Safety
    /// As for [`ShuffleKernel::run`], and the group loads `N` vectors.
    #[cfg_attr(not(unoptimized), inline(always))]
    unsafe fn by_sizes<R: LineReducer, V: Shuffle<Lane = R::Lane>, const N: usize>(
        &mut self,
        columns: &[Column],
        taps: &[Tap],
    ) {
        let [outer, along] = self.loops;
        let common = matches!(R::Lane::KIND, Kind::U8 | Kind::I16 | Kind::F32);
        for index in 0..outer.len {
            let at = self.at.advanced(&outer, index);
            let mut position = 0;
            while position < along.len {
                // SAFETY: each arm has the same columns and taps, and a position inside the loop.
                unsafe {
                    position = match (columns, taps) {
                        _ if along.len < TOGETHER => position,
                        (&[a], &[x]) if common && N == 1 => self.fast_path_first::<R, V, N>(at, position, &[a], &[x]),
                        (&[a, b], &[x]) if common => self.fast_path_first::<R, V, N>(at, position, &[a, b], &[x]),
                        (&[a, b], &[x, y]) if common => self.fast_path_first::<R, V, N>(at, position, &[a, b], &[x, y]),
                        (&[a, b, c], &[x]) if common => self.fast_path_first::<R, V, N>(at, position, &[a, b, c], &[x]),
                        (&[a, b, c], &[x, y, z]) if common => {
                            self.fast_path_first::<R, V, N>(at, position, &[a, b, c], &[x, y, z])
                        }
                        _ => self.fast_path_first::<R, V, N>(at, position, columns, taps),
                    };
                    for position in position..along.len.min(position + TOGETHER) {
                        R::reduce_group::<V, 1, N>(
                            at.advanced(&along, position),
                            &along,
                            &self.shape,
                            columns,
                            taps,
                            &self.setting,
                        );
                        self.prefetcher.tick(N * taps.len() + 1);
                    }
                }
                position += TOGETHER;
            }
        }
    }

    /// Goes on from `position` on the fast path until that fails, and returns where. There are at least [`TOGETHER`] positions.
    ///
    /// # Safety
    /// As for [`by_sizes`](Self::by_sizes).
    #[cfg_attr(not(unoptimized), inline(always))]
    unsafe fn fast_path_first<R: LineReducer, V: Shuffle<Lane = R::Lane>, const N: usize>(
        &mut self,
        at: Cursor,
        mut position: usize,
        columns: &[Column],
        taps: &[Tap],
    ) -> usize {
        let along = self.loops[1];
        while position + 1 < along.len {
            position = position.min(along.len - TOGETHER);
            // SAFETY: the positions were just moved back until they fit.
            if !unsafe {
                R::reduce_group::<V, TOGETHER, N>(
                    at.advanced(&along, position),
                    &along,
                    &self.shape,
                    columns,
                    taps,
                    &self.setting,
                )
            } {
                break;
            }
            self.prefetcher.tick(TOGETHER * (N * taps.len() + 1));
            position += TOGETHER;
        }
        position
    }
}
