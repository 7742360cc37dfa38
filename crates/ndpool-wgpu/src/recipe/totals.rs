//! Sums, means and weighted sums, and their gradients.

use super::Cook;
use crate::array::{Access, Array, Cell, Slot};
use crate::error::Result;
use crate::frame::{Role, dense_steps, linear, product};
use crate::shader::{Shader, literal};
use crate::sweep::{Fold, Hook, Monoid, Passes, Sweep};
use ndpool::raw::{Goal, Operator};

/// The sum of what `lift` gives, which `finish` finds in `acc.sum`.
pub(super) fn sum<'a>(lift: Hook<'a>, finish: Hook<'a>, separable: bool) -> Fold<'a> {
    let monoid = Monoid::new(include_str!("../wgsl/sum.wgsl"), &[("sum", "F")]);
    Fold { monoid, lift, finish, separable, picked: false }
}

impl Cook<'_> {
    pub(super) fn total(&self, passes: &mut Passes<'_>) -> Result<()> {
        let frame = &self.frame;
        let can_overflow = matches!(self.operator(), Operator::Mean { .. }) && self.problem.cell == Cell::F32;
        if self.job.goal == Goal::Result && can_overflow {
            let monoid = Monoid::new(include_str!("../wgsl/mean.wgsl"), &[("sum", "F"), ("shrunk", "F")]);
            let lift: Hook<'_> = &|shader| Ok(format!("return term({});", self.input(shader, "spot")));
            let finish: Hook<'_> = &|shader| {
                let divisor = self.divisor(shader, "here")?;
                Ok(self.store(shader, &format!("mean(acc, {divisor})")))
            };
            return passes.fold(frame, &Sweep::forward(frame, false)?, &Fold { monoid, ..sum(lift, finish, true) });
        }
        if self.job.goal == Goal::Result {
            let lift: Hook<'_> = &|shader| Ok(format!("return Acc({});", self.input(shader, "spot")));
            let finish: Hook<'_> = &|shader| {
                let divisor = self.divisor(shader, "here")?;
                Ok(self.store(shader, &format!("acc.sum / {divisor}")))
            };
            return passes.fold(frame, &Sweep::forward(frame, false)?, &sum(lift, finish, true));
        }
        let lift: Hook<'_> =
            &|shader| Ok(format!("return Acc({} / {});", self.upstream(shader, "spot"), self.divisor(shader, "spot")?));
        passes.fold(frame, &Sweep::backward(frame)?, &sum(lift, &|shader| Ok(self.store(shader, "acc.sum")), true))
    }

    /// An expression for the divisor of the window at `spot`: 1 if the reduction has none.
    pub(super) fn divisor(&self, shader: &mut Shader<'_>, spot: &str) -> Result<String> {
        match self.operator() {
            Operator::Mean { divisor_override: Some(divisor) } => return Ok(format!("({})", literal(divisor as f64)?)),
            Operator::Mean { .. } | Operator::Gem { .. } => {}
            _ => return literal(1.0),
        }
        let whole = self.frame.dims.iter().filter(|dim| matches!(dim.role, Role::Whole));
        let (mut constant, mut factors) = (product(whole.map(|dim| dim.len)) as f64, String::new());
        for (dim, windows) in self.frame.pooled() {
            // The interior has one entry for all its windows, so a long axis needs no long table.
            let (interior, count) = (windows.interior(), self.frame.dims[dim].count);
            let (first, last) = if interior.is_empty() { (0, 0) } else { (interior.start, interior.end - 1) };
            let divisors: Vec<usize> = (0..=first).chain(last + 1..count).map(|at| windows.divisor(at)).collect();
            if divisors.iter().all(|&divisor| divisor == divisors[0]) {
                constant *= divisors[0] as f64;
                continue;
            }
            let start = shader.tabulate(divisors) + first;
            factors +=
                &format!(" * f32(load_table({start}u + {spot}.d{dim} - clamp({spot}.d{dim}, {first}u, {last}u)))");
        }
        Ok(format!("({}{factors})", literal(constant)?))
    }

    pub(super) fn weighted(&self, passes: &mut Passes<'_>) -> Result<()> {
        let (frame, forward) = (&self.frame, Sweep::forward(&self.frame, true)?);
        let store: Hook<'_> = &|shader| Ok(self.store(shader, "acc.sum"));
        match self.job.goal {
            Goal::Result => {
                let lift: Hook<'_> = &|shader| {
                    Ok(format!(
                        "return Acc({} * {});",
                        self.input(shader, "spot"),
                        self.weight(shader, "here", "spot")?
                    ))
                };
                passes.fold(frame, &forward, &sum(lift, store, false))
            }
            Goal::InputGradient => {
                let lift: Hook<'_> = &|shader| {
                    let weight = self.weight(shader, "spot", "here")?;
                    Ok(format!("return Acc({} * {weight});", self.upstream(shader, "spot")))
                };
                passes.fold(frame, &Sweep::backward(frame)?, &sum(lift, store, false))
            }
            _ => self.weights_gradient(passes, &forward),
        }
    }

    /// Each weight is an output, and its taps are all the windows of its channel.
    fn weights_gradient(&self, passes: &mut Passes<'_>, forward: &Sweep) -> Result<()> {
        let legs = self.frame.dims.iter().zip(&forward.legs).map(|(dim, leg)| {
            let is_channel = dim.serial != 0 && self.job.weights.1;
            (dim.count, (!is_channel).then(|| leg.taps()))
        });
        let lift: Hook<'_> = &|shader| {
            forward.declare_locate(shader, "weighed");
            let (cell, upstream) = (self.input(shader, "tap.spot"), self.upstream(shader, "spot"));
            Ok(format!("let tap = weighed(spot, here); return Acc(select(F(0.0), {cell} * {upstream}, tap.real));"))
        };
        let finish: Hook<'_> = &|shader| {
            self.declare_weights_at(shader)?;
            shader.bind([self.problem.output(&self.job).by(Access::Scattered)]);
            Ok("store_output(weights_at(here), acc.sum);".into())
        };
        passes.fold(&self.frame, &Sweep::across(legs), &sum(lift, finish, false))
    }

    /// Declares `weights_at(spot) -> U`, for a spot that has a tap along each pooled dim.
    fn declare_weights_at(&self, shader: &mut Shader<'_>) -> Result<()> {
        let (dims, pooled) = (&self.frame.dims, self.frame.pooled());
        let kernel = pooled.iter().map(|&(dim, _)| Ok(dims[dim].sliding()?.kernel)).collect::<Result<Vec<_>>>()?;
        let mut steps = vec![0; dims.len()];
        for (&(dim, _), step) in pooled.iter().zip(dense_steps(&kernel)) {
            steps[dim] = step as isize;
        }
        let row = if self.job.weights.1 { product(kernel) } else { 0 };
        shader.add(&linear("tap_at", 0, steps));
        shader.add(&format!("fn weights_at(spot: Spot) -> U {{ return serials_of(spot) * {row}u + tap_at(spot); }}"));
        Ok(())
    }

    /// Binds the weights, and returns an expression for the one that `window` gives `cell`.
    fn weight(&self, shader: &mut Shader<'_>, window: &str, cell: &str) -> Result<String> {
        self.declare_weights_at(shader)?;
        shader
            .bind([Array::new("weights", Slot::Weights, self.problem.cell, self.job.weights.0).by(Access::Scattered)]);
        let mut body = "var tap = cell; ".to_string();
        for (dim, _) in self.frame.pooled() {
            let sliding = self.frame.dims[dim].sliding()?;
            let distance = format!("cell.d{dim} + {}u - window.d{dim} * {}u", sliding.before, sliding.stride);
            body += &format!("tap.d{dim} = min(({distance}) / {}u, {}u); ", sliding.dilation, sliding.kernel - 1);
        }
        shader.add(&format!(
            "fn weight(window: Spot, cell: Spot) -> F {{ {body}return load_weights(weights_at(tap)); }}"
        ));
        Ok(format!("weight({window}, {cell})"))
    }
}
