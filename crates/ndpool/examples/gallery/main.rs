//! Pools a photograph in many ways, times each, and writes a labelled contact sheet to `gallery.png`.
//!
//! ```text
//! cargo run --release --example gallery [PHOTO]
//! ```

mod picture;
mod sheet;

use ndpool::ndarray::{Array, Array2, Array3, Array4, Axis, Dimension, array, s};
use ndpool::{Operands, Padding, Pool, Pyramid, Regions, Unpool, Window};
use picture::Picture;
use sheet::{PANEL, Sheet, fitted};
use std::error::Error;
use std::time::{Duration, Instant};

const SHEET: &str = "gallery.png";

/// A result, of which the gallery counts the bytes written.
trait Written {
    fn bytes(&self) -> usize;
}

impl<T, D: Dimension> Written for Array<T, D> {
    fn bytes(&self) -> usize {
        self.len() * size_of::<T>()
    }
}

impl<T: Written> Written for Vec<T> {
    fn bytes(&self) -> usize {
        self.iter().map(T::bytes).sum()
    }
}

/// Prints the least time of the runs that fit in a tenth of a second, and adds what `draw` makes of the result.
fn show<R: Written>(
    sheet: &mut Sheet,
    label: &str,
    input: &impl Written,
    operator: impl Fn() -> ndpool::Result<R>,
    draw: impl FnOnce(R) -> Picture,
) -> ndpool::Result<()> {
    let (began, mut best) = (Instant::now(), f64::MAX);
    loop {
        let start = Instant::now();
        let result = operator()?;
        best = best.min(start.elapsed().as_secs_f64());
        if began.elapsed() > Duration::from_millis(100) {
            let speed = (input.bytes() + result.bytes()) as f64 / best / 1e9;
            println!("{label:30} {:8.3} ms {speed:6.1} GB/s", best * 1e3);
            return sheet.add(label, &draw(result));
        }
    }
}

fn blocks(side: usize) -> Window {
    Window::sliding([side]).ceil_mode(true)
}

/// A window on every pixel, as a filter has.
fn centred(window: Window) -> Window {
    window.stride([1]).padding(Padding::Same)
}

/// Windows that lie side by side, and so shrink the picture.
fn downsampling(sheet: &mut Sheet, x: &Picture) -> ndpool::Result<()> {
    for (label, pool) in [
        ("max of blocks", Pool::max(blocks(24))),
        ("min of blocks", Pool::min(blocks(24))),
        ("mean of blocks", Pool::mean(blocks(24))),
        ("a random draw in each block", Pool::stochastic(blocks(24)).training(true)),
    ] {
        let pool = pool.axes([0, 1]);
        show(sheet, label, x, || pool.forward(x), |y| y)?;
    }
    let pyramid = Pyramid::new(Pool::mean(Window::sliding([2, 2])).axes([0, 1])).levels(5);
    show(sheet, "a pyramid of means", x, || pyramid.forward(x), |levels| picture::shelved(&levels))
}

/// Windows that overlap, and so keep the picture's size.
fn filters(sheet: &mut Sheet, x: &Picture) -> ndpool::Result<()> {
    let square = |side| centred(Window::sliding([side]));
    let disk = Array2::from_shape_fn((41, 41), |(row, column)| (row as f32 - 20.0).hypot(column as f32 - 20.0) < 20.5);
    for (label, pool, gain) in [
        ("max in a square", Pool::max(square(41)), 1.0),
        ("max in a disk", Pool::max(centred(Window::footprint(&disk))), 1.0),
        ("median", Pool::median(square(15)), 1.0),
        ("standard deviation", Pool::std(square(9)), 4.0),
    ] {
        let pool = pool.axes([0, 1]);
        show(sheet, label, x, || pool.forward(x), |y| y * gain)?;
    }
    let (weighted, relief) = (Pool::weighted(square(3)), array![[2.0, 1.0, 0.0], [1.0, 0.0, -1.0], [0.0, -1.0, -2.0]]);
    let weighted = weighted.axes([0, 1]);
    show(sheet, "weighted sum", x, || weighted.forward(Operands::new(x).weights(&relief)), |y| y + 0.5)?;
    let bell: Vec<f64> = (-24..=24).map(|tap| (f64::from(tap * tap) / -128.0).exp()).collect();
    let blur = Pool::mean(square(bell.len())).axes([0, 1]);
    show(sheet, "Gaussian blur", x, || blur.forward(Operands::new(x).axis_weights([&bell; 2])), |y| y)?;

    // On a small copy, where single pixels can be seen.
    let small = fitted(x, (PANEL.0 / 3, PANEL.1 / 3))?;
    let there_and_back = || {
        let (values, indices) = Pool::max(blocks(2)).axes([0, 1]).forward_with_indices(&small)?;
        Unpool::new(blocks(2)).axes([0, 1]).forward(&values, &indices)
    };
    show(sheet, "max, then unpooled", &small, there_and_back, |y| y)
}

/// Windows that depend on a second array: labels, a mask or boxes.
fn annotations(sheet: &mut Sheet, x: &Picture) -> ndpool::Result<()> {
    let (height, width, _) = x.dim();

    let labels = picture::labels(x);
    sheet.add("labels", &picture::coloured(&labels))?;
    let mode = Pool::mode(blocks(24)).axes([0, 1]);
    show(sheet, "mode of blocks", &labels, || mode.forward(&labels), |y| picture::coloured(&y))?;

    let mask = Array3::from_shape_fn((height, width, 1), |(row, column, _)| (row + column / 3) % 64 >= 24);
    let striped = x * &mask.mapv(f32::from);
    sheet.add("a mask hides stripes", &striped)?;
    let mean = Pool::mean(centred(Window::sliding([25]))).axes([0, 1]);
    show(sheet, "mean of what is not hidden", x, || mean.forward(Operands::new(&striped).mask(&mask)), |y| y)?;
    let count = Pool::count(centred(Window::sliding([25]))).axes([0, 1]);
    let counted = || count.forward_as::<i64, _>(Operands::new(x).mask(&mask));
    show(sheet, "count of what is not hidden", x, counted, |y| y.mapv(|cells| cells as f32 / 625.0))?;

    let brightness = Pool::max(Window::global()).axes([2]).forward(x)?.mapv(|most| (12.0 * most).exp());
    let glow = Pool::mean(centred(Window::sliding([41]))).axes([0, 1]);
    show(sheet, "mean, weighted by brightness", x, || glow.forward(Operands::new(x).cell_weights(&brightness)), |y| y)?;

    let shares = array![[0.0, 0.12, 0.48, 0.42, 0.88], [0.0, 0.66, 0.08, 0.88, 0.38], [0.0, 0.44, 0.54, 0.96, 0.94]];
    let boxes = shares * array![0, width, height, width, height].mapv(|side| side as f32);
    sheet.add("boxes", &picture::outlined(x, boxes.slice(s![.., 1..])))?;
    let batch = x.view().permuted_axes([2, 0, 1]).insert_axis(Axis(0));
    let side_by_side = |crops: Array4<f32>| {
        picture::shelved(&crops.outer_iter().map(|crop| crop.permuted_axes([1, 2, 0]).to_owned()).collect::<Vec<_>>())
    };
    show(sheet, "RoI align of the boxes", x, || Regions::align([21, 21]).forward(&batch, &boxes), side_by_side)
}

fn run() -> Result<(), Box<dyn Error>> {
    let x = match std::env::args_os().nth(1) {
        Some(path) => {
            picture::load(path.as_ref()).map_err(|error| format!("cannot read {}: {error}", path.display()))?
        }
        None => picture::landscape(),
    };
    println!("{:?} cells of f32, {} threads, {}", x.shape(), ndpool::num_threads()?, ndpool::simd_level()?);
    let mut sheet = Sheet::new();
    sheet.add("input", &x)?;
    downsampling(&mut sheet, &x)?;
    filters(&mut sheet, &x)?;
    annotations(&mut sheet, &x)?;
    sheet.image.save(SHEET).map_err(|error| format!("cannot write {SHEET}: {error}"))?;
    println!("wrote {SHEET}");
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
