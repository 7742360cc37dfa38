//! Does a few tiles again with more range, so that one infinity or one tiny cell does not slow a whole call.

use super::plan::RawPlan;
use crate::array::{PerAxis, Result};
use crate::cpu::exec::Stopped;
use crate::cpu::schedule::Executable;
use crate::cpu::tile::arrays::Arrays;
use crate::cpu::tile::scratch::Scratch;
use crate::lower::Request;

impl RawPlan {
    /// Finishes a forward run that has stopped in a few tiles of its last pass. Returns whether it did.
    ///
    /// # Safety
    /// The arrays are those of that run.
    pub(super) unsafe fn repair(
        &self,
        mut request: Request,
        executable: &Executable,
        Stopped { pass, jobs }: &Stopped,
        arrays: &Arrays<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let ([tiled], Some(jobs)) = (&executable.passes[*pass..], jobs) else { return Ok(false) };
        while let Some(precision) = self.problem.next_precision(request) {
            request.precision = precision;
            let mut program = self.problem.lower(request);
            // Tiles are boxes of the program's windows only if it was scheduled as one pass.
            let last = program.passes.pop();
            let Some(whole) =
                last.filter(|last| last.axes == tiled.axes && last.fractional.is_none() && last.extensions().is_some())
            else {
                return Ok(false);
            };
            let mut windows = PerAxis::new();
            for &tile in jobs {
                tiled.tiling.windows(&tiled.axes, tile, &mut windows);
                let cut = windows.iter().cloned().enumerate().filter(|(dim, own)| own.len() < whole.axes[*dim].count);
                program.passes.push(cut.fold(whole.clone(), |part, (dim, own)| part.part(dim, own)));
            }
            // SAFETY: the parts stay inside the arrays of the whole, as the scheduler checks.
            if unsafe { self.machine.schedule(&program).run(arrays, scratch)? } {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
