//! Unpooling, and its gradient. An index outside the result is skipped.
//!
//! Any value may go to any cell of its plane, so a cell cannot look for its value. Instead each value claims its cell
//! with an atomic maximum, whose outcome does not depend on timing, and then each cell fetches the last claimant.

use super::{Cook, Problem};
use crate::array::{Array, Cell, Slot, countable};
use crate::error::Result;
use crate::frame::{Dim, digit, enumerate, product};
use crate::shader::{Pass, Shader};
use crate::sweep::Passes;
use ndpool::raw::Goal;

impl Problem {
    /// The cells of the result that an index can name.
    fn plane(&self) -> usize {
        product(self.description.pooled.iter().map(|pooled| self.raw.output_layout().shape()[pooled.axis]))
    }

    fn indices(&self) -> Array {
        Array::new("indices", Slot::Picks, Cell::Index, self.raw.input_layout().len())
    }

    /// Sets the one word of its output if an index lies outside the result.
    pub fn stray_search(&self, limits: &wgpu::Limits) -> Result<Pass> {
        let (mut shader, plane) = (Shader::new(limits, 1), countable("cells in an array", self.plane())?);
        shader.bind([self.indices(), Array::new("found", Slot::Output, Cell::Largest, 1).written()]);
        shader.for_each(self.indices().len, &format!("if load_indices(n) >= {plane}u {{ store_found(0u, 1u); }}"))
    }
}

impl Cook<'_> {
    pub(super) fn unpool(&self, passes: &mut Passes<'_>) -> Result<()> {
        let (values, cells) = (product(self.frame.lens()), self.windows());
        let plane = self.problem.plane();
        // A shader over the values, in which `index` and `spot` say where each goes.
        let mut by_value = self.moving(passes.limits, &self.frame.lens(), |dim| (dim.serial, dim.count));
        by_value.bind([self.problem.indices()]);
        let find = format!(
            "let here = spot_of(n); let index = load_indices(n); let inside = index < {plane}u; \
             let spot = moved(here, select(0u, index, inside));"
        );
        if self.job.goal == Goal::InputGradient {
            let upstream = self.upstream(&mut by_value, "spot");
            let store = self.store(&mut by_value, &format!("select(0.0, {upstream}, inside)"));
            passes.list.push(by_value.for_each(values, &(find + &store))?);
            return Ok(());
        }

        let claims = Array::new("claims", Slot::Temporary(0), Cell::Word, cells);
        let mut clear = Shader::new(passes.limits, 1);
        clear.bind([claims.written()]);
        passes.list.push(clear.for_each(cells, "store_claims(n, 0u);")?);

        by_value.bind([Array { cell: Cell::Largest, ..claims.written() }]);
        let claim = "if inside { store_claims(window_at(spot), index_of(here) + 1u); }";
        passes.list.push(by_value.for_each(values, &(find + claim))?);

        let mut by_cell = self.moving(passes.limits, &self.frame.counts(), |dim| (dim.place, dim.len));
        by_cell.bind([claims]);
        let value = self.input(&mut by_cell, "moved(here, max(claim, 1u) - 1u)");
        let store = self.store(&mut by_cell, &format!("select(0.0, {value}, claim != 0u)"));
        passes
            .list
            .push(by_cell.for_each(cells, &format!("let here = spot_of(n); let claim = load_claims(n); {store}"))?);
        Ok(())
    }

    /// A shader over `shape` with `moved(spot, index)`: the spot of the same plane that an index names. `digits` gives
    /// the step and the length of a pooled dim in that index.
    fn moving<'a>(&self, limits: &'a wgpu::Limits, shape: &[usize], digits: fn(&Dim) -> (usize, usize)) -> Shader<'a> {
        let mut shader = Shader::new(limits, 1);
        enumerate(&mut shader, shape, 0);
        self.frame.declare(&mut shader);
        let moves = self.frame.pooled().into_iter().map(|(dim, _)| {
            let (step, len) = digits(&self.frame.dims[dim]);
            format!("spot.d{dim} = {}; ", digit("index", step, len, usize::MAX))
        });
        let moves: String = moves.collect();
        shader.add(&format!("fn moved(start: Spot, index: u32) -> Spot {{ var spot = start; {moves}return spot; }}"));
        shader
    }
}
