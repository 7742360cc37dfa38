//! Turns a fold into dispatches: one, or one for each axis, and more where a window is cut into pieces.

use super::block::Block;
use super::taps::{Dim, Taps, Windows};
use super::team::Team;
use super::tuning::Cost;
use crate::array::{Array, Cell, MAX_CELLS, Slot};
use crate::error::Result;
use crate::shader::{Dispatch, Shader, group_size};
use crate::spot::{dense, digit, enumerate, linear, linear_parts};
use ndpool::raw::ir::product;

/// Adds arrays and functions to a shader, and returns some code.
pub(crate) type Hook<'a> = &'a dyn Fn(&mut Shader<'_>) -> Result<String>;

pub(crate) struct Fold<'a> {
    /// Defines `Acc`, `nothing() -> Acc` and `merge(Acc, Acc) -> Acc`, which is commutative.
    pub monoid: Hook<'a>,
    /// The members of `Acc`, with their types.
    pub members: Vec<(String, &'static str)>,
    /// The body of `fn(here: Spot, spot: Spot) -> Acc`, for the tap at `spot` of the output at `here`.
    pub lift: Hook<'a>,
    /// The body of `fn(here: Spot, acc: Acc)`, which stores an output.
    pub finish: Hook<'a>,
    /// Whether it may go an axis at a time, so that `lift` cannot know `here`.
    pub separable: bool,
    /// If a tap counts only for the output that its `index` names, what a step along each dim adds to an index.
    pub index_strides: Option<&'a [isize]>,
    /// Whether a tap may count twice.
    pub idempotent: bool,
    /// How many neighbours along the last dim its loads and stores can take at once.
    pub width: usize,
}

/// Those of a program so far.
pub(crate) struct Dispatches<'a> {
    pub limits: &'a wgpu::Limits,
    pub list: Vec<Dispatch>,
}

/// Where a pass gets its accumulators.
#[derive(Clone, Copy)]
enum Source {
    Lift,
    Temporary(usize),
    /// A temporary with one more dim in front, for the pieces of each output.
    Pieces(usize),
}

impl Dispatches<'_> {
    /// The first temporary that folds leave alone.
    pub const SPARE: usize = 2;

    pub fn fold(&mut self, windows: &Windows, fold: &Fold<'_>) -> Result<()> {
        let (words, group) = (fold.members.len(), group_size(self.limits));
        let stages = if fold.separable { stages(windows, fold.width, words) } else { vec![windows.clone()] };
        let (mut source, mut target) = (Source::Lift, 0);
        for (index, stage) in stages.iter().enumerate() {
            let (width, mut windows) = (team_width(stage, fold.width), stage.clone());
            let mut block = fold.separable.then(|| block_for(stage, fold.width, words)).flatten();
            loop {
                let (team, last) = (Team::new(&windows, width, group), index + 1 == stages.len());
                let pieces = if block.is_some() { 1 } else { team.pieces };
                let step = Step { rank: stage.dims.len(), fold, windows: &windows, pieces, source, target, last };
                self.list.push(match block.take() {
                    Some(block) => step.in_blocks(Shader::new(self.limits, block.width), &block)?,
                    None => step.in_teams(Shader::new(self.limits, width), team, group)?,
                });
                source = if pieces > 1 { Source::Pieces(target) } else { Source::Temporary(target) };
                target = 1 - target;
                if pieces == 1 {
                    break;
                }
                let outputs = stage.output_shape().into_iter().map(|len| (len, None));
                windows = Windows::across([(pieces, Some(1))].into_iter().chain(outputs));
            }
        }
        Ok(())
    }
}

/// A team's vectors cannot lie along a pooled dim.
fn team_width(windows: &Windows, width: usize) -> usize {
    if windows.keeps_last_dim() { width } else { 1 }
}

/// A block, unless there is none or the threads should spread along the taps.
fn block_for(windows: &Windows, width: usize, words: usize) -> Option<Block> {
    Block::best(windows, width, words).filter(|_| !Team::spreads_along_taps(windows, team_width(windows, width)))
}

/// All dims at once, or one at a time if that is less work. Axes that shrink the most go first.
fn stages(windows: &Windows, width: usize, words: usize) -> Vec<Windows> {
    let dims = &windows.dims;
    let mut order: Vec<usize> = (0..dims.len()).filter(|&dim| dims[dim].taps() > 1).collect();
    order.sort_by(|&a, &b| (dims[a].to as u64 * dims[b].from as u64).cmp(&(dims[b].to as u64 * dims[a].from as u64)));
    // An axis with one tap joins the first stage if it shrinks, and else the last.
    let stage_of = |dim: usize| {
        let alone = if dims[dim].to < dims[dim].from { 0 } else { order.len().saturating_sub(1) };
        order.iter().position(|&other| other == dim).unwrap_or(alone)
    };
    let stage = |now: usize| {
        let along = |(dim, along): (usize, &Dim)| match stage_of(dim).cmp(&now) {
            std::cmp::Ordering::Less => Dim::same(along.to),
            std::cmp::Ordering::Equal => along.clone(),
            std::cmp::Ordering::Greater => Dim::same(along.from),
        };
        Windows { dims: dims.iter().enumerate().map(along).collect() }
    };
    let apart: Vec<Windows> = (0..order.len()).map(stage).collect();
    let cost = |windows: &Windows| {
        // A team works out where each tap is, for each vector.
        let (taps, vector) = (windows.taps() as f64, team_width(windows, width) as f64);
        let in_teams =
            (Cost::THREAD as f64 + taps * (2 * Cost::LOAD) as f64) / vector + taps * (words * Cost::WORD) as f64;
        let each = block_for(windows, width, words).map_or(in_teams, |block| block.cost);
        windows.outputs() as f64 * (each + (Cost::KEPT_WORD * words) as f64)
    };
    let fit = apart.iter().all(|stage| product([stage.outputs(), words]) <= MAX_CELLS);
    // Windows side by side share nothing, so a second dispatch would only add traffic.
    let overlap = product([windows.outputs(), windows.taps()]) > product(windows.source_shape());
    if apart.len() > 1 && fit && overlap && apart.iter().map(cost).sum::<f64>() < cost(windows) {
        apart
    } else {
        vec![windows.clone()]
    }
}

/// One dispatch of a fold.
struct Step<'a> {
    /// That of the pass, without the dim of the pieces.
    rank: usize,
    fold: &'a Fold<'a>,
    windows: &'a Windows,
    /// Into how many it cuts the taps of an output.
    pieces: usize,
    source: Source,
    /// The temporary to write, unless this pass finishes the fold.
    target: usize,
    /// Whether it belongs to the last stage.
    last: bool,
}

impl Step<'_> {
    fn in_blocks(&self, mut shader: Shader<'_>, block: &Block) -> Result<Dispatch> {
        let blocks = enumerate(&mut shader, &block.grid(self.windows), self.rank - 1);
        self.declare(&mut shader, self.windows)?;
        shader.for_each(blocks, &format!("let corner = spot_of(n);\n{}", block.statements(self.windows, self.fold)))
    }

    /// Declares the monoid, `fetch`, `admit`, `if_real` and `deliver`.
    fn declare(&self, shader: &mut Shader<'_>, windows: &Windows) -> Result<()> {
        let monoid = (self.fold.monoid)(shader)?;
        shader.add(&monoid);
        let (read, write) = (self.read(shader, windows)?, self.write(shader, windows)?);
        shader.add(&format!("fn fetch(here: Spot, spot: Spot) -> Acc {{ {read} }}"));
        shader.add(&format!("fn admit(here: Spot, acc: Acc) -> Acc {{ return {}; }}", self.admit()));
        let kept: String =
            self.fold.members.iter().map(|(name, _)| format!("select(nothing().{name}, acc.{name}, real), ")).collect();
        shader.add(&format!("fn if_real(acc: Acc, real: bool) -> Acc {{ return Acc({kept}); }}"));
        shader.add(&format!("fn deliver(here: Spot, piece: u32, acc: Acc) {{ {write} }}"));
        Ok(())
    }

    fn in_teams(&self, mut shader: Shader<'_>, team: Team, group: usize) -> Result<Dispatch> {
        let (windows, Team { pieces, lanes, rounds, batch, along_taps }) = (self.windows, team);
        let rank = self.rank;
        let (mut windows, mut order) = (windows.clone(), (0..rank).collect::<Vec<_>>());
        // The pass's expressions need its dims to keep their numbers, so that of the pieces gets the next.
        if let Source::Pieces(_) = self.source {
            windows.dims.rotate_left(1);
            order.insert(0, rank);
        }
        windows.declare(&mut shader, &order, rank - 1)?;
        self.declare(&mut shader, &windows)?;
        shader.add(&format!("fn batch(here: Spot, t: u32) -> Acc {{ return {}; }}", merged(0..batch, lanes)));
        shader.add(include_str!("../wgsl/visit.wgsl"));

        let outputs = windows.outputs() / shader.width;
        if team.is_solo() {
            return shader.for_each(outputs, "let here = spot_of(n); deliver(here, 0u, batch(here, 0u));");
        }
        shader.constants([("PIECES", pieces), ("LANES", lanes), ("ROUNDS", rounds), ("BATCH", batch)]);
        shader.constants([("LEVELS", lanes.ilog2() as usize)]);
        shader.add(&format!("const ALONG_TAPS = {along_taps};"));
        shader.add(include_str!("../wgsl/team.wgsl"));
        shader.finish(product([outputs, pieces]).div_ceil(group / lanes))
    }

    fn read(&self, shader: &mut Shader<'_>, windows: &Windows) -> Result<String> {
        let (Source::Temporary(slot) | Source::Pieces(slot)) = self.source else { return (self.fold.lift)(shader) };
        let (fields, mut shape) = (&self.fold.members, windows.source_shape());
        let cells = product(shape.iter().copied());
        let pieces = shape.split_off(self.rank);
        let piece = pieces.first().map(|count| format!(" + spot.d{} * {}", shape.len(), shader.word(cells / count)));
        let piece = piece.unwrap_or_default();
        shader.bind([Array::new("earlier", Slot::Temporary(slot), Cell::Word, product([cells, fields.len()]))]);
        let load = |(index, (name, kind)): (usize, &(String, &str))| {
            format!("acc.{name} = bitcast<{kind}>(load_earlier(at + {})); ", shader.plane(index, cells))
        };
        let loads: String = fields.iter().enumerate().map(load).collect();
        Ok(format!("let at = {}{piece}; var acc = nothing(); {loads}return acc;", dense("spot", &shape)))
    }

    fn write(&self, shader: &mut Shader<'_>, windows: &Windows) -> Result<String> {
        if self.last && self.pieces == 1 {
            return (self.fold.finish)(shader);
        }
        let (fields, outputs) = (&self.fold.members, windows.outputs());
        let cells = product([outputs, self.pieces]);
        let later = Array::new("later", Slot::Temporary(self.target), Cell::Word, product([cells, fields.len()]));
        shader.bind([later.written()]);
        let store = |(index, (name, _)): (usize, &(String, &str))| {
            format!("store_later(at + {}, bitcast<U>(acc.{name})); ", shader.plane(index, cells))
        };
        let stores: String = fields.iter().enumerate().map(store).collect();
        Ok(format!("let at = {} + piece * {}; {stores}", dense("here", &windows.output_shape()), shader.word(outputs)))
    }

    /// An argmax can be followed an axis at a time. Windows that differ only along the axes done so far, and agree there
    /// on their argmax, have each found the best of the same cells: so one index stands for them all.
    fn admit(&self) -> String {
        let Some(strides) = self.fold.index_strides.filter(|_| !matches!(self.source, Source::Pieces(_))) else {
            return "acc".into();
        };
        if self.last {
            // Along a pooled dim, `here` is a single output.
            let index = if self.windows.keeps_last_dim() { linear_parts } else { linear };
            return format!("only_if(acc, acc.index == U({}))", index("here", 0, strides));
        }
        let swept =
            self.windows.dims.iter().enumerate().filter(|(_, along)| along.to > 1 && !matches!(along.rule, Taps::Same));
        let agrees = swept.map(|(dim, along)| {
            format!(" & ({} == U(here.d{dim}))", digit("acc.index", strides[dim], along.to, usize::MAX))
        });
        format!("only_if(acc, B(true){})", agrees.collect::<String>())
    }
}

/// Merges these taps of a batch, as a balanced tree.
fn merged(taps: std::ops::Range<usize>, lanes: usize) -> String {
    if taps.len() == 1 {
        return format!("visit(here, t + {}u)", taps.start * lanes);
    }
    let middle = taps.start.midpoint(taps.end);
    format!("merge({}, {})", merged(taps.start..middle, lanes), merged(middle..taps.end, lanes))
}

#[test]
fn only_large_overlapping_windows_go_an_axis_at_a_time() {
    use ndpool::raw::ir::Sliding;
    for (why, kernel, stride, passes) in
        [("small", 3, 1, 1), ("large, side by side", 13, 13, 1), ("large and overlapping", 13, 1, 2)]
    {
        let rule = Taps::Sliding(Sliding { kernel, stride, dilation: 1, before: 0, after: 0 });
        let along = Dim { from: 260, to: (260 - kernel) / stride + 1, rule };
        assert_eq!(stages(&Windows { dims: vec![Dim::same(8), along.clone(), along] }, 4, 1).len(), passes, "{why}");
    }
}
