//! The pictures that the gallery pools, and those that it makes of results.

use image::{DynamicImage, ImageDecoder, ImageReader};
use ndpool::ndarray::{Array2, Array3, ArrayView2, Axis, s};
use std::error::Error;
use std::path::Path;

/// Height, width and colour, from 0 to 1.
pub type Picture = Array3<f32>;

pub fn load(path: &Path) -> Result<Picture, Box<dyn Error>> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    Ok(Array3::from_shape_vec((photo.height() as usize, photo.width() as usize, 3), photo.into_rgb32f().into_raw())?)
}

/// Hills at dusk, with stars for a maximum to find and a median to remove, and a fence for a minimum.
pub fn landscape() -> Picture {
    let mut rng = fastrand::Rng::with_seed(3);
    let stars: Vec<_> = (0..28).map(|_| (rng.f32() * 960.0, rng.f32() * 300.0)).collect();
    let colour = |x: f32, y: f32| {
        let is_within = |(left, top): (f32, f32), radius: f32| (x - left).hypot(y - top) < radius;
        let (near_hill, far_hill) = (580.0 + 35.0 * (x / 170.0).cos(), 450.0 + 55.0 * (x / 110.0 + 1.0).sin());
        let is_fence = x > 480.0 && (near_hill - 40.0..near_hill + 20.0).contains(&y) && x % 56.0 < 7.0;
        match ((x - 260.0).abs(), y) {
            (..26.0, 510.0..560.0) => [1.0, 0.85, 0.3],
            (..85.0, 480.0..610.0) => [0.75, 0.2, 0.2],
            (across, ..480.0) if across < 1.2 * (y - 385.0) => [0.25, 0.12, 0.15],
            _ if is_fence => [0.1, 0.07, 0.05],
            _ if y > near_hill => [0.3, 0.62, 0.3],
            _ if y > far_hill => [0.15, 0.4, 0.42],
            _ if is_within((740.0, 165.0), 70.0) => [1.0, 0.93, 0.7],
            _ if stars.iter().any(|&star| is_within(star, 5.0)) => [1.0; 3],
            _ => [0.08 + 0.9 * (y / 505.0).powi(2), 0.12 + 0.37 * y / 505.0, 0.38],
        }
    };
    painted((720, 960), |(row, column)| colour(column as f32, row as f32))
}

fn painted(shape: (usize, usize), colour: impl Fn((usize, usize)) -> [f32; 3]) -> Picture {
    let pixels = Array2::from_shape_fn(shape, colour);
    Array3::from_shape_fn((shape.0, shape.1, 3), |(row, column, channel)| pixels[[row, column]][channel])
}

/// A crude segmentation: a bit for each channel that is bright.
pub fn labels(picture: &Picture) -> Array2<u8> {
    picture.map_axis(Axis(2), |pixel| pixel.fold(0, |label, &channel| 2 * label + u8::from(channel > 0.39)))
}

pub fn coloured(labels: &Array2<u8>) -> Picture {
    painted(labels.dim(), |at| [4, 2, 1].map(|bit| if labels[at] & bit == 0 { 0.25 } else { 0.85 }))
}

/// The picture with a white line around each box, which is a row of left, top, right and bottom.
pub fn outlined(picture: &Picture, boxes: ArrayView2<f32>) -> Picture {
    let half_line = picture.dim().1 as f32 / 240.0;
    Array3::from_shape_fn(picture.dim(), |at| {
        let (x, y) = (at.1 as f32, at.0 as f32);
        let mut outside = boxes.outer_iter().map(|to| (to[0] - x).max(to[1] - y).max(x - to[2]).max(y - to[3]));
        if outside.any(|distance| distance.abs() < half_line) { 1.0 } else { picture[at] }
    })
}

/// The first picture, with the others in a row below it.
pub fn shelved(pictures: &[Picture]) -> Picture {
    let (first, rest) = pictures.split_first().expect("there is a picture");
    let gap = first.dim().1 / 50 + 1;
    let width = first.dim().1.max(rest.iter().map(|picture| picture.dim().1 + gap).sum());
    let height = first.dim().0 + gap + rest.iter().map(|picture| picture.dim().0).max().unwrap_or(0);
    let mut shelf = Array3::ones((height, width, 3));
    let mut put = |picture: &Picture, top: usize, left: usize| {
        shelf.slice_mut(s![top..top + picture.dim().0, left..left + picture.dim().1, ..]).assign(picture);
        left + picture.dim().1 + gap
    };
    put(first, 0, 0);
    rest.iter().fold(0, |left, picture| put(picture, first.dim().0 + gap, left));
    shelf
}
