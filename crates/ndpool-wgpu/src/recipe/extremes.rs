//! The reductions that pick one cell: `max`, `min`, the maximum norm, and `stochastic` in training.

use super::Cook;
use crate::array::{Access, Array, Cell, Slot};
use crate::error::{Result, unsupported};
use crate::shader::{Shader, group_size};
use crate::sweep::{Fold, Monoid, Passes, Sweep};
use ndpool::raw::{Goal, Operator};
use std::cmp::Reverse;

/// The taps that one thread draws among, unless the window is too large for a workgroup.
const USUAL_SHARE: usize = 64;
/// The most that it can take: llvmpipe cuts a thread's loops short after 65,535 turns in all.
const MAX_SHARE: usize = 1 << 13;

impl Cook<'_> {
    pub(super) fn picking(&self, passes: &mut Passes<'_>) -> Result<()> {
        match self.operator() {
            _ if self.job.goal != Goal::Result => self.picked_gradient(passes),
            Operator::Draw => self.draw(passes),
            _ => self.extreme(passes),
        }
    }

    fn picks(&self) -> Option<Array> {
        self.job.picks.map(|cell| Array::new("picks", Slot::Picks, cell, self.windows()))
    }

    fn store_with_pick(&self, shader: &mut Shader<'_>, value: &str, pick: &str) -> String {
        shader.bind(self.picks().map(Array::written));
        let pick = self.picks().map_or(String::new(), |_| format!("store_picks(window_at(here), {pick});"));
        self.store(shader, value) + &pick
    }

    fn extreme(&self, passes: &mut Passes<'_>) -> Result<()> {
        let (before, after) = match self.operator() {
            Operator::Min => ("negated", "negated"),
            Operator::MaxNorm => ("magnitude", ""),
            _ => ("", ""),
        };
        let (code, fields, index): (_, &[_], _) = match self.job.picks {
            Some(_) => (include_str!("../wgsl/best.wgsl"), &[("key", "I"), ("index", "U")], ", U(index_of(spot))"),
            None => (include_str!("../wgsl/largest.wgsl"), &[("key", "I")], ""),
        };
        let fold = Fold {
            monoid: Monoid::new(code, fields),
            lift: &|shader| Ok(format!("return Acc(rank({before}({})){index});", self.input(shader, "spot"))),
            finish: &|shader| Ok(self.store_with_pick(shader, &format!("{after}(unrank(acc.key))"), "acc.index")),
            separable: true,
            picked: false,
        };
        passes.fold(&self.frame, &Sweep::forward(&self.frame, false)?, &fold)
    }

    fn draw(&self, passes: &mut Passes<'_>) -> Result<()> {
        let (sweep, group) = (Sweep::forward(&self.frame, false)?, group_size(passes.limits));
        let lanes = sweep.taps().div_ceil(USUAL_SHARE).min(group).next_power_of_two();
        let share = sweep.taps().div_ceil(lanes);
        if share > MAX_SHARE {
            return Err(unsupported!("stochastic draws among more than {} cells", group * MAX_SHARE));
        }
        let mut shader = Shader::new(passes.limits, self.frame.width());
        let mut order: Vec<usize> = (0..self.frame.dims.len()).collect();
        order.sort_by_key(|&dim| Reverse(self.frame.dims[dim].place));
        sweep.declare(&mut shader, &order, order.len() - 1)?;
        self.frame.declare(&mut shader);
        self.input(&mut shader, "tap.spot");
        shader.bind([Array::new("seed", Slot::Randomness, Cell::Word, 2).by(Access::Single)]);
        shader.constants([("LANES", lanes), ("SHARE", share)]);
        let finish = self.store_with_pick(&mut shader, "value", "index");
        shader.add(&format!("fn finish(here: Spot, value: F, index: U) {{ {finish} }}"));
        shader.add(include_str!("../wgsl/draw.wgsl"));
        let groups = (sweep.outputs() / shader.width).div_ceil(group / lanes);
        passes.list.push(shader.finish(groups)?);
        Ok(())
    }

    fn picked_gradient(&self, passes: &mut Passes<'_>) -> Result<()> {
        let fold = Fold {
            monoid: Monoid::new(include_str!("../wgsl/picked.wgsl"), &[("sum", "F"), ("pick", "U")]),
            lift: &|shader| {
                shader.bind(self.picks());
                Ok(format!("return Acc({}, load_picks(window_at(spot)));", self.upstream(shader, "spot")))
            },
            finish: &|shader| {
                let gradient = match self.operator() {
                    Operator::MaxNorm => format!("through_abs({}, acc.sum)", self.input(shader, "here")),
                    _ => "acc.sum".into(),
                };
                Ok(self.store(shader, &gradient))
            },
            // Two windows may draw differently among the same cells.
            separable: self.operator() != Operator::Draw,
            picked: true,
        };
        passes.fold(&self.frame, &Sweep::backward(&self.frame)?, &fold)
    }
}
