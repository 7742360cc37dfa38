//! Passes that draw or follow indices: weighted sampling, the gradient of an argmax, and unpooling with its gradient.

use super::values::{Body, Kind, Value};
use super::{Job, Problem, Renderer};
use crate::array::{Array, Cell, Slot, countable};
use crate::error::{Result, unsupported};
use crate::schedule::{Dispatches, Fold, Windows};
use crate::shader::{Dispatch, Shader, group_size};
use crate::spot::{dense, digit, enumerate, linear};
use ndpool::raw::ir::{
    Axis, Expr, IndexFormat, Indices, Operation, Pass, Rule, View, cell_shape, product, window_shape,
};
use ndpool::raw::{Operand, Request};
use std::cmp::Reverse;

/// The taps that one thread draws among, unless the window is too large for a workgroup.
const USUAL_SHARE: usize = 64;
/// The most that it can take: llvmpipe cuts a thread's loops short after 65,535 turns in all.
const MAX_SHARE: usize = 1 << 13;

/// The cells that an index can name, in an array of this shape.
fn plane(indices: &Indices, shape: &[usize]) -> usize {
    product(indices.order.iter().map(|&dim| shape[dim]))
}

/// A shader over `shape`, with `moved(spot, index)`: the spot that an index names in the same plane of `target`.
fn moving<'a>(limits: &'a wgpu::Limits, shape: &[usize], target: &[usize], indices: &Indices) -> Shader<'a> {
    let mut shader = Shader::new(limits, 1);
    enumerate(&mut shader, shape, 0);
    let moves = indices.order.iter().map(|&dim| {
        format!("spot.d{dim} = {}; ", digit("index", index_strides(indices, target)[dim], target[dim], usize::MAX))
    });
    shader.add(&format!(
        "fn moved(start: Spot, index: u32) -> Spot {{ var spot = start; {}return spot; }}",
        moves.collect::<String>()
    ));
    shader
}

/// What a step along each dim of an array of this shape adds to an index.
fn index_strides(indices: &Indices, shape: &[usize]) -> Vec<isize> {
    let later = |at: usize| product(indices.order[at + 1..].iter().map(|&dim| shape[dim])) as isize;
    (0..shape.len()).map(|dim| indices.order.iter().position(|&other| other == dim).map_or(0, later)).collect()
}

impl Problem {
    /// Sets the one word of its output if an index lies outside unpooling's result.
    pub fn stray_search(&self, limits: &wgpu::Limits) -> Result<Dispatch> {
        let job =
            Job { request: Request { indices: Some(IndexFormat::Index), ..Request::default() }, indices: Cell::Index };
        let plane = self.program(job.request).passes.first().map_or(0, |pass| match &pass.operation {
            Operation::Scatter { indices, .. } => plane(indices, &window_shape(&pass.axes)),
            _ => unreachable!("unpooling is one scatter"),
        });
        let (mut shader, indices, plane) =
            (Shader::new(limits, 1), self.array(Operand::Indices, &job), countable("cells in an array", plane)?);
        let len = indices.len;
        shader.bind([indices, Array::new("found", Slot::Operand(Operand::Output), Cell::Largest, 1).written()]);
        shader.for_each(len, &format!("if load_indices(n) >= {plane}u {{ store_found(0u, 1u); }}"))
    }
}

impl Renderer<'_> {
    pub(super) fn sample(
        &self,
        pass: &Pass,
        [cells, uniform]: [&Expr; 2],
        index_strides: &[isize],
        dispatches: &mut Dispatches<'_>,
    ) -> Result<()> {
        let (windows, group) = (Windows::of(pass), group_size(dispatches.limits));
        let lanes = windows.taps().div_ceil(USUAL_SHARE).min(group).next_power_of_two();
        let share = windows.taps().div_ceil(lanes);
        if share > MAX_SHARE {
            return Err(unsupported!("stochastic draws among more than {} cells", group * MAX_SHARE));
        }
        // A vector's cells share their index.
        let width =
            if windows.keeps_last_dim() && index_strides.last() == Some(&0) { self.width(pass, [cells]) } else { 1 };
        let mut shader = Shader::new(dispatches.limits, width);
        let mut order: Vec<usize> = (0..pass.axes.len()).collect();
        order.sort_by_key(|&dim| Reverse(index_strides[dim]));
        windows.declare(&mut shader, &order, order.len() - 1)?;
        shader.constants([("LANES", lanes), ("SHARE", share)]);
        for (name, expr) in [("cell_at", cells), ("fraction_at", uniform)] {
            let mut body = Body::new(&mut shader);
            let value = self.scalar(&mut body, expr, "spot")?;
            let body = body.end(&format!("return {value};"));
            shader.add(&format!("fn {name}(spot: Spot) -> F {{ {body} }}"));
        }
        shader.add(&format!("fn index_of(spot: Spot) -> u32 {{ return {}; }}", linear("spot", 0, index_strides)));
        let drawn =
            Value { kind: Kind::Indexed { reversed: false }, parts: vec!["rank(value)".into(), "index".into()] };
        let finish = self.stores(&mut shader, &pass.stores, &[drawn])?;
        shader.add(&format!("fn finish(here: Spot, value: F, index: U) {{ {finish} }}"));
        let zero = shader.word(0);
        shader.add(&format!("fn zero() -> u32 {{ return {zero}; }}"));
        shader.add(include_str!("../wgsl/draw.wgsl"));
        let groups = (windows.outputs() / shader.width).div_ceil(group / lanes);
        dispatches.list.push(shader.finish(groups)?);
        Ok(())
    }

    /// Each cell asks the windows that may hold it for their argmax.
    pub(super) fn scatter_add(
        &self,
        pass: &Pass,
        values: &Expr,
        indices: &Indices,
        are_extremes: bool,
        dispatches: &mut Dispatches<'_>,
    ) -> Result<()> {
        let bounded =
            pass.axes.iter().zip(&indices.fractional).map(|(axis, fractional)| {
                fractional.map_or(axis.clone(), |windows| windows.bounds(axis.count).backward())
            });
        let (axes, listed): (Vec<Axis>, Expr) = (bounded.collect(), indices.view.clone().into());
        let fold = Fold {
            monoid: &|_| Ok(include_str!("../wgsl/picked.wgsl").into()),
            members: vec![("sum".into(), "F"), ("index".into(), "U")],
            lift: &|shader| {
                let mut body = Body::new(shader);
                let (value, index) =
                    (self.scalar(&mut body, values, "spot")?, self.scalar(&mut body, &listed, "spot")?);
                Ok(body.end(&format!("return Acc({value}, {index});")))
            },
            finish: &|shader| self.stores(shader, &pass.stores, &[Value::real("acc.sum")]),
            width: self.width(pass, [values, &listed]),
            // Two windows may draw differently among the same cells, and the bins of a spatial pyramid form no grid.
            separable: are_extremes && axes.iter().all(|axis| axis.rule != Rule::Anywhere),
            idempotent: false,
            index_strides: Some(&indices.strides),
        };
        dispatches.fold(&Windows::of_axes(&axes), &fold)
    }

    /// A shader over unpooling's values, and statements that say where the `n`th goes: to `spot`, if it is `inside`. One
    /// that is not is reported to the next download.
    fn by_value<'a>(
        &self,
        limits: &'a wgpu::Limits,
        indices: &Indices,
        values: &[usize],
        cells: &[usize],
    ) -> (Shader<'a>, String) {
        let (mut shader, plane) = (moving(limits, values, cells, indices), plane(indices, cells));
        shader.bind([
            self.problem.array(Operand::Indices, &self.job),
            Array::new("strayed", Slot::Strayed, Cell::Largest, 1).written(),
        ]);
        let find = format!("let here = spot_of(n); let index = load_indices(n); let inside = index < {plane}u;");
        let report = "if !inside { store_strayed(0u, 1u); }";
        (shader, format!("{find} {report} let spot = moved(here, select(0u, index, inside)); "))
    }

    /// Any value may go to any cell of its plane, so a cell cannot look for its value. Instead each value claims its cell
    /// with an atomic maximum, whose outcome does not depend on timing, and then each cell fetches the last claimant.
    pub(super) fn scatter(
        &self,
        pass: &Pass,
        values: &Expr,
        indices: &Indices,
        dispatches: &mut Dispatches<'_>,
    ) -> Result<()> {
        let (limits, from, to) = (dispatches.limits, &cell_shape(&pass.axes), &window_shape(&pass.axes));
        let claims = Array::new("claims", Slot::Temporary(0), Cell::Word, product(to.iter().copied()));
        let mut clear = Shader::new(limits, 1);
        clear.bind([claims.clone().written()]);
        dispatches.list.push(clear.for_each(claims.len, "store_claims(n, 0u);")?);

        let (mut by_value, find) = self.by_value(limits, indices, from, to);
        by_value.bind([Array { cell: Cell::Largest, ..claims.clone().written() }]);
        let claim = format!(
            "if inside {{ store_claims({}, {} + 1u); }}",
            dense("spot", to),
            linear("here", 0, &index_strides(indices, from))
        );
        dispatches.list.push(by_value.for_each(product(from.iter().copied()), &(find + &claim))?);

        let mut by_cell = moving(limits, to, from, indices);
        by_cell.bind([claims.clone()]);
        let find = "let here = spot_of(n); let claim = load_claims(n); let spot = moved(here, max(claim, 1u) - 1u); ";
        let store = self.store_if(&mut by_cell, pass, values, "claim != 0u")?;
        dispatches.list.push(by_cell.for_each(claims.len, &(find.to_string() + &store))?);
        Ok(())
    }

    pub(super) fn gather(
        &self,
        pass: &Pass,
        source: &View,
        indices: &Indices,
        dispatches: &mut Dispatches<'_>,
    ) -> Result<()> {
        let values = window_shape(&pass.axes);
        let (mut shader, find) = self.by_value(dispatches.limits, indices, &values, &cell_shape(&pass.axes));
        let store = self.store_if(&mut shader, pass, &source.clone().into(), "inside")?;
        dispatches.list.push(shader.for_each(product(values), &(find + &store))?);
        Ok(())
    }

    /// Statements that make the value at `spot` the state at `here` if a condition holds, and else 0, and store that.
    fn store_if(&self, shader: &mut Shader<'_>, pass: &Pass, values: &Expr, condition: &str) -> Result<String> {
        let mut body = Body::new(shader);
        let value = self.scalar(&mut body, values, "spot")?;
        let fetch = body.end(&format!("let state = select(0.0, {value}, {condition});"));
        Ok(format!("{fetch} {{ {} }}", self.stores(shader, &pass.stores, &[Value::real("state")])?))
    }
}
