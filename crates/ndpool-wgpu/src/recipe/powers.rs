//! The reductions that are sums of powers: `lp`, `gem`, and `stochastic` in evaluation.
//!
//! A backward pass computes the sums afresh, and so needs nothing saved but the input.

use super::Cook;
use super::totals::sum;
use crate::array::{Array, Cell, Slot};
use crate::error::Result;
use crate::frame::{Frame, product};
use crate::shader::{Shader, literal, single};
use crate::sweep::{Fold, Hook, Monoid, Passes, Sweep};
use ndpool::raw::{Goal, Operator};

/// What the monoids of powers have in common. Only a small whole `p` is compiled in, since one that is learned changes
/// with every step.
fn ratios(p: f64, floor: Option<f64>) -> Result<Monoid> {
    let whole = [1.0, 2.0, 3.0].contains(&p);
    let (has_floor, floor) = (floor.is_some(), literal(floor.unwrap_or(0.0))?);
    let mut monoid = Monoid::new(include_str!("../wgsl/ratios.wgsl"), &[]);
    monoid.code += &format!("const WHOLE_P = {whole};\nconst HAS_FLOOR = {has_floor};\nconst FLOOR = {floor};\n");
    for (index, (name, value)) in [("p", p), ("inverse_p", 1.0 / p), ("degree", p - 1.0)].into_iter().enumerate() {
        let expression = if whole { literal(value)? } else { format!("number({index}u)") };
        monoid.code += &format!("fn {name}() -> f32 {{ return {expression}; }}\n");
        monoid.numbers.extend((!whole).then_some(single(value)?));
    }
    Ok(monoid)
}

impl Cook<'_> {
    /// `floor` is the least that a cell counts as, or `None` if it counts as its magnitude.
    pub(super) fn powers(&self, passes: &mut Passes<'_>, p: f64, floor: Option<f64>) -> Result<()> {
        let expects = self.operator() == Operator::Expectation;
        let ratios = ratios(p, floor)?;
        let fields: &[_] = match self.job.goal {
            _ if expects => &[("top", "F"), ("powers", "F"), ("bases", "F")],
            Goal::PGradient => &[("top", "F"), ("powers", "F"), ("logs", "F")],
            _ => &[("top", "F"), ("powers", "F")],
        };
        let fold = Fold {
            monoid: Monoid {
                code: ratios.code.clone() + include_str!("../wgsl/powers.wgsl"),
                fields,
                ..ratios.clone()
            },
            lift: &|shader| Ok(format!("return lift({});", self.input(shader, "spot"))),
            finish: &|shader| self.finish_window(shader, expects),
            separable: true,
            picked: false,
        };
        passes.fold(&self.frame, &Sweep::forward(&self.frame, false)?, &fold)?;
        match self.job.goal {
            Goal::Result => Ok(()),
            Goal::PGradient => self.add_up_p_gradient(passes),
            _ => self.spread_slopes(passes, ratios, expects),
        }
    }

    /// So many numbers for each window, from the first half of a backward pass.
    fn terms(&self, numbers: usize) -> Array {
        Array::new("terms", Slot::Temporary(Passes::SPARE), Cell::F32, product([self.windows(), numbers]))
    }

    fn finish_window(&self, shader: &mut Shader<'_>, expects: bool) -> Result<String> {
        let divisor = self.divisor(shader, "here")?;
        if self.job.goal == Goal::Result {
            let factor = if expects { "acc.powers / acc.bases".into() } else { format!("root(acc, {divisor})") };
            return Ok(self.store(shader, &format!("result(acc, {factor})")));
        }
        // The `top` of a window without a slope must not scale those of the others.
        let top = "select(acc.top, F(3.4028234e38), is_zero(acc.top) | !is_finite(acc.top))".to_string();
        let upstream = self.upstream(shader, "here");
        let term = |factor: &str| format!("gradient(acc, {upstream} * ({factor}))");
        let terms = match self.job.goal {
            Goal::PGradient => vec![term(&format!("derivative_by_p(acc, {divisor})"))],
            // With `s` the sum of a window's positive cells and `y` its result, a cell `x` gets `(2 * x - y) / s`.
            _ if expects => vec![top, term("2.0 / acc.bases"), term("acc.powers / (acc.bases * acc.bases)")],
            _ => vec![top, term(&format!("slope(acc, {divisor})"))],
        };
        shader.bind([self.terms(terms.len()).written()]);
        let store = |(index, term)| format!("store_terms(window_at(here) + {}u, {term}); ", index * self.windows());
        Ok(terms.iter().enumerate().map(store).collect())
    }

    fn spread_slopes(&self, passes: &mut Passes<'_>, ratios: Monoid, expects: bool) -> Result<()> {
        let fields = &[("top", "F"), ("slope", "F"), ("offset", "F")][..2 + usize::from(expects)];
        let fold = Fold {
            monoid: Monoid { code: ratios.code + include_str!("../wgsl/slopes.wgsl"), fields, ..ratios },
            lift: &|shader| {
                shader.bind([self.terms(fields.len())]);
                let term = |index: usize| format!("load_terms(window_at(spot) + {}u)", index * self.windows());
                let offset = if expects { term(2) } else { "F(0.0)".into() };
                Ok(format!("return Acc({}, {}, {offset});", term(0), term(1)))
            },
            finish: &|shader| {
                let cell = self.input(shader, "here");
                Ok(self.store(shader, &format!("gradient(acc, {cell})")))
            },
            separable: true,
            picked: false,
        };
        passes.fold(&self.frame, &Sweep::backward(&self.frame)?, &fold)
    }

    fn add_up_p_gradient(&self, passes: &mut Passes<'_>) -> Result<()> {
        let lift: Hook<'_> = &|shader| {
            shader.bind([self.terms(1)]);
            Ok("return Acc(load_terms(cell_at(spot)));".into())
        };
        let line = Frame::line(self.windows());
        passes.fold(
            &line,
            &Sweep::forward(&line, false)?,
            &sum(lift, &|shader| Ok(self.store(shader, "acc.sum")), false),
        )
    }
}
