//! The values of expressions in a shader, and their loads and stores.

use super::Renderer;
use crate::array::{Cell, Mode};
use crate::error::Result;
use crate::shader::{Shader, literal};
use crate::spot::{linear, linear_parts};
use ndpool::raw::DType;
use ndpool::raw::ir::{self, Axis, Expr, Function, Leaf, MAX_FIELDS, Store, Table, Tree, Type, View};

/// The form that a value has in a shader, where every float is an `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// A float, or a count.
    Real,
    Index,
    /// The `rank` of a cell, or of its negation, and its index.
    Indexed {
        reversed: bool,
    },
    Record,
    /// An unbounded float `factor * top^degree`, as its `top` and `factor`. See `unbounded.wgsl`.
    Power(f64),
    /// An unbounded float `factor / top^degree`.
    InversePower(f64),
}

impl Kind {
    /// That of any type but an unbounded float.
    pub fn of(ty: Type) -> Self {
        match ty {
            Type::Cell(DType::I64) => Self::Index,
            Type::Cell(_) => Self::Real,
            Type::Indexed(indexed) => Self::Indexed { reversed: indexed.reversed },
            Type::Record(_) => Self::Record,
            Type::I128 | Type::Unbounded => unreachable!("{ty} has no one form"),
        }
    }

    /// The WGSL type of each of its parts.
    pub fn types(self) -> &'static [&'static str] {
        match self {
            Self::Real => &["F"],
            Self::Index => &["U"],
            Self::Indexed { .. } => &["I", "U"],
            Self::Record => &["F"; MAX_FIELDS],
            Self::Power(_) | Self::InversePower(_) => &["F"; 2],
        }
    }

    /// The parts of the value that changes no sum or argmax.
    pub fn nothing(self) -> Vec<String> {
        let parts: &[&str] = match self {
            Self::Index => &["U(NOTHING)"],
            Self::Indexed { .. } => &["I(-NAN_RANK)", "U(NOTHING)"],
            Self::InversePower(_) => &["F(LARGEST)", "F(0.0)"],
            _ => &["F(0.0)"; MAX_FIELDS][..self.types().len()],
        };
        parts.iter().map(ToString::to_string).collect()
    }
}

/// A WGSL expression for each part of a value.
#[derive(Clone, Debug)]
pub(super) struct Value {
    pub kind: Kind,
    pub parts: Vec<String>,
}

impl Value {
    pub fn real(expression: impl Into<String>) -> Self {
        Self { kind: Kind::Real, parts: vec![expression.into()] }
    }
}

/// The body of a function that is being written.
pub(super) struct Body<'a, 'b> {
    pub shader: &'a mut Shader<'b>,
    statements: Vec<String>,
}

impl<'a, 'b> Body<'a, 'b> {
    pub fn new(shader: &'a mut Shader<'b>) -> Self {
        Self { shader, statements: Vec::new() }
    }

    /// Gives an expression a name, so that it is computed once.
    pub fn name(&mut self, expression: String) -> String {
        let name = format!("v{}", self.statements.len());
        self.statements.push(format!("let {name} = {expression};"));
        name
    }

    /// The statements so far, and then these.
    pub fn end(self, last: &str) -> String {
        format!("{} {last}", self.statements.join(" "))
    }
}

impl Renderer<'_> {
    pub(super) fn kind(&self, expr: &Expr, state: &[Kind]) -> Kind {
        match expr {
            Tree::Leaf(Leaf::Load(View { array: ir::Array::Temporary(number), .. })) => self.temporaries[number],
            Tree::Leaf(Leaf::State(field, _)) => state[*field],
            _ if expr.ty() != Type::Unbounded => Kind::of(expr.ty()),
            Tree::Apply(Function::Raise(power, _) | Function::RaiseByExponent(power, _), ..) => {
                Kind::Power(power.exponent)
            }
            Tree::Apply(Function::RootSlope(exponent), ..) => Kind::InversePower(exponent - 1.0),
            Tree::Apply(Function::Share, _, Some(whole)) => match self.kind(whole, state) {
                Kind::Power(degree) => Kind::InversePower(degree),
                other => unreachable!("no share is taken of {other:?}"),
            },
            Tree::Apply(Function::Multiply, first, _) if is_share(first) => Kind::Real,
            Tree::Apply(_, first, _) => self.kind(first, state),
            Tree::Leaf(leaf) => unreachable!("{leaf} is never unbounded"),
        }
    }

    /// The value of an expression at a spot.
    pub(super) fn value(&self, body: &mut Body<'_, '_>, expr: &Expr, spot: &str, state: &[Value]) -> Result<Value> {
        let parts = match expr {
            Tree::Leaf(Leaf::State(field, _)) => return Ok(state[*field].clone()),
            Tree::Leaf(Leaf::Load(view)) => self.load(body.shader, view, spot),
            Tree::Leaf(Leaf::Integer(integer, _)) => vec![format!("F({})", literal(*integer as f64)?)],
            Tree::Leaf(Leaf::Table(Table::Positions(strides), _)) => vec![linear_parts(spot, 0, strides)],
            Tree::Leaf(Leaf::Table(Table::Cells { axes, padding, .. }, _)) => {
                vec![cells(body.shader, axes, *padding, spot)?]
            }
            Tree::Leaf(Leaf::Table(Table::Ones, _)) => vec!["F(1.0)".into()],
            Tree::Leaf(Leaf::Padded(padded)) => self.padded(body, padded, spot),
            Tree::Leaf(Leaf::Table(Table::Origins(_), _)) => unreachable!("the GPU saves whole indices"),
            // A share's factor cannot take a cell's magnitude: the sum would lose it beside shares with far smaller tops.
            Tree::Apply(Function::Multiply, share, Some(cell)) if is_share(share) => {
                let (share, cell) =
                    (self.value(body, share, spot, state)?.parts, self.value(body, cell, spot, state)?.parts);
                vec![format!("over({}, {}) * {}", cell[0], share[0], share[1])]
            }
            Tree::Apply(function, first, second) => {
                let first = self.value(body, first, spot, state)?;
                let second = second.as_ref().map(|second| self.value(body, second, spot, state)).transpose()?;
                body.apply(function, &first, second.as_ref())?
            }
        };
        let kinds: Vec<Kind> = state.iter().map(|field| field.kind).collect();
        Ok(Value { kind: self.kind(expr, &kinds), parts: parts.into_iter().map(|part| body.name(part)).collect() })
    }

    /// The value of an expression that has one part.
    pub(super) fn scalar(&self, body: &mut Body<'_, '_>, expr: &Expr, spot: &str) -> Result<String> {
        Ok(self.value(body, expr, spot, &[])?.parts.remove(0))
    }

    pub(super) fn load(&self, shader: &mut Shader<'_>, view: &View, spot: &str) -> Vec<String> {
        let ((array, kind), at) = (self.array(view, Mode::Read), linear(spot, self.offset(view), &view.strides));
        let plane = array.len / kind.types().len();
        let part = |(part, ty): (usize, &&str)| {
            format!("bitcast<{ty}>(load_{}({at} + {}))", array.name, shader.plane(part, plane))
        };
        let parts = kind.types().iter().enumerate().map(part).collect();
        shader.bind([array]);
        parts
    }

    /// Statements that compute a pass's stores from the state of the output at `here`.
    pub(super) fn stores(&self, shader: &mut Shader<'_>, stores: &[Store], state: &[Value]) -> Result<String> {
        self.stores_of(shader, stores, state, "here")
    }

    /// [`stores`](Self::stores), where the pass's expressions know that output's window by another spot.
    pub(super) fn stores_of(
        &self,
        shader: &mut Shader<'_>,
        stores: &[Store],
        state: &[Value],
        window: &str,
    ) -> Result<String> {
        let (mut body, mut statements) = (Body::new(shader), String::new());
        for Store { value, view, adds } in stores {
            let (parts, at) =
                (self.value(&mut body, value, window, state)?.parts, linear("here", view.offset, &view.strides));
            let (array, _) = self.array(view, if *adds { Mode::Add } else { Mode::Write });
            for (part, value) in parts.iter().enumerate() {
                let value = if array.cell == Cell::Word { format!("bitcast<U>({value})") } else { value.clone() };
                let plane = body.shader.plane(part, array.len / parts.len());
                statements += &format!("store_{}({at} + {plane}, {value}); ", array.name);
            }
            body.shader.bind([array]);
        }
        Ok(body.end(&statements))
    }
}

fn is_share(expr: &Expr) -> bool {
    matches!(expr, Tree::Apply(Function::Share, ..))
}

/// How many cells the window at a spot has.
fn cells(shader: &mut Shader<'_>, axes: &[Axis], padding: bool, spot: &str) -> Result<String> {
    let (mut constant, mut factors) = (1.0, String::new());
    for (dim, axis) in axes.iter().enumerate() {
        let (interior, divisor) = (axis.interior(), |at: usize| axis.divisor(at, padding));
        let (first, last) = if interior.is_empty() { (0, 0) } else { (interior.start, interior.end - 1) };
        if (0..=first).chain(last + 1..axis.count).all(|at| divisor(at) == divisor(0)) {
            constant *= divisor(0) as f64;
            continue;
        }
        let lookup = shader.tabulate_axis(axis.count, [first, last], |at| (divisor(at) as f32).to_bits() as usize);
        let part = |part: usize| format!("bitcast<f32>({}), ", lookup(&format!("({spot}.d{dim} + {part}u)")));
        let parts = if dim + 1 == axes.len() { shader.width } else { 1 };
        factors += &format!(" * F({})", (0..parts).map(part).collect::<String>());
    }
    Ok(format!("F({}){factors}", literal(constant)?))
}
