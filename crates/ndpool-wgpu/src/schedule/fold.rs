//! Turns a fold into dispatches: one, or one for each axis, and more where a window is cut into pieces.

use super::taps::{Dim, Taps, Windows};
use super::team::Team;
use crate::array::{Array, Cell, MAX_CELLS, Slot};
use crate::error::Result;
use crate::shader::{Dispatch, Shader, group_size};
use crate::spot::{dense, digit, linear};
use ndpool::raw::ir::product;

/// What it costs to keep one word of an accumulator between passes, and to start on an output, in taps.
const WORD_COST: usize = 4;
const OUTPUT_COST: usize = 8;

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
    /// How many neighbours along the last dim a thread can take at once, if that is not pooled.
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
        let inner = &windows.dims[windows.dims.len() - 1];
        let width = if matches!(inner.rule, Taps::Same) { fold.width } else { 1 };
        let stages = if fold.separable { stages(windows, fold.members.len()) } else { vec![windows.clone()] };
        let (mut source, mut target) = (Source::Lift, 0);
        for (index, stage) in stages.iter().enumerate() {
            let mut windows = stage.clone();
            loop {
                let team = Team::new(&windows, width, group_size(self.limits));
                let last = index + 1 == stages.len();
                let step = Step { rank: stage.dims.len(), fold, windows: &windows, team, source, target, last };
                self.list.push(step.dispatch(Shader::new(self.limits, width), group_size(self.limits))?);
                source = if team.pieces > 1 { Source::Pieces(target) } else { Source::Temporary(target) };
                target = 1 - target;
                if team.pieces == 1 {
                    break;
                }
                let outputs = stage.output_shape().into_iter().map(|len| (len, None));
                windows = Windows::across([(team.pieces, Some(1))].into_iter().chain(outputs));
            }
        }
        Ok(())
    }
}

/// All dims at once, or one at a time if that is less work. Axes that shrink the most go first.
fn stages(windows: &Windows, words: usize) -> Vec<Windows> {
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
        windows.outputs() as f64 * (windows.taps() as f64 + (OUTPUT_COST + WORD_COST * words) as f64)
    };
    let fit = apart.iter().all(|stage| product([stage.outputs(), words]) <= MAX_CELLS);
    if apart.len() > 1 && fit && apart.iter().map(cost).sum::<f64>() < cost(windows) {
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
    team: Team,
    source: Source,
    /// The temporary to write, unless this pass finishes the fold.
    target: usize,
    /// Whether it belongs to the last stage.
    last: bool,
}

impl Step<'_> {
    fn dispatch(&self, mut shader: Shader<'_>, group: usize) -> Result<Dispatch> {
        let Self { windows, team: Team { pieces, lanes, rounds, batch, along_taps }, .. } = *self;
        let rank = self.rank;
        let (mut windows, mut order) = (windows.clone(), (0..rank).collect::<Vec<_>>());
        // The pass's expressions need its dims to keep their numbers, so that of the pieces gets the next.
        if let Source::Pieces(_) = self.source {
            windows.dims.rotate_left(1);
            order.insert(0, rank);
        }
        windows.declare(&mut shader, &order, rank - 1)?;
        let monoid = (self.fold.monoid)(&mut shader)?;
        shader.add(&monoid);
        let (read, write) = (self.read(&mut shader, &windows)?, self.write(&mut shader, &windows)?);
        shader.add(&format!("fn fetch(here: Spot, spot: Spot) -> Acc {{ {read} }}"));
        shader.add(&format!("fn deliver(here: Spot, piece: u32, acc: Acc) {{ {write} }}"));
        shader.add(&format!("fn admit(here: Spot, acc: Acc) -> Acc {{ return {}; }}", self.admit()));
        shader.add(&format!("fn batch(here: Spot, t: u32) -> Acc {{ return {}; }}", merged(0..batch, lanes)));
        shader.add(include_str!("../wgsl/visit.wgsl"));

        let outputs = windows.outputs() / shader.width;
        if self.team.is_solo() {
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
        let piece =
            pieces.first().map_or(String::new(), |count| format!(" + spot.d{} * {}u", shape.len(), cells / count));
        shader.bind([Array::new("earlier", Slot::Temporary(slot), Cell::Word, product([cells, fields.len()]))]);
        let load = |(index, (name, kind)): (usize, &(String, &str))| {
            format!("acc.{name} = bitcast<{kind}>(load_earlier(at + {}u)); ", index * cells)
        };
        let loads: String = fields.iter().enumerate().map(load).collect();
        Ok(format!("let at = {}{piece}; var acc = nothing(); {loads}return acc;", dense("spot", &shape)))
    }

    fn write(&self, shader: &mut Shader<'_>, windows: &Windows) -> Result<String> {
        if self.last && self.team.pieces == 1 {
            return (self.fold.finish)(shader);
        }
        let (fields, outputs) = (&self.fold.members, windows.outputs());
        let cells = product([outputs, self.team.pieces]);
        let later = Array::new("later", Slot::Temporary(self.target), Cell::Word, product([cells, fields.len()]));
        shader.bind([later.written()]);
        let store = |(index, (name, _)): (usize, &(String, &str))| {
            format!("store_later(at + {}u, bitcast<U>(acc.{name})); ", product([index, cells]))
        };
        let stores: String = fields.iter().enumerate().map(store).collect();
        Ok(format!("let at = {} + piece * {outputs}u; {stores}", dense("here", &windows.output_shape())))
    }

    /// An argmax can be followed an axis at a time. Windows that differ only along the axes done so far, and agree there
    /// on their argmax, have each found the best of the same cells: so one index stands for them all.
    fn admit(&self) -> String {
        let Some(strides) = self.fold.index_strides.filter(|_| !matches!(self.source, Source::Pieces(_))) else {
            return "acc".into();
        };
        if self.last {
            return format!("only_if(acc, acc.index == U({}))", linear("here", 0, strides));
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
        assert_eq!(stages(&Windows { dims: vec![Dim::same(8), along.clone(), along] }, 1).len(), passes, "{why}");
    }
}
