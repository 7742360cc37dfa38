//! Cuts a footprint into *chords*: its runs of neighbouring taps along one dim.
//!
//! A tile gets a few tables, each of which holds the merge of every run of some length. A chord is then one or two
//! entries of those, so a disk costs about its diameter and not its area (Urbach and Wilkinson, 2008).

use crate::array::reserve;
use crate::cpu::threads::Checkpoint;
use crate::cpu::tuning::Linear;
use crate::geometry::Footprint;
use std::collections::BTreeMap;

/// The most tables. It also bounds a float sum's error, since each may be made from the one before.
const MAX_TABLES: usize = 8;

/// A table, by its parts, in taps of a window. It has more entries than there are windows.
pub(crate) const TABLE: Linear = Linear { each: 1.25, fixed: 2.0 };
/// About what it takes to find a chord, or to cover it with tables.
const CHORD_CYCLES: usize = 64;

/// Runs of neighbouring taps, merged. Each is the table that has it, and then its first tap along each dim.
///
/// It is one list, since a large footprint may have millions.
pub(crate) struct Parts {
    numbers: Vec<u32>,
    rank: usize,
}

impl Parts {
    pub fn len(&self) -> usize {
        self.numbers.len() / (1 + self.rank)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.numbers[..])
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &[u32])> {
        self.numbers.chunks_exact(1 + self.rank).map(|part| (part[0] as usize, &part[1..]))
    }
}

pub(crate) struct Chords {
    pub dim: usize,
    /// For each table, the length of its runs and the parts of one, which are in earlier tables. The first is the cells.
    pub tables: Vec<(usize, Parts)>,
    /// The parts of a window.
    pub parts: Parts,
    /// The loads and stores for each window.
    pub cost: f32,
}

impl Chords {
    /// The cheapest way to pool a footprint, if there is memory for it. Parts may overlap if the reduction is idempotent.
    pub fn new(footprint: &Footprint, idempotent: bool, cells_per_window: f32) -> Option<Self> {
        let rank = footprint.shape().len();
        let starts = |dim: usize| {
            let mut checkpoint = Checkpoint::default();
            footprint.lacking_neighbour(dim, -1).inspect(move |_| checkpoint.pass(CHORD_CYCLES))
        };
        let count = |&dim: &usize| if footprint.shape()[dim] == 1 { footprint.area() } else { starts(dim).count() };
        // Of equals the outermost is best, since its tables have the fewest entries.
        let dim = (0..rank).min_by_key(count).expect("there is a dim");
        let length = |start: usize| {
            let to_the_end = footprint.shape()[dim] - footprint.tap(start, dim);
            (0..to_the_end).take_while(|tap| footprint.has(start + tap * footprint.stride(dim))).count()
        };
        let mut uses = BTreeMap::<usize, usize>::new();
        starts(dim).for_each(|start| *uses.entry(length(start)).or_default() += 1);

        let parts_of =
            |len, lengths: &[usize]| cover(len, lengths, idempotent).map(|(_, count, _)| count).sum::<usize>();
        let all_parts =
            |lengths: &[usize]| uses.iter().map(|(&len, uses)| uses * parts_of(len, lengths)).sum::<usize>();
        let mut checkpoint = Checkpoint::default();
        let mut cost = |lengths: &[usize]| {
            checkpoint.pass(uses.len() * CHORD_CYCLES);
            let tables = (1..lengths.len()).map(|table| TABLE.of(parts_of(lengths[table], &lengths[..table]) as f32));
            tables.sum::<f32>() * cells_per_window + all_parts(lengths) as f32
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

        // Adds the parts of the run that starts at a place.
        let add = |parts: &mut Parts, start: usize, len: usize, lengths: &[usize]| {
            for (table, count, first) in cover(len, lengths, idempotent) {
                for run in 0..count {
                    let place =
                        start + (first + run * lengths[table]).min(len - lengths[table]) * footprint.stride(dim);
                    parts.numbers.push(table as u32);
                    parts.numbers.extend((0..rank).map(|dim| footprint.tap(place, dim) as u32));
                }
            }
        };
        let table = |table: usize| {
            let mut parts = Parts { numbers: Vec::new(), rank };
            add(&mut parts, 0, lengths[table], &lengths[..table]);
            (lengths[table], parts)
        };
        let mut parts = Parts { numbers: reserve(all_parts(&lengths) * (1 + rank)).ok()?, rank };
        starts(dim).for_each(|start| add(&mut parts, start, length(start), &lengths));
        Some(Self { dim, tables: (0..lengths.len()).map(table).collect(), parts, cost: cost(&lengths) })
    }
}

/// Covers a run with tables of these lengths, the longest first. For each table: how many of its runs, and from where.
fn cover(len: usize, lengths: &[usize], idempotent: bool) -> impl Iterator<Item = (usize, usize, usize)> {
    let mut done = 0;
    (0..lengths.len()).rev().filter(move |&table| lengths[table] <= len).map(move |table| {
        let start = done;
        let rest = len.saturating_sub(done);
        let count = if idempotent { rest.div_ceil(lengths[table]) } else { rest / lengths[table] };
        done += count * lengths[table];
        (table, count, start)
    })
}
