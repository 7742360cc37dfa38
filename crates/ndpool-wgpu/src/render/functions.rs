//! The core's functions in WGSL.

use super::values::{Body, Kind, Value};
use crate::array::{Access, Array, Cell, Slot};
use crate::error::Result;
use crate::shader::{literal, single};
use ndpool::raw::Scalar;
use ndpool::raw::ir::{Formula, Function, Instruction, MAX_FIELDS, Power, SHRINK};

impl Body<'_, '_> {
    /// The parts of a function's result.
    pub fn apply(&mut self, function: &Function, first: &Value, second: Option<&Value>) -> Result<Vec<String>> {
        let (a, b) = (&first.parts[0], second.map_or("", |second| &second.parts[0]));
        // For an unbounded float, `a` is its top. Arithmetic with a real applies to its factor.
        let (factor, other_factor) =
            (&first.parts[first.parts.len() - 1], second.map_or("", |second| &second.parts[second.parts.len() - 1]));
        let with_factor = |factor: String| [&first.parts[..first.parts.len() - 1], &[factor]].concat();
        let flip = |reversed: bool| if reversed { "negated" } else { "" };
        Ok(match function {
            // Half floats are rounded as they are stored.
            Function::Convert(_) => first.parts.clone(),
            Function::Magnitude => vec![format!("magnitude({a})")],
            Function::Add => vec![format!("{a} + {b}")],
            Function::Subtract => vec![format!("{a} - {b}")],
            Function::Multiply => with_factor(format!("{factor} * {b}")),
            Function::Divide => with_factor(format!("{factor} / {b}")),
            Function::Scale(by) if *by == SHRINK => vec![format!("shrink({a}, {})", self.shader.word(0))],
            Function::Scale(by) => with_factor(format!("{factor} * {}", literal(*by)?)),
            Function::Unshrink => vec![format!("unshrink({a})")],
            Function::FiniteOr => vec![format!("select({b}, {a}, is_finite({a}))")],

            Function::Raise(power, _) => vec![base(a, power)?, "F(1.0)".into()],
            Function::RaiseByExponent(power, _) => {
                let base = self.name(base(a, power)?);
                vec![base.clone(), format!("logarithm({base})")]
            }
            Function::RaiseSlope(power) => vec![self.slope(first, b, power)?],
            Function::Root(exponent, _) => vec![format!("times_top({a}, {})", self.power(factor, exponent.recip())?)],
            Function::RootSlope(exponent) => {
                let root = self.power(factor, exponent.recip())?;
                vec![format!("inverse_top({a})"), format!("slope_of({a}, {root} / {factor})")]
            }
            Function::RootByExponent(exponent, _) => {
                let (root, inverse) =
                    (self.power(factor, exponent.recip())?, self.shader.number(single(exponent.recip())?));
                let by_exponent =
                    format!("({other_factor} / {factor} - logarithm({a}) - log({factor}) * {inverse}) * {inverse}");
                vec![format!("slope_of({a}, {a} * {root} * ({by_exponent}))")]
            }
            // Both are sums of powers of the same cells, and so have the same top.
            Function::Ratio(_) => vec![format!("times_top({b}, {factor} / {other_factor})")],
            Function::Share => vec![format!("inverse_top({b})"), format!("slope_of({b}, {a} / {other_factor})")],

            Function::WithIndex(indexed) => vec![format!("rank({}({a}))", flip(indexed.reversed)), b.into()],
            Function::CellOf => vec![format!("{}(unrank({a}))", flip(first.kind == Kind::Indexed { reversed: true }))],
            Function::IndexOf => vec![factor.clone()],
            Function::Uniform(_, first) => {
                self.shader.add(include_str!("../wgsl/random.wgsl"));
                self.shader.bind([Array::new("seed", Slot::Randomness, Cell::Word, 2).by(Access::Single)]);
                vec![format!("fraction({a} + {}u)", *first as u32)]
            }

            Function::Keep(filler) => self.kept(first, *filler, format!("!is_zero({b})")),
            Function::KeepEnough(least, filler) => {
                self.kept(first, *filler, format!("{b} >= F({})", literal(*least as f64)?))
            }
            Function::ReplaceNan(filler) => self.kept(first, Scalar::Real(*filler), format!("!is_nan({a})")),
            Function::IsNumber(_) => vec![format!("select(F(1.0), F(0.0), is_nan({a}))")],
            Function::IsKept(_) => vec![format!("select(F(1.0), F(0.0), is_zero({a}))")],
            Function::Formula(formula) => {
                self.formula(formula, &first.parts, second.map_or(&[], |second| &second.parts))
            }
            Function::Within(..)
            | Function::DivideRounding(_)
            | Function::Positive
            | Function::Cast(_)
            | Function::Weigh
            | Function::Midpoint
            | Function::Weight(_)
            | Function::TapOf => {
                unreachable!("{function} is for integers, ranks, weighted means or tap indices")
            }
        })
    }

    /// Any float. WGSL has no constant for one that is not finite.
    fn constant(&mut self, value: f64) -> String {
        let single = value as f32;
        if single.is_finite() { format!("F({single:e}f)") } else { format!("F({})", self.shader.number(single)) }
    }

    pub fn scalar(&mut self, value: Scalar) -> String {
        match value {
            Scalar::Real(real) => self.constant(real),
            Scalar::Integer(integer) => self.constant(integer as f64),
        }
    }

    /// A value where a condition holds, and a filler elsewhere.
    fn kept(&mut self, value: &Value, filler: Scalar, condition: String) -> Vec<String> {
        let fillers = if value.kind == Kind::Real { vec![self.scalar(filler)] } else { value.kind.nothing() };
        let condition = self.name(condition);
        value.parts.iter().zip(fillers).map(|(part, filler)| format!("select({filler}, {part}, {condition})")).collect()
    }

    /// A power of a float that is not negative. Only the usual exponents are compiled in, since one that is learned
    /// changes with every step.
    pub fn power(&mut self, x: &str, exponent: f64) -> Result<String> {
        let x = self.name(x.into());
        Ok(match exponent {
            0.0 => "F(1.0)".into(),
            0.5 => format!("sqrt({x})"),
            1.0 | 2.0 | 3.0 => format!("({})", vec![x; exponent as usize].join(" * ")),
            _ if exponent == 1.0 / 3.0 => format!("raised({x}, {})", literal(exponent)?),
            _ => format!("raised({x}, {})", self.shader.number(single(exponent)?)),
        })
    }

    /// [`Function::RaiseSlope`].
    fn slope(&mut self, sum: &Value, cell: &str, power: &Power) -> Result<String> {
        let (base, factor) = (self.name(base(cell, power)?), &sum.parts[sum.parts.len() - 1]);
        let slope = match sum.kind {
            Kind::InversePower(degree) => {
                let top = &sum.parts[0];
                // The degree is the slope's own, or one more.
                let scaled =
                    if degree == power.exponent - 1.0 { factor.clone() } else { format!("over({factor}, {top})") };
                format!("{scaled} * {}", self.power(&format!("ratio({base}, {top})"), power.exponent - 1.0)?)
            }
            _ => format!("{factor} * {}", self.power(&base, power.exponent - 1.0)?),
        };
        Ok(format!("select(through_abs({cell}, {slope}), F(0.0), is_zero({factor}) | {})", is_floored(cell, power)?))
    }

    /// The parts of a formula's result.
    pub fn formula(&mut self, formula: &Formula, first: &[String], second: &[String]) -> Vec<String> {
        let padded = |parts: &[String]| {
            parts.iter().cloned().chain(std::iter::repeat("F(0.0)".into())).take(MAX_FIELDS).collect::<Vec<String>>()
        };
        let mut values = [padded(first), padded(second)].concat();
        for instruction in &formula.instructions {
            let value = match *instruction {
                Instruction::Constant(constant) => self.constant(constant),
                Instruction::Add(a, b) => format!("{} + {}", values[a], values[b]),
                // A compiler may take `x - x` for 0, also where it is NaN.
                Instruction::Subtract(a, b) if a == b => format!("select(nan({0}), F(0.0), is_finite({0}))", values[a]),
                Instruction::Subtract(a, b) => format!("{} - {}", values[a], values[b]),
                Instruction::Multiply(a, b) => format!("{} * {}", values[a], values[b]),
                Instruction::Divide(a, b) => format!("{} / {}", values[a], values[b]),
                Instruction::Max(a, b) => format!("max({}, {})", values[a], values[b]),
                Instruction::SquareRoot(a) => format!("sqrt({})", values[a]),
                Instruction::IfPositive(a, b, c) => {
                    format!("select({}, {}, is_positive({}))", values[c], values[b], values[a])
                }
                Instruction::PowerOfTwo(a) => format!("power_of_two({})", values[a]),
                Instruction::InversePowerOfTwo(a) => format!("inverse_power_of_two({})", values[a]),
            };
            values.push(self.name(value));
        }
        let results: Vec<String> = formula.results.iter().map(|&value| values[value].clone()).collect();
        if results.len() == 1 { results } else { padded(&results) }
    }
}

fn is_floored(cell: &str, power: &Power) -> Result<String> {
    power.floor.map_or(Ok("B(false)".into()), |floor| Ok(format!("(rank({cell}) < rank(F({})))", literal(floor)?)))
}

/// What is raised to a power: a cell's magnitude, or at least the floor. NaN stays.
fn base(cell: &str, power: &Power) -> Result<String> {
    Ok(format!("magnitude(select({cell}, F({}), {}))", literal(power.floor.unwrap_or(0.0))?, is_floored(cell, power)?))
}
