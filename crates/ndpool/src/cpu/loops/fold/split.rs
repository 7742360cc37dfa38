//! Splits a fold into several passes where its windows are too large for a tile.
//!
//! Each pass but the last leaves partial states in temporary arrays, which the next merges.

use super::field::Field;
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::Sinks;
use crate::geometry::{Axis, product, window_shape};
use crate::ir::View;

impl Scheduler<'_> {
    /// Pools in one pass, or in more if it must.
    pub(crate) fn split_fold(&mut self, axes: &[Axis], fields: &[Field], sinks: &Sinks) {
        let size = fields.iter().map(Field::size).sum();
        let buffered = fields.iter().any(Field::is_buffered);
        let apart = |apart: usize| {
            let cut = |(dim, axis): (usize, &Axis)| {
                if dim == apart {
                    (axis.clone(), Axis::identity(axis.count))
                } else {
                    (Axis::identity(axis.len), axis.clone())
                }
            };
            axes.iter().enumerate().map(cut).unzip()
        };
        // The argmax of runs takes a pass of its own, which leaves few keys for the other dims.
        let runs_first = fields[0].runs.is_some() && !axes[..axes.len() - 1].iter().all(Axis::is_identity);
        let (first, rest): (Vec<Axis>, Vec<Axis>) = if runs_first {
            apart(axes.len() - 1)
        } else if let Some(pieces) = self.pieces(axes, size, buffered) {
            axes.iter().zip(pieces).map(|(axis, pieces)| axis.in_pieces(pieces)).unzip()
        } else if let Some(dim) = self.pooled_apart(axes, size) {
            apart(dim)
        } else {
            return self.tiled_fold(axes, fields, sinks);
        };
        let (fields, states, merging) = self.through_states(&first, fields);
        let fold = if runs_first { Self::split_fold } else { Self::tiled_fold };
        fold(self, &first, &fields, &states);
        self.split_fold(&rest, &merging, sinks);
    }

    /// For a first pass over these axes: its fields, the sinks of its states, and the fields of a pass that merges those.
    pub(crate) fn through_states(&mut self, axes: &[Axis], fields: &[Field]) -> (Vec<Field>, Sinks, Vec<Field>) {
        let shorten = |field: &Field| Field { reducer: field.reducer.with_short_chains(), ..field.clone() };
        let fields: Vec<Field> = fields.iter().map(shorten).collect();
        let states: Vec<View> =
            fields.iter().map(|field| self.arrays.temporary(&window_shape(axes), field.ty)).collect();
        let merging = |(field, view): (&Field, &View)| Field::new(view.clone().into(), field.ty, field.reducer.clone());
        let merging = fields.iter().zip(&states).map(merging).collect();
        (fields, Sinks::of_state(states), merging)
    }

    /// Whether windows are small enough to go through all their loops in one pass.
    pub(crate) fn fits_a_tile(&self, axes: &[Axis], size: usize, buffered: bool) -> bool {
        self.pieces(axes, size, buffered).is_none() && self.pooled_apart(axes, size).is_none()
    }

    /// Into how many pieces to cut the windows of each dim, if one window is too large for a tile.
    ///
    /// Different tiles, and so threads, pool the pieces. Where windows cannot be cut, their tiles grow instead.
    fn pieces(&self, axes: &[Axis], size: usize, buffered: bool) -> Option<Vec<usize>> {
        let tuning = &self.tuning.tiles;
        // Only where the windows are few are their pieces few too.
        let few = axes.iter().all(|axis| axis.count == 1 || axis.is_identity());
        let planes = product(axes.iter().rev().skip(1).map(|axis| axis.count));
        let run = match (few, buffered) {
            (true, true) => tuning.buffered_channels,
            (true, false) if planes < tuning.few_planes => tuning.few_planes_channels,
            _ => tuning.channels,
        };
        let mut bytes = product(axes.iter().map(Axis::max_cells).chain([channels(axes, run / size), size]));
        if bytes <= tuning.largest_window {
            return None;
        }
        let cut = |axis: &Axis| {
            let piece = if buffered { tuning.buffered_piece } else { tuning.largest_window };
            let pieces = bytes.div_ceil(piece).next_power_of_two().min(axis.most_pieces());
            bytes /= pieces;
            pieces
        };
        Some(axes.iter().map(cut).collect::<Vec<_>>()).filter(|pieces| pieces.iter().any(|&pieces| pieces > 1))
    }

    /// A dim to pool in a pass of its own, if a tile with a small halo would be far too large for the cache. That is so
    /// where windows overlap along several dims, or where tiles along one that grows would each shrink the same cells.
    fn pooled_apart(&self, axes: &[Axis], size: usize) -> Option<usize> {
        let tuning = &self.tuning.tiles;
        let grows = axes.iter().position(|axis| axis.count > axis.len);
        let large =
            |dim: usize| product(axes[dim + 1..].iter().map(|axis| axis.len).chain([size])) > tuning.grown_position;
        if let Some(dim) = grows.filter(|&dim| large(dim))
            && let Some(shrinks) =
                (dim + 1..axes.len()).find(|&dim| axes[dim].len / tuning.shrinking_factor >= axes[dim].count)
        {
            return Some(shrinks);
        }
        let overlapping = || (0..axes.len()).filter(|&dim| axes[dim].overlaps_much());
        let tile = overlapping().map(|dim| axes[dim].extent().saturating_mul(2).min(axes[dim].len));
        let tile = product(tile.chain([channels(axes, tuning.channels / size), size]));
        overlapping().next().filter(|_| overlapping().count() > 1 && tile > tuning.largest_overlapping_tile)
    }
}

/// The cells of an innermost dim that is not pooled, up to `most`.
fn channels(axes: &[Axis], most: usize) -> usize {
    axes.last().filter(|axis| axis.is_identity()).map_or(1, |axis| axis.len.min(most))
}
