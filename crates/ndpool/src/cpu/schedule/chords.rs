//! Cuts a footprint into *chords*: its runs of neighbouring taps along one dim.
//!
//! A tile gets a few tables, each of which holds the merge of every run of some length. A chord is then one or two
//! entries of those, so a disk costs about its diameter and not its area (Urbach and Wilkinson, 2008).

use crate::cpu::tuning::CostTuning;
use crate::geometry::Footprint;
use std::collections::BTreeMap;

/// The most tables. It also bounds a float sum's error, since each may be made from the one before.
const MAX_TABLES: usize = 8;

/// Some neighbouring taps, merged: the table that has them, and the first one's tap along each dim.
pub(crate) type Part = (usize, Vec<usize>);

pub(crate) struct Chords {
    pub dim: usize,
    /// For each table, the length of its runs and the parts of one, which are in earlier tables. The first is the cells.
    pub tables: Vec<(usize, Vec<Part>)>,
    /// The parts of a window.
    pub parts: Vec<Part>,
    /// The loads and stores for each window.
    pub cost: f32,
}

impl Chords {
    /// The cheapest way to pool a footprint. Parts may overlap if the reduction is idempotent.
    pub fn new(footprint: &Footprint, idempotent: bool, cells_per_window: f32, costs: &CostTuning) -> Self {
        let rank = footprint.shape().len();
        let starts =
            |dim: usize| footprint.places().filter(move |&place| footprint.neighbour(place, dim, -1).is_none());
        // Of equals the outermost is best, since its tables have the fewest entries.
        let dim = (0..rank).min_by_key(|&dim| starts(dim).count()).expect("there is a dim");
        let length =
            |start: usize| std::iter::successors(Some(start), |&place| footprint.neighbour(place, dim, 1)).count();
        let mut uses = BTreeMap::<usize, usize>::new();
        starts(dim).for_each(|start| *uses.entry(length(start)).or_default() += 1);

        let cost = |lengths: &[usize]| {
            let parts = |len: usize, lengths: &[usize]| {
                cover(len, lengths, idempotent).map(|(_, count, _)| count).sum::<usize>()
            };
            let tables =
                (1..lengths.len()).map(|table| costs.chord_table.of(parts(lengths[table], &lengths[..table]) as f32));
            tables.sum::<f32>() * cells_per_window
                + uses.iter().map(|(&len, uses)| uses * parts(len, lengths)).sum::<usize>() as f32
        };
        let longest = uses.keys().last().map_or(1, |&len| len);
        let powers = (0..=longest.ilog2()).flat_map(|power| [1 << power, 3 << power]).filter(|&len| len < longest);
        let candidates: Vec<usize> = uses.keys().copied().chain(powers).collect();
        let mut lengths = vec![1];
        while lengths.len() <= MAX_TABLES {
            let with = |&len: &usize| {
                let place = lengths.binary_search(&len).err()?;
                Some([&lengths[..place], &[len], &lengths[place..]].concat()).map(|more| (cost(&more), more))
            };
            match candidates.iter().filter_map(with).min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((cheaper, more)) if cheaper < cost(&lengths) => lengths = more,
                _ => break,
            }
        }

        let parts = |first: Vec<usize>, len: usize, lengths: &[usize]| -> Vec<Part> {
            let part = |table: usize, tap: usize| {
                let mut taps = first.clone();
                taps[dim] += tap.min(len - lengths[table]);
                (table, taps)
            };
            let runs = |(table, count, start)| (0..count).map(move |run| part(table, start + run * lengths[table]));
            cover(len, lengths, idempotent).flat_map(runs).collect()
        };
        let table = |table: usize| (lengths[table], parts(vec![0; rank], lengths[table], &lengths[..table]));
        let chord =
            |start: usize| parts((0..rank).map(|dim| footprint.tap(start, dim)).collect(), length(start), &lengths);
        Self {
            dim,
            tables: (0..lengths.len()).map(table).collect(),
            parts: starts(dim).flat_map(chord).collect(),
            cost: cost(&lengths),
        }
    }
}

/// Covers a run with tables of these lengths, the longest first. For each table: how many of its runs, and from where.
fn cover(len: usize, lengths: &[usize], idempotent: bool) -> impl Iterator<Item = (usize, usize, usize)> {
    let mut done = 0;
    (0..lengths.len()).rev().filter(move |&table| lengths[table] <= len).map(move |table| {
        let (start, rest) = (done, len.saturating_sub(done));
        let count = if idempotent { rest.div_ceil(lengths[table]) } else { rest / lengths[table] };
        done += count * lengths[table];
        (table, count, start)
    })
}
