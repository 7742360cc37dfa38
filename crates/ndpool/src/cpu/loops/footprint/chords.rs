//! Runs a footprint's [chords](super::cover) on a tile.
//!
//! The tile is copied into a dense block that has its padding too. So there are no edges, and a table is one long run.

use super::cover::{Chords, TABLE};
use super::pool;
use crate::array::{PerAxis, Result, make_room};
use crate::cpu::loops::fold::field::Field;
use crate::cpu::loops::fold::reducer::Reducer;
use crate::cpu::loops::stencil::kernel::Tap;
use crate::cpu::loops::stencil::step::{StencilStep, TapLists};
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::Sinks;
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::Storage;
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::scratch::{StepCache, Workspace};
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Footprint, Rule, Sliding, cell_shape, product, window_shape};
use std::sync::Arc;

/// A footprint by its runs of taps, each of which is one or two entries of a table.
pub(crate) const CHORDS: Choice = Choice("Chords");
/// What merging a part takes, beside a tap of the plain stencil.
const PART: f32 = 0.62;
/// The bytes between two tables, which keep them from sharing cache sets. They are at least a cache line.
const TABLE_GAP: usize = 320;
/// A tile has its padding written out. Beyond this many cells in a window, that must not be much more than its own.
const MOST_PADDED_CELLS: usize = 1 << 22;

impl Scheduler<'_> {
    pub fn fold_by_chords(
        &mut self,
        axes: &[Axis],
        footprint: &Arc<Footprint>,
        fields: &[Field],
        sinks: &Sinks,
    ) -> Option<()> {
        let padded: Vec<Axis> = axes.iter().map(with_padding).collect::<Option<_>>()?;
        let real_cells = product(axes.iter().map(|axis| axis.extent().min(axis.len)));
        if product(axes.iter().map(Axis::extent)) > MOST_PADDED_CELLS.max(real_cells.saturating_mul(4)) {
            return None;
        }
        let cells_per_window = (product(cell_shape(&padded)) as f32 / product(window_shape(axes)) as f32).max(1.0);
        let cover = |field: &Field| Chords::new(footprint, field.reducer.idempotent, cells_per_window);
        let covers: Vec<Chords> = fields.iter().map(cover).collect::<Option<_>>()?;
        let copying = TABLE.of(1.0) * cells_per_window;
        let share = PART * (covers[0].cost + copying) / footprint.area() as f32;
        let stages = self.footprint_stages(&padded, footprint, fields, share);

        let mut writer = self.footprint_writer(axes, &stages, fields, false, sinks);
        let extents = &writer.pass.tiling.extents;
        let cells = product(padded.iter().zip(extents).map(|(axis, &windows)| axis.max_cells_with_halo(windows)));
        let state = fields.iter().zip(covers).map(|(field, chords)| {
            let Reducer { size, fill, .. } = field.reducer;
            pool(&mut writer, &stages, footprint, field, |writer, stencil| {
                let pitch = cells.saturating_mul(size).saturating_add(TABLE_GAP) & !63;
                let room = writer.new_buffer(pitch.saturating_mul(chords.tables.len()));
                Box::new(ChordsStep { chords, stencil, fill, copier: Copier::new(writer.isa, size), room, pitch })
            })
        });
        let state = state.collect();
        self.push(writer.finish(state, sinks));
        Some(())
    }
}

/// The same windows on an axis whose padding is real cells, if they slide.
fn with_padding(axis: &Axis) -> Option<Axis> {
    let sliding = axis.sliding()?;
    let len = (axis.count - 1).checked_mul(sliding.stride)?.checked_add(sliding.extent())?;
    Some(Axis { len, count: axis.count, rule: Rule::Sliding(Sliding { before: 0, after: 0, ..*sliding }) })
}

struct ChordsStep {
    chords: Chords,
    /// The stencil that merges the parts of tables and windows.
    stencil: StencilStep,
    /// As [`Reducer::fill`], for the padding.
    fill: unsafe fn(*mut u8, usize),
    copier: Copier,
    /// The buffer of the tables, and the bytes from one to the next.
    room: usize,
    pitch: usize,
}

impl Action for ChordsStep {
    fn name(&self) -> Choice {
        CHORDS
    }

    fn dims(&self) -> Vec<usize> {
        vec![self.chords.dim]
    }

    fn reserve(&self, cache: &mut StepCache) -> Result<()> {
        make_room(&mut cache.lists::<TapLists>().taps, self.chords.parts.len())
    }

    fn bytes(&self) -> usize {
        self.stencil.bytes() + self.chords.parts.bytes()
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let ChordsStep { chords, stencil, pitch, .. } = self;
        let size = self.copier.size;
        let sliding = |dim: usize| tile.pass.axes[dim].sliding().expect("the windows slide");
        let mut copy = walk.loops.clone();
        let mut strides = PerAxis::from_iter(walk.loops.iter().map(|_| 0));
        let mut bytes = size as isize;
        let mut at = Cursor::new(walk.at.src, std::ptr::null_mut());
        let mut is_whole = true;
        for dim in walk.dims().rev() {
            let windows = &tile.windows[dim];
            let cells = tile.cells[dim].start as i64..tile.cells[dim].end as i64;
            let padded = sliding(dim).position(windows.start, 0)
                ..sliding(dim).position(windows.end - 1, sliding(dim).kernel - 1) + 1;
            let start = cells.start.max(padded.start);
            let end = cells.end.min(padded.end);
            copy[dim] = Loop::new((end - start).max(0) as usize, copy[dim].src, bytes);
            at.src = at.src.wrapping_offset((start - cells.start) as isize * copy[dim].src);
            at.dst = at.dst.wrapping_offset((start - padded.start) as isize * bytes);
            (strides[dim], is_whole) = (bytes, is_whole && padded == cells);
            bytes *= (padded.end - padded.start) as isize;
        }
        assert!(bytes as usize <= *pitch, "a tile outgrew its tables");
        let room = workspace.buffer(self.room, pitch * chords.tables.len());
        // A buffer without padding is such a block already. It lies in the same memory as the tables.
        let is_ready = is_whole && walk.step.src.as_ref().is_some_and(|src| matches!(src.storage, Storage::Buffer(_)));
        let cells = if is_ready { walk.at.src } else { room };
        // SAFETY: the room has the block, and the cells that are copied are both the tile's and the block's.
        unsafe {
            if !is_whole {
                (self.fill)(room, bytes as usize / size);
            }
            if !is_ready {
                let mut nest = Nest::default();
                walk.dims().for_each(|dim| nest.push(copy[dim]));
                nest.copy(
                    Cursor { dst: room.wrapping_add(at.dst.addr()), ..at },
                    &self.copier,
                    &mut workspace.prefetcher,
                );
            }
        }

        let table = |table: usize| room.wrapping_add(table * pitch);
        let tap_stride = |dim: usize| strides[dim].wrapping_mul(sliding(dim).dilation as isize);
        let tap = |(number, taps): (usize, &[u32])| {
            let start = if number == 0 { 0 } else { table(number).addr().wrapping_sub(cells.addr()) as isize };
            Tap {
                offset: taps
                    .iter()
                    .enumerate()
                    .fold(start, |offset, (dim, &tap)| offset + tap as isize * tap_stride(dim)),
                tap_index: 0,
            }
        };
        let results = walk.at.dst;
        let windows = walk.loops.clone();
        walk.loops.fill(Loop::ONCE);
        for (table_number, (len, parts)) in chords.tables.iter().enumerate().skip(1) {
            let entries = (bytes - (*len as isize - 1) * tap_stride(chords.dim)) as usize / size;
            (walk.at, walk.loops[0]) =
                (Cursor::new(cells, table(table_number)), Loop::new(entries, size as isize, size as isize));
            // SAFETY: each entry's run ends inside the block, and so its parts are entries of earlier tables.
            unsafe { stencil.run_with(parts.iter().map(tap), tile, walk, workspace) };
        }
        for (dim, level) in windows.into_iter().enumerate() {
            walk.loops[dim] = Loop::new(level.len, strides[dim].wrapping_mul(sliding(dim).stride as isize), level.dst);
        }
        walk.at = Cursor::new(cells, results);
        // SAFETY: the block has all taps of every window.
        unsafe { stencil.run_with(chords.parts.iter().map(tap), tile, walk, workspace) };
    }
}
