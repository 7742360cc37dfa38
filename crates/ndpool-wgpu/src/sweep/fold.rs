//! Turns a fold over a sweep into passes: one, or one for each axis, and more where a window is cut into pieces.

use super::reach::{Leg, Reach, Sweep};
use super::team::Team;
use crate::array::{Array, Cell, MAX_CELLS, Slot};
use crate::error::Result;
use crate::frame::{Frame, dense, digit, product};
use crate::shader::{Pass, Shader, group_size};

/// What it costs to keep one word of an accumulator between passes, and to start on an output, in taps.
const WORD_COST: usize = 4;
const OUTPUT_COST: usize = 8;

/// WGSL that defines `Acc`, `nothing() -> Acc` and `merge(Acc, Acc) -> Acc`, which is commutative.
#[derive(Clone)]
pub(crate) struct Monoid {
    pub code: String,
    /// The fields of `Acc` that must last from pass to pass, with their types.
    pub fields: &'static [(&'static str, &'static str)],
    /// What the code reads as `number(0)` and on. They can change without a new shader.
    pub numbers: Vec<f32>,
}

impl Monoid {
    pub fn new(code: &str, fields: &'static [(&'static str, &'static str)]) -> Self {
        Self { code: code.into(), fields, numbers: Vec::new() }
    }
}

/// Adds arrays and functions to a shader, and returns the body of a function.
pub(crate) type Hook<'a> = &'a dyn Fn(&mut Shader<'_>) -> Result<String>;

pub(crate) struct Fold<'a> {
    pub monoid: Monoid,
    /// The body of `fn(here: Spot, spot: Spot) -> Acc`, for the tap at `spot` of the output at `here`.
    pub lift: Hook<'a>,
    /// The body of `fn(here: Spot, acc: Acc)`, which stores an output.
    pub finish: Hook<'a>,
    /// Whether it may go an axis at a time, so that `lift` cannot know `here`.
    pub separable: bool,
    /// Whether a tap counts only for the output that its `pick` names.
    pub picked: bool,
}

/// The passes of a program so far.
pub(crate) struct Passes<'a> {
    pub limits: &'a wgpu::Limits,
    pub list: Vec<Pass>,
}

/// Where a pass gets its accumulators.
#[derive(Clone, Copy)]
enum Source {
    Lift,
    Temporary(usize),
    /// A temporary with one more dim in front, for the pieces of each output.
    Pieces(usize),
}

impl Passes<'_> {
    /// The first temporary that folds leave alone.
    pub const SPARE: usize = 2;

    pub fn fold(&mut self, frame: &Frame, sweep: &Sweep, fold: &Fold<'_>) -> Result<()> {
        let inner = &sweep.legs[sweep.legs.len() - 1];
        let width = if matches!(inner.reach, Reach::Same) { frame.width() } else { 1 };
        let stages = if fold.separable { stages(sweep, fold.monoid.fields.len()) } else { vec![sweep.clone()] };
        let (mut source, mut target) = (Source::Lift, 0);
        for (index, stage) in stages.iter().enumerate() {
            let mut sweep = stage.clone();
            loop {
                let team = Team::new(&sweep, width, group_size(self.limits));
                let last = index + 1 == stages.len();
                let step = Step { frame, fold, sweep: &sweep, team, source, target, last };
                self.list.push(step.pass(Shader::new(self.limits, width), group_size(self.limits))?);
                source = if team.pieces > 1 { Source::Pieces(target) } else { Source::Temporary(target) };
                target = 1 - target;
                if team.pieces == 1 {
                    break;
                }
                let outputs = stage.output_shape().into_iter().map(|len| (len, None));
                sweep = Sweep::across([(team.pieces, Some(1))].into_iter().chain(outputs));
            }
        }
        Ok(())
    }
}

/// The sweep alone, or one for each axis if that is less work. Axes that shrink the most go first.
fn stages(sweep: &Sweep, words: usize) -> Vec<Sweep> {
    let legs = &sweep.legs;
    let mut order: Vec<usize> = (0..legs.len()).filter(|&dim| legs[dim].taps() > 1).collect();
    order.sort_by(|&a, &b| (legs[a].to as u64 * legs[b].from as u64).cmp(&(legs[b].to as u64 * legs[a].from as u64)));
    // An axis with one tap joins the first stage if it shrinks, and else the last.
    let turn = |dim: usize| {
        let alone = if legs[dim].to < legs[dim].from { 0 } else { order.len().saturating_sub(1) };
        order.iter().position(|&other| other == dim).unwrap_or(alone)
    };
    let stage = |now: usize| {
        let leg = |(dim, leg): (usize, &Leg)| match turn(dim).cmp(&now) {
            std::cmp::Ordering::Less => Leg::same(leg.to),
            std::cmp::Ordering::Equal => leg.clone(),
            std::cmp::Ordering::Greater => Leg::same(leg.from),
        };
        Sweep { legs: legs.iter().enumerate().map(leg).collect() }
    };
    let apart: Vec<Sweep> = (0..order.len()).map(stage).collect();
    let cost =
        |sweep: &Sweep| sweep.outputs() as f64 * (sweep.taps() as f64 + (OUTPUT_COST + WORD_COST * words) as f64);
    let fit = apart.iter().all(|stage| product([stage.outputs(), words]) <= MAX_CELLS);
    if apart.len() > 1 && fit && apart.iter().map(cost).sum::<f64>() < cost(sweep) {
        apart
    } else {
        vec![sweep.clone()]
    }
}

/// One pass of a fold.
struct Step<'a> {
    frame: &'a Frame,
    fold: &'a Fold<'a>,
    sweep: &'a Sweep,
    team: Team,
    source: Source,
    /// The temporary to write, unless this pass finishes the fold.
    target: usize,
    /// Whether it belongs to the last stage.
    last: bool,
}

impl Step<'_> {
    fn pass(&self, mut shader: Shader<'_>, group: usize) -> Result<Pass> {
        let Self { sweep, team: Team { pieces, lanes, rounds, batch, along_taps }, .. } = *self;
        shader.numbers(&self.fold.monoid.numbers);
        let rank = self.frame.dims.len();
        let (mut sweep, mut order) = (sweep.clone(), (0..rank).collect::<Vec<_>>());
        // The frame's functions need its dims to keep their numbers, so that of the pieces gets the next.
        if let Source::Pieces(_) = self.source {
            sweep.legs.rotate_left(1);
            order.insert(0, rank);
        }
        sweep.declare(&mut shader, &order, rank - 1)?;
        self.frame.declare(&mut shader);
        shader.add(&self.fold.monoid.code);
        let (read, write) = (self.read(&mut shader, &sweep)?, self.write(&mut shader, &sweep)?);
        shader.add(&format!("fn fetch(here: Spot, spot: Spot) -> Acc {{ {read} }}"));
        shader.add(&format!("fn deliver(here: Spot, piece: u32, acc: Acc) {{ {write} }}"));
        shader.add(&format!("fn admit(here: Spot, acc: Acc) -> Acc {{ return {}; }}", self.admit()));
        shader.add(&format!("fn batch(here: Spot, t: u32) -> Acc {{ return {}; }}", merged(0..batch, lanes)));
        shader.add(include_str!("../wgsl/visit.wgsl"));

        let outputs = sweep.outputs() / shader.width;
        if self.team.is_solo() {
            return shader.for_each(outputs, "let here = spot_of(n); deliver(here, 0u, batch(here, 0u));");
        }
        shader.constants([("PIECES", pieces), ("LANES", lanes), ("ROUNDS", rounds), ("BATCH", batch)]);
        shader.add(&format!("const ALONG_TAPS = {along_taps};"));
        shader.add(include_str!("../wgsl/team.wgsl"));
        shader.finish(product([outputs, pieces]).div_ceil(group / lanes))
    }

    fn read(&self, shader: &mut Shader<'_>, sweep: &Sweep) -> Result<String> {
        let (Source::Temporary(slot) | Source::Pieces(slot)) = self.source else { return (self.fold.lift)(shader) };
        let (fields, mut shape) = (self.fold.monoid.fields, sweep.source_shape());
        let cells = product(shape.iter().copied());
        let pieces = shape.split_off(self.frame.dims.len());
        let piece =
            pieces.first().map_or(String::new(), |count| format!(" + spot.d{} * {}u", shape.len(), cells / count));
        shader.add(&dense("earlier_at", &shape));
        shader.bind([Array::new("earlier", Slot::Temporary(slot), Cell::Word, product([cells, fields.len()]))]);
        let load = |(index, (name, kind)): (usize, &(&str, &str))| {
            format!("acc.{name} = bitcast<{kind}>(load_earlier(at + {}u)); ", index * cells)
        };
        let loads: String = fields.iter().enumerate().map(load).collect();
        Ok(format!("let at = earlier_at(spot){piece}; var acc = nothing(); {loads}return acc;"))
    }

    fn write(&self, shader: &mut Shader<'_>, sweep: &Sweep) -> Result<String> {
        if self.last && self.team.pieces == 1 {
            return (self.fold.finish)(shader);
        }
        let (fields, outputs) = (self.fold.monoid.fields, sweep.outputs());
        let cells = product([outputs, self.team.pieces]);
        let later = Array::new("later", Slot::Temporary(self.target), Cell::Word, product([cells, fields.len()]));
        shader.add(&dense("later_at", &sweep.output_shape()));
        shader.bind([later.written()]);
        let store = |(index, (name, _)): (usize, &(&str, &str))| {
            format!("store_later(at + {}u, bitcast<U>(acc.{name})); ", product([index, cells]))
        };
        let stores: String = fields.iter().enumerate().map(store).collect();
        Ok(format!("let at = later_at(here) + piece * {outputs}u; {stores}"))
    }

    /// Picks can be followed an axis at a time. Windows that differ only along the axes done so far, and agree there on
    /// their pick, have each picked the best of the same cells: so one pick stands for them all.
    fn admit(&self) -> String {
        if !self.fold.picked || matches!(self.source, Source::Pieces(_)) {
            return "acc".into();
        }
        if self.last {
            return "only_if(acc, acc.pick == U(index_of(here)))".into();
        }
        let swept = self.frame.dims.iter().zip(&self.sweep.legs).enumerate();
        let swept = swept.filter(|(_, (dim, leg))| dim.len > 1 && !matches!(leg.reach, Reach::Same));
        let agrees = swept.map(|(index, (dim, _))| {
            format!(" & ({} == U(here.d{index}))", digit("acc.pick", dim.place, dim.len, usize::MAX))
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
    use super::reach::Sliding;
    for (why, kernel, stride, passes) in
        [("small", 3, 1, 1), ("large, side by side", 13, 13, 1), ("large and overlapping", 13, 1, 2)]
    {
        let reach = Reach::Sliding(Sliding { kernel, stride, dilation: 1, before: 0 });
        let leg = Leg { from: 260, to: (260 - kernel) / stride + 1, reach };
        assert_eq!(stages(&Sweep { legs: vec![Leg::same(8), leg.clone(), leg] }, 1).len(), passes, "{why}");
    }
}
