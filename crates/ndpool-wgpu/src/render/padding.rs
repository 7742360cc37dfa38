//! Padding modes: where a padded cell's source is, and the gradient, which sums each cell's copies.

use super::Renderer;
use super::folds::Accumulator;
use super::values::Body;
use crate::error::Result;
use crate::schedule::{Dispatches, Hook, Windows};
use ndpool::raw::ir::{Expr, Extension, Padded, Pass, View};

impl Renderer<'_> {
    /// The value of the padded cell at a spot.
    pub(super) fn padded(&self, body: &mut Body<'_, '_>, padded: &Padded, spot: &str) -> Vec<String> {
        let mut source: Vec<String> = (0..padded.extensions.len()).map(|dim| format!("{spot}.d{dim}")).collect();
        let mut is_copy = "true".to_string();
        for (dim, extension) in padded.extensions.iter().enumerate() {
            let Some(extension @ Extension { len, start, .. }) = *extension else { continue };
            // The table has the distance to each source. It is the same for all the cells that are no padding.
            let (first, cells) = ((-start).max(0) as usize, self.padded_shape[dim]);
            let last = ((len as i64 - start - 1) as usize).max(first);
            let distance = |at: usize| extension.source(at).unwrap_or(len).wrapping_sub(at);
            let (lookup, own) = (body.shader.tabulate_axis(cells, [first, last], distance), &source[dim]);
            let at = body.name(format!("{own} + {}", lookup(own)));
            source[dim] = format!("min({at}, {}u)", len - 1);
            is_copy += &format!(" & ({at} < {len}u)");
        }
        let source = body.name(format!("Spot({})", source.join(", ")));
        let (cell, constant) = (self.load(body.shader, &padded.view, &source).remove(0), body.scalar(padded.constant));
        vec![format!("select({constant}, {cell}, {is_copy})")]
    }

    pub(super) fn unpad(
        &self,
        pass: &Pass,
        source: &View,
        extensions: &[Option<Extension>],
        dispatches: &mut Dispatches<'_>,
    ) -> Result<()> {
        let (cells, sum): (Expr, _) = (source.clone().into(), Accumulator::sum());
        let lift: Hook<'_> = &|shader| {
            let mut body = Body::new(shader);
            let cell = self.scalar(&mut body, &cells, "spot")?;
            Ok(body.end(&format!("return Acc({cell});")))
        };
        let finish: Hook<'_> = &|shader| self.stores(shader, &pass.stores, &sum.state());
        sum.fold(
            &Windows::of_copies(&pass.axes, extensions),
            self.width(pass, [&cells]),
            [lift, finish],
            true,
            dispatches,
        )
    }
}
