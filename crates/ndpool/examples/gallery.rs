//! Pools a photograph with each operator, times each, and writes a labelled contact sheet to `gallery.png`.
//!
//! ```text
//! cargo run --release --example gallery [PHOTO]
//! ```

use embedded_graphics::mono_font::{MonoTextStyle, ascii::FONT_8X13};
use embedded_graphics::pixelcolor::BinaryColor;
use embedded_graphics::prelude::*;
use embedded_graphics::text::Text;
use image::{DynamicImage, ImageDecoder, ImageReader, Rgb, RgbImage, imageops};
use ndarray::{Array3, Axis, array, s};
use ndpool::{Bins, Operands, Padding, Pool, Reduction, Regions, Unpool, Window};
use std::convert::Infallible;
use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

/// Height, width and colour, from 0 to 1.
type Picture = Array3<f32>;
type Operator<'a> = Box<dyn Fn() -> ndpool::Result<Picture> + 'a>;

const SHEET: &str = "gallery.png";
const COLUMNS: u32 = 4;
/// A panel's picture, and the room for its label, in pixels.
const PANEL: (u32, u32) = (384, 288);
const LABEL: u32 = 24;

fn operators(x: &Picture) -> Vec<(&'static str, Operator<'_>)> {
    let blocks = || Window::sliding([8]).ceil_mode(true);
    let around = |size| Window::sliding([size]).stride([1]).padding(Padding::Same);
    let plain = |pool: Pool| Box::new(move || pool.clone().axes([0, 1]).forward(x)) as Operator<'_>;
    let seeded =
        |pool: Pool| Box::new(move || pool.clone().axes([0, 1]).forward(Operands::new(x).seed(1))) as Operator<'_>;
    let edges = array![[0.0, -4.0, 0.0], [-4.0, 16.0, -4.0], [0.0, -4.0, 0.0]];
    let (height, width, _) = x.dim();
    let middle = |regions: Regions| {
        let boxes = array![[0, width / 4, height / 4, 3 * width / 4, 3 * height / 4]].mapv(|at| at as f64);
        let batch = x.view().permuted_axes([2, 0, 1]).insert_axis(Axis(0));
        Box::new(move || Ok(regions.forward(&batch, &boxes)?.remove_axis(Axis(0)).permuted_axes([1, 2, 0])))
            as Operator<'_>
    };
    vec![
        ("max 8x8", plain(Pool::max(blocks()))),
        ("min 8x8", plain(Pool::min(blocks()))),
        ("mean 8x8", plain(Pool::mean(blocks()))),
        ("sum 8x8", plain(Pool::sum(blocks()))),
        ("max 15x15, stride 1", plain(Pool::max(around(15)))),
        ("mean 31x31, stride 1", plain(Pool::mean(around(31)))),
        ("median 9x9, stride 1", plain(Pool::median(around(9)))),
        ("adaptive mean to 12x16", plain(Pool::mean(Window::adaptive([12, 16])))),
        ("area mean to 45x60", plain(Pool::mean(Window::adaptive([45, 60]).bins(Bins::Area)))),
        ("RoI align of the middle, 24x32", middle(Regions::align([24, 32]))),
        ("RoI pool of the middle, 24x32", middle(Regions::pool([24, 32]))),
        ("std 7x7, stride 1", plain(Pool::new(Reduction::Std, around(7)))),
        ("lp 8x8, p = 2", plain(Pool::lp(blocks()))),
        ("gem 8x8, p = 3", plain(Pool::gem(blocks()))),
        (
            "weighted 3x3, stride 1",
            Box::new(move || Pool::weighted(around(3)).axes([0, 1]).forward(Operands::new(x).weights(&edges))),
        ),
        ("stochastic 8x8, training", seeded(Pool::stochastic(blocks()).training(true))),
        (
            "fractional max, ratio 0.3",
            seeded(Pool::max(Window::fractional_ratio([height.min(2), width.min(2)], [0.3]))),
        ),
        (
            "spatial pyramid 1, 2, 8: last level",
            Box::new(move || {
                let bins = Pool::mean(Window::spatial_pyramid([1, 2, 8])).axes([0, 1]).forward(x)?;
                Ok(bins.slice(s![5.., .., ..]).to_shape((8, 8, 3)).expect("the level has 64 bins").into_owned())
            }),
        ),
        (
            "max 8x8, then unpooled",
            Box::new(move || {
                let (values, indices) = Pool::max(blocks()).axes([0, 1]).forward_with_indices(x)?;
                Unpool::new(blocks()).axes([0, 1]).output_size([height, width]).forward(&values, &indices)
            }),
        ),
        (
            "max 15x15, then its gradient",
            Box::new(move || {
                let (values, saved) = Pool::max(around(15)).axes([0, 1]).forward_saving(x)?;
                Ok(saved.backward(&values)?.input)
            }),
        ),
    ]
}

/// Colour ramps, rings that grow ever finer, and specks for a maximum and a minimum to find.
fn test_chart() -> Picture {
    Array3::from_shape_fn((768, 1024, 3), |(row, column, colour)| {
        let (y, x) = (row as f32 / 768.0, column as f32 / 1024.0);
        let radius = (row as f32 - 384.0).hypot(column as f32 - 512.0);
        match (row % 96, column % 128) {
            _ if radius < 260.0 => 0.5 + 0.45 * (radius * radius / 600.0).cos(),
            (20..24, 20..24) => 1.0,
            (68..72, 84..88) => 0.0,
            _ => 0.1 + 0.7 * [x, y, 1.0 - x][colour],
        }
    })
}

fn load(path: &Path) -> Result<Picture, Box<dyn Error>> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    Ok(Array3::from_shape_vec((photo.height() as usize, photo.width() as usize, 3), photo.into_rgb32f().into_raw())?)
}

/// The result, and the least time of the runs that fit in a tenth of a second.
fn time(operator: &Operator<'_>) -> ndpool::Result<(Picture, Duration)> {
    let (began, mut best) = (Instant::now(), Duration::MAX);
    loop {
        let start = Instant::now();
        let result = operator()?;
        best = best.min(start.elapsed());
        if began.elapsed() > Duration::from_millis(100) {
            return Ok((result, best));
        }
    }
}

struct Sheet(RgbImage);

impl Sheet {
    fn add(&mut self, place: u32, label: &str, picture: &Picture) -> ndpool::Result<()> {
        let (left, top) = (place % COLUMNS * (PANEL.0 + 8) + 8, place / COLUMNS * (PANEL.1 + LABEL + 8) + LABEL);
        let (height, width, _) = picture.dim();
        let scale = (PANEL.0 as f32 / width as f32).min(PANEL.1 as f32 / height as f32);
        let [height, width] = [height, width].map(|side| ((side as f32 * scale) as usize).max(1));
        let fitted = Pool::mean(Window::adaptive([height, width])).axes([0, 1]).forward(picture)?;
        // Sums are brighter than white, and sparse results darker than they deserve.
        let white = Pool::max(Window::global()).axes([0, 1, 2]).forward(&fitted)?[[0, 0, 0]];
        let pixel =
            |x, y| Rgb(std::array::from_fn(|colour| (fitted[[y as usize, x as usize, colour]] / white * 255.0) as u8));
        imageops::replace(&mut self.0, &RgbImage::from_fn(width as u32, height as u32, pixel), left.into(), top.into());
        let style = MonoTextStyle::new(&FONT_8X13, BinaryColor::On);
        let Ok(_) = Text::new(label, Point::new(left as i32, top as i32 - 6), style).draw(self);
        Ok(())
    }
}

impl OriginDimensions for Sheet {
    fn size(&self) -> Size {
        self.0.dimensions().into()
    }
}

impl DrawTarget for Sheet {
    type Color = BinaryColor;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<BinaryColor>>>(&mut self, pixels: I) -> Result<(), Infallible> {
        pixels.into_iter().for_each(|Pixel(at, _)| self.0.put_pixel(at.x as u32, at.y as u32, Rgb([0; 3])));
        Ok(())
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let picture = match std::env::args_os().nth(1) {
        Some(path) => load(path.as_ref()).map_err(|error| format!("cannot read {}: {error}", path.display()))?,
        None => test_chart(),
    };
    let (operators, level) = (operators(&picture), ndpool::simd_level()?);
    let rows = (operators.len() as u32 + 1).div_ceil(COLUMNS);
    let mut sheet =
        Sheet(RgbImage::from_pixel(COLUMNS * (PANEL.0 + 8) + 8, rows * (PANEL.1 + LABEL + 8), Rgb([255; 3])));
    sheet.add(0, "input", &picture)?;

    println!("{:?} cells of f32, on {} threads", picture.shape(), ndpool::num_threads()?);
    for (place, (label, operator)) in (1..).zip(&operators) {
        let (result, time) = time(operator)?;
        let speed = ((picture.len() + result.len()) * size_of::<f32>()) as f64 / time.as_secs_f64() / 1e9;
        println!("{label:36} {:8.3} ms {speed:6.1} GB/s  {level}", time.as_secs_f64() * 1e3);
        sheet.add(place, label, &result)?;
    }
    sheet.0.save(SHEET).map_err(|error| format!("cannot write {SHEET}: {error}"))?;
    println!("wrote {SHEET}");
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
