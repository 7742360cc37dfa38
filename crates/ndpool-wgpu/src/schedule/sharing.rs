//! Writes the statements of a [`Block`]. Outputs share their loads, and the merges of the taps that they have in common.
//!
//! A block is folded a dim at a time, from the outermost in. Where vectors lie along a pooled dim, each of their cells is
//! then spread over a vector of its own, of which a compiler keeps one component.

use super::block::Block;
use super::fold::Fold;
use super::taps::{Dim, Taps, Windows};
use ndpool::raw::ir::product;
use std::collections::HashMap;

struct Writer<'a> {
    block: &'a Block,
    dims: &'a [Dim],
    fold: &'a Fold<'a>,
    /// The output that is being written.
    here: String,
    statements: String,
    names: HashMap<String, String>,
}

impl Block {
    /// The cells along each dim of the array whose vectors are the blocks.
    pub fn grid(&self, windows: &Windows) -> Vec<usize> {
        let last = self.sides.len() - 1;
        let cells = |(dim, along): (usize, &Dim)| match &self.sides[dim] {
            side if dim == last && side.packed > 1 => along.to.div_ceil(side.taps.len()) * self.width,
            side => along.to.div_ceil(side.taps.len()),
        };
        windows.dims.iter().enumerate().map(cells).collect()
    }

    /// Statements that compute and deliver the block at `corner`, which is a spot of the [grid](Self::grid).
    pub fn statements(&self, windows: &Windows, fold: &Fold<'_>) -> String {
        let (dims, here, statements, names) = (&windows.dims, String::new(), String::new(), HashMap::new());
        let mut writer = Writer { block: self, dims, fold, here, statements, names };
        let lens: Vec<usize> = self.sides.iter().map(|side| side.taps.len()).collect();
        for number in (0..product(lens.iter().copied())).step_by(self.sides[lens.len() - 1].packed) {
            let inside = |dim: usize| product(lens[dim + 1..].iter().copied());
            writer.deliver((0..lens.len()).map(|dim| number / inside(dim) % lens[dim]).collect());
        }
        writer.statements
    }
}

impl Writer<'_> {
    /// Gives an expression a name, or finds the one that it has. That is all the sharing there is.
    fn name(&mut self, expression: String) -> String {
        let fresh = format!("b{}", self.names.len());
        let name = self.names.entry(expression).or_insert_with_key(|expression| {
            self.statements += &format!("let {fresh} = {expression};\n");
            fresh
        });
        name.clone()
    }

    /// A coordinate that is `offset` from the block's, if blocks are `step` apart. It wraps round below 0.
    fn coordinate(&mut self, dim: usize, step: usize, offset: i64) -> String {
        self.name(format!("corner.d{dim} * {}u + {}u", step / self.block.sides[dim].packed, offset as u32))
    }

    fn spot_of(&mut self, output: &[usize]) -> String {
        let along = |(dim, &own): (usize, &usize)| self.coordinate(dim, self.block.sides[dim].taps.len(), own as i64);
        let coordinates: Vec<String> = output.iter().enumerate().map(along).collect();
        self.name(format!("Spot({})", coordinates.join(", ")))
    }

    /// Stores the vector of outputs that starts at this one.
    fn deliver(&mut self, first: Vec<usize>) {
        let (last, mut output, mut parts) = (first.len() - 1, first.clone(), Vec::new());
        for _ in 0..self.block.sides[last].packed {
            self.here = self.spot_of(&output);
            parts.push(self.partial(&output, &[]));
            output[last] += 1;
        }
        let acc = match &parts[..] {
            [whole] => whole.clone(),
            _ => self.accumulator(|member| parts.iter().map(|part| format!("{part}.{member}[0], ")).collect()),
        };
        let (here, mut wanted) = (self.spot_of(&first), "true".to_string());
        for (dim, (along, side)) in self.dims.iter().zip(&self.block.sides).enumerate() {
            if (1..=first[dim]).contains(&(along.to % side.taps.len())) {
                wanted += &format!(" & ({here}.d{dim} < {}u)", along.to);
            }
        }
        self.statements += &format!("if {wanted} {{ deliver({here}, 0u, {acc}); }}\n");
    }

    /// An accumulator, from the components of each of its members.
    fn accumulator(&mut self, components: impl Fn(&str) -> String) -> String {
        let members: String =
            self.fold.members.iter().map(|(name, ty)| format!("{ty}({}), ", components(name))).collect();
        self.name(format!("Acc({members})"))
    }

    /// The fold for an output of the outer dims, at one load of each inner dim.
    ///
    /// It merges the taps that all the block's outputs have, then those of its own half of them, and so on.
    fn partial(&mut self, output: &[usize], inner: &[i64]) -> String {
        let Some((&own, outer)) = output.split_last() else { return self.fetch(inner) };
        let taps = &self.block.sides[outer.len()].taps;
        let (mut group, mut left, mut acc) = (0..taps.len(), taps[own].clone(), None);
        while !left.is_empty() {
            let common: Vec<i64>;
            (common, left) = left.iter().partition(|tap| taps[group.clone()].iter().all(|other| other.contains(tap)));
            if !common.is_empty() {
                let merged = self.tree(outer, &common, inner);
                acc = Some(acc.map_or(merged.clone(), |acc| self.name(format!("merge({acc}, {merged})"))));
            }
            let middle = group.start.midpoint(group.end);
            group = if own < middle { group.start..middle } else { middle..group.end };
        }
        acc.unwrap_or_else(|| self.name("nothing()".into()))
    }

    /// Merges some taps of the dim after `outer`.
    fn tree(&mut self, outer: &[usize], taps: &[i64], inner: &[i64]) -> String {
        let &[tap] = taps else {
            let (low, high) = taps.split_at(taps.len() / 2);
            let (low, high) = (self.tree(outer, low, inner), self.tree(outer, high, inner));
            return self.name(format!("merge({low}, {high})"));
        };
        let (dim, side) = (outer.len(), &self.block.sides[outer.len()]);
        let load = side.load_of(tap);
        let mut acc = self.partial(outer, &[&[load], inner].concat());
        // A tap outside the source reads the nearest cell instead, which its window has anyway.
        let is_harmless = self.fold.idempotent
            && side.packed == 1
            && matches!(self.dims[dim].rule, Taps::Sliding(sliding) if sliding.dilation == 1);
        if !is_harmless && self.fold.index_strides.is_none() {
            acc = self.if_real(acc, dim, load);
        }
        if side.packed == 1 { acc } else { self.accumulator(|member| format!("{acc}.{member}[{}]", tap - load)) }
    }

    /// Whether a load lies before the source in some block, and whether past its end.
    fn overhangs(&self, dim: usize, load: i64) -> (bool, bool) {
        let (along, side) = (&self.dims[dim], &self.block.sides[dim]);
        let last_origin = (along.to - 1) / side.taps.len() * side.advance;
        (load < 0, last_origin as i64 + load >= along.from as i64)
    }

    fn if_real(&mut self, acc: String, dim: usize, load: i64) -> String {
        if self.overhangs(dim, load) == (false, false) {
            return acc;
        }
        let at = self.coordinate(dim, self.block.sides[dim].advance, load);
        self.name(format!("if_real({acc}, {at} < {}u)", self.dims[dim].from))
    }

    fn fetch(&mut self, loads: &[i64]) -> String {
        let along = |(dim, &load): (usize, &i64)| {
            let side = &self.block.sides[dim];
            let (at, last) = (self.coordinate(dim, side.advance, load), self.dims[dim].from - side.packed);
            match self.overhangs(dim, load) {
                (false, false) => at,
                _ => self.name(format!("u32(clamp(bitcast<i32>({at}), 0, {last}))")),
            }
        };
        let coordinates: Vec<String> = loads.iter().enumerate().map(along).collect();
        let acc = self.name(format!("fetch(corner, Spot({}))", coordinates.join(", ")));
        if self.fold.index_strides.is_none() {
            return acc;
        }
        // Each output admits other taps, so only the loads are shared.
        let acc = loads.iter().enumerate().fold(acc, |acc, (dim, &load)| self.if_real(acc, dim, load));
        self.name(format!("admit({}, {acc})", self.here))
    }
}
