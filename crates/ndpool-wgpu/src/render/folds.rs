//! Folds: the fields of a state become those of the shader's accumulator, `Acc`.

use super::Renderer;
use super::values::{Body, Kind, Value};
use crate::error::Result;
use crate::schedule::{Dispatches, Fold, Hook, Windows};
use crate::shader::Shader;
use ndpool::raw::ir::{Expr, Monoid, Pass};

/// The fields of an accumulator.
pub(super) struct Accumulator<'a>(Vec<(Kind, &'a Monoid)>);

/// The extreme of floats is found among their keys, which also order NaNs.
fn flip(kind: Kind, monoid: &Monoid) -> Option<&'static str> {
    match (kind, monoid) {
        (Kind::Real, Monoid::Max) => Some(""),
        (Kind::Real, Monoid::Min) => Some("negated"),
        _ => None,
    }
}

impl Accumulator<'_> {
    /// One real sum.
    pub fn sum() -> Self {
        Self(vec![(Kind::Real, &Monoid::Sum)])
    }

    /// The name and the WGSL type of each part of each field.
    fn members(&self) -> Vec<Vec<(String, &'static str)>> {
        let of_field = |(field, &(kind, monoid)): (usize, &(Kind, &Monoid))| {
            let types = if flip(kind, monoid).is_some() { &["I"] } else { kind.types() };
            types.iter().enumerate().map(|(part, &ty)| (format!("f{field}_{part}"), ty)).collect()
        };
        self.0.iter().enumerate().map(of_field).collect()
    }

    fn parts(&self, acc: &str) -> Vec<Vec<String>> {
        self.members().iter().map(|field| field.iter().map(|(name, _)| format!("{acc}.{name}")).collect()).collect()
    }

    /// The state that `acc` holds.
    pub fn state(&self) -> Vec<Value> {
        let field = |(&(kind, monoid), parts): (&(Kind, &Monoid), Vec<String>)| match flip(kind, monoid) {
            Some(flip) => Value::real(format!("{flip}(of_key({}))", parts[0])),
            None => Value { kind, parts },
        };
        self.0.iter().zip(self.parts("acc")).map(field).collect()
    }

    /// Defines `Acc`, `nothing` and `merge`.
    fn define(&self, shader: &mut Shader<'_>) -> Result<String> {
        let (mut body, mut nothing, mut merged) = (Body::new(shader), Vec::new(), Vec::new());
        for ((&(kind, monoid), a), b) in self.0.iter().zip(self.parts("a")).zip(self.parts("b")) {
            nothing.extend(if flip(kind, monoid).is_some() { vec!["I(LOWEST_KEY)".into()] } else { kind.nothing() });
            merged.extend(merge(&mut body, kind, monoid, &a, &b)?);
        }
        let members: Vec<String> = self.members().concat().iter().map(|(name, ty)| format!("{name}: {ty}")).collect();
        let (members, nothing, merge) =
            (members.join(", "), nothing.join(", "), body.end(&format!("return Acc({});", merged.join(", "))));
        Ok(format!(
            "struct Acc {{ {members} }}\nfn nothing() -> Acc {{ return Acc({nothing}); }}\nfn merge(a: Acc, b: Acc) -> Acc {{ {merge} }}"
        ))
    }

    /// Adds the dispatches of a fold. `lift` and `finish` are as in [`Fold`].
    pub fn fold(
        &self,
        windows: &Windows,
        width: usize,
        [lift, finish]: [Hook<'_>; 2],
        separable: bool,
        dispatches: &mut Dispatches<'_>,
    ) -> Result<()> {
        let (monoid, members): (Hook<'_>, _) = (&|shader| self.define(shader), self.members().concat());
        let idempotent = self.0.iter().all(|(_, monoid)| matches!(monoid, Monoid::Max | Monoid::Min));
        let fold = Fold { monoid, members, lift, finish, width, separable, idempotent, index_strides: None };
        dispatches.fold(windows, &fold)
    }
}

/// The parts of two merged values of a field.
fn merge(body: &mut Body<'_, '_>, kind: Kind, monoid: &Monoid, a: &[String], b: &[String]) -> Result<Vec<String>> {
    let either = |a: &[String], b: &[String], second: &str| -> Vec<String> {
        a.iter().zip(b).map(|(a, b)| format!("select({a}, {b}, {second})")).collect()
    };
    Ok(match (kind, monoid) {
        (_, Monoid::Formula(formula)) => body.formula(formula, a, b),
        (Kind::Indexed { .. }, _) => either(a, b, &body.name(format!("beats({}, {}, {}, {})", b[0], b[1], a[0], a[1]))),
        (Kind::Power(degree) | Kind::InversePower(degree), _) => {
            // The sum keeps the top of its larger term, and scales the other's factor down to that.
            let rises = matches!(kind, Kind::Power(_));
            let second = body.name(if rises {
                format!("exceeds({}, {})", b[0], a[0])
            } else {
                format!("exceeds({}, {})", a[0], b[0])
            });
            let [large, small] = [either(a, b, &second), either(b, a, &second)]
                .map(|parts| parts.into_iter().map(|part| body.name(part)).collect::<Vec<_>>());
            let (low, high) = if rises { (&small[0], &large[0]) } else { (&large[0], &small[0]) };
            let scaled = format!("{} * {}", small[1], body.power(&format!("ratio({low}, {high})"), degree)?);
            vec![large[0].clone(), format!("{} + select({scaled}, F(0.0), is_zero({}))", large[1], small[1])]
        }
        (_, Monoid::Sum) => vec![format!("{} + {}", a[0], b[0])],
        (_, Monoid::Max | Monoid::Min) => vec![format!("max({}, {})", a[0], b[0])],
    })
}

impl Renderer<'_> {
    pub(super) fn fold(
        &self,
        pass: &Pass,
        fields: &[(Expr, Monoid)],
        kinds: &[Kind],
        dispatches: &mut Dispatches<'_>,
    ) -> Result<()> {
        let accumulator = Accumulator(kinds.iter().copied().zip(fields.iter().map(|(_, monoid)| monoid)).collect());
        let lift: Hook<'_> = &|shader| {
            let (mut body, mut parts) = (Body::new(shader), Vec::new());
            for (values, monoid) in fields {
                let value = self.value(&mut body, values, "spot", &[])?;
                parts.extend(
                    flip(value.kind, monoid)
                        .map(|flip| vec![format!("key_of({flip}({}))", value.parts[0])])
                        .unwrap_or(value.parts),
                );
            }
            Ok(body.end(&format!("return Acc({});", parts.join(", "))))
        };
        let windows = Windows::of(pass);
        let finish: Hook<'_> = &|shader| {
            if pass.fractional.is_none() {
                return self.stores(shader, &pass.stores, &accumulator.state());
            }
            // To the pass, a fractional window is one of all those of stride 1: the one that starts at its first tap.
            windows.declare_locate(shader, "placed");
            self.stores_of(shader, &pass.stores, &accumulator.state(), "placed(here, Spot()).spot")
        };
        let width = self.width(pass, fields.iter().map(|(values, _)| values));
        accumulator.fold(&windows, width, [lift, finish], true, dispatches)
    }
}
