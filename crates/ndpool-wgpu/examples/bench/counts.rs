//! Counts the instructions that a row's threads execute, for each byte that must move. It estimates whether a GPU could
//! reach its bandwidth, and is no speed.

use crate::Result;
use crate::compiler::Compiler;
use crate::rows::Row;
use ndpool::raw::{DType, Goal};
use ndpool_wgpu::raw::dispatches;

/// So many threads execute each instruction together, also if some have nothing to do.
const WAVE: u64 = 64;

pub fn print(rows: &[Row]) -> Result<()> {
    let compiler = Compiler::new()?;
    println!("# {:32}{:>10}{:>12}{:>11}{:>8}", "row", "per byte", "dispatches", "registers", "spills");
    for row in rows.iter().filter(|row| row.dtype == "float32") {
        let plan = row.pool.raw_plan(&row.layout, DType::F32, None)?;
        let mut all = dispatches(&plan, Goal::Result, row.train || row.indices)?;
        if row.train {
            all.extend(dispatches(&plan, Goal::InputGradient, true)?);
        }
        let (mut executed, mut registers, mut spills) = (0, 0, 0);
        for (source, threads) in &all {
            let statistics = compiler.compile(&unrolled(source)?)?;
            executed += statistics.instructions * threads.next_multiple_of(WAVE);
            (registers, spills) = (registers.max(statistics.registers), spills + statistics.spills);
        }
        let per_byte = executed as f64 / row.least_traffic(plan.output_layout().len(), size_of::<f32>()) as f64;
        println!("{:34}{per_byte:10.2}{:12}{registers:11}{spills:8}", row.name, all.len());
    }
    Ok(())
}

/// The source with each turn of its loops written out, since the compiler counts a loop's body once. Both sides of a
/// branch count too, so this errs high.
fn unrolled(source: &str) -> Result<String> {
    let Some((before, rest)) = source.split_once("    for (var turn = 0u; turn < ") else {
        return if source.contains("for (") {
            Err("a loop has no known number of turns".into())
        } else {
            Ok(source.into())
        };
    };
    let parts = || {
        let (bound, rest) = rest.split_once("; turn++) {")?;
        let turns: usize = source.split_once(&format!("const {bound} = "))?.1.split_once('u')?.0.parse().ok()?;
        Some((turns, rest.split_once("\n    }")?))
    };
    let (turns, (body, after)) = parts().ok_or("a loop's bound is no constant")?;
    let bodies: String = (0..turns).map(|turn| format!("{{ let turn = {turn}u; {body} }}\n")).collect();
    unrolled(&[before, &bodies, after].concat())
}
