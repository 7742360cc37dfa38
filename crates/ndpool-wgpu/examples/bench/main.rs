//! Checks and times the benchmark's cases on the GPU, beside a buffer copy of the same traffic.
//!
//! ```text
//! cargo run --release -p ndpool-wgpu --example bench -- [PART OF A ROW'S NAME] > gpu.txt
//! python bench/torch_cuda.py gpu.txt
//! RADV_FORCE_FAMILY=navi21 cargo run --release -p ndpool-wgpu --example bench -- --count [PART OF A ROW'S NAME]
//! ```
//!
//! The cases are compiled in, so the binary runs on any machine with a driver.

mod clock;
mod compiler;
mod counts;
mod rows;

use bytemuck::Pod;
use clock::Clock;
use ndpool::{Element, Picks, Scratch, f16};
use ndpool_wgpu::wgpu::{Buffer, CommandEncoder, DeviceType};
use ndpool_wgpu::{Args, BackwardArgs, Error, Gpu};
use rows::Row;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Smaller rows measure caches and launches more than bandwidth.
const LARGE_MEGABYTES: f64 = 50.0;

struct Timing {
    megabytes: f64,
    micros: f64,
    copy_micros: f64,
}

fn main() -> Result<()> {
    let (flags, words): (Vec<String>, Vec<String>) = std::env::args().skip(1).partition(|word| word == "--count");
    let only = words.concat();
    let rows: Vec<Row> = rows::all().into_iter().filter(|row| row.name.contains(&only)).collect();
    if rows.is_empty() {
        return Err(format!("no row has {only:?} in its name").into());
    }
    if !flags.is_empty() {
        return counts::print(&rows);
    }
    let gpu = Gpu::new()?;
    let (clock, info) = (Clock::new(&gpu)?, gpu.device().adapter_info());
    println!("# {} on {}, {} {}", info.name, info.backend, info.driver, info.driver_info);
    if info.device_type == DeviceType::Cpu {
        println!("# This driver runs on the CPU, so its times say nothing about a GPU.");
    }
    println!("# {:32}{:>10}{:>12}{:>12}{:>9}", "row", "MB", "µs", "copy µs", "of copy");

    let mut shares = Vec::new();
    for row in &rows {
        // WGSL has no bfloat16, so that row runs in the type of the same size.
        let timing = match row.dtype.as_str() {
            "float32" => run(&gpu, &clock, row, |cell| cell),
            "float16" | "bfloat16" => run(&gpu, &clock, row, f16::from_f32),
            other => Err(Error::Unsupported(other.into()).into()),
        };
        match timing {
            Ok(Timing { megabytes, micros, copy_micros }) => {
                let share = 100.0 * copy_micros / micros;
                println!("{:34}{megabytes:10.2}{micros:12.1}{copy_micros:12.1}{share:8.0}%", row.name);
                shares.extend((megabytes > LARGE_MEGABYTES).then_some((share, &row.name)));
            }
            Err(error) if matches!(error.downcast_ref(), Some(Error::Unsupported(_))) => {
                println!("# {}: {error}", row.name);
            }
            Err(error) => return Err(format!("{}: {error}", row.name).into()),
        }
    }
    if let Some((share, name)) = shares.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
        println!("# Of the rows above {LARGE_MEGABYTES} MB, {name} has the least of the copy's bandwidth: {share:.0}%");
    }
    Ok(())
}

fn run<T: Element + Pod + Into<f64>>(gpu: &Gpu, clock: &Clock, row: &Row, of: fn(f32) -> T) -> Result<Timing> {
    let (plan, cpu) = (gpu.plan::<T>(&row.pool, &row.layout)?, row.pool.plan::<T>(&row.layout)?);
    let (inputs, outputs, mut rng) = (row.layout.len(), plan.output_layout().len(), fastrand::Rng::with_seed(0));
    let mut random = |len: usize| (0..len).map(|_| of(rng.f32() * 4.0 - 2.0)).collect::<Vec<T>>();
    let (x, dy) = (random(inputs), random(outputs));
    let (input, upstream) = (gpu.upload(&x)?, gpu.upload(&dy)?);
    let (output, gradient) = (gpu.allocate::<T>(outputs)?, gpu.allocate::<T>(inputs)?);
    let picks = gpu.allocate::<u8>(if row.indices { outputs * size_of::<i64>() } else { plan.saved_bytes() })?;

    let (mut y, mut dx, mut indices, mut saved) = (dy.clone(), x.clone(), vec![0; outputs], Picks::new());
    let (mut args, mut cpu_args) = (Args::new(&input, &output), ndpool::Args::new(&x, &mut y));
    if row.indices {
        (args, cpu_args) = (args.indices(&picks), cpu_args.indices(&mut indices));
    } else if row.train {
        (args, cpu_args) = (args.saving(&picks), cpu_args.saving(&mut saved));
    }
    if row.fractional {
        (args, cpu_args) = (args.seed(1), cpu_args.seed(1));
    }
    let backward = BackwardArgs::new(&upstream, &gradient).input(&input).saved(&picks);
    let step = |encoder: &mut CommandEncoder| {
        plan.record(encoder, args)?;
        if row.train { plan.record_backward(encoder, backward) } else { Ok(()) }
    };

    gpu.submit(step)?;
    cpu.run(cpu_args, &mut Scratch::new())?;
    check(gpu, "result", &output, &y)?;
    if row.indices && gpu.download::<i64>(&picks, outputs)? != indices {
        return Err("the indices are not the CPU's".into());
    }
    if row.train {
        cpu.backward(ndpool::BackwardArgs::new(&dy, &mut dx).input(&x).saved(&saved), &mut Scratch::new())?;
        check(gpu, "gradient", &gradient, &dx)?;
    }

    // A copy of half of that reads and writes as much.
    let bytes = row.least_traffic(outputs, size_of::<T>());
    let (from, to) = (gpu.upload(&random(bytes / 2 / size_of::<T>()))?, gpu.allocate::<u8>(bytes / 2)?);
    let copy_micros = clock.micros(|encoder| {
        encoder.copy_buffer_to_buffer(&from, 0, &to, 0, None);
        Ok(())
    })?;
    Ok(Timing { megabytes: bytes as f64 / 1e6, micros: clock.micros(step)?, copy_micros })
}

fn check<T: Pod + Into<f64>>(gpu: &Gpu, name: &str, buffer: &Buffer, want: &[T]) -> Result<()> {
    let tolerance = if size_of::<T>() == 2 { 1e-3 } else { 1e-5 };
    let close = |(got, want): (f64, f64)| (got - want).abs() <= tolerance * want.abs().max(1.0);
    let got = gpu.download::<T>(buffer, want.len())?;
    let mut pairs = got.into_iter().zip(want).map(|(got, &want)| (got.into(), want.into())).enumerate();
    match pairs.find(|&(_, pair)| !close(pair)) {
        Some((at, (got, want))) => Err(format!("cell {at} of the {name} is {got}, but on the CPU {want}").into()),
        None => Ok(()),
    }
}
