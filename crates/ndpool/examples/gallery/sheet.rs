//! A grid of labelled pictures.

use crate::picture::Picture;
use embedded_graphics::mono_font::{MonoTextStyle, ascii::FONT_8X13};
use embedded_graphics::pixelcolor::BinaryColor;
use embedded_graphics::prelude::*;
use embedded_graphics::text::Text;
use image::{Rgb, RgbImage, imageops};
use ndpool::{Pool, Window};
use std::convert::Infallible;

/// The width and height of a picture, in pixels.
pub const PANEL: (usize, usize) = (240, 180);
const COLUMNS: usize = 7;
const ROWS: usize = 3;
const MARGIN: usize = 6;
const LABEL: usize = 22;

/// Scales a picture to fit this width and height, and keeps its proportions.
pub fn fitted(picture: &Picture, frame: (usize, usize)) -> ndpool::Result<Picture> {
    let (height, width, _) = picture.dim();
    let scale = (frame.0 as f32 / width as f32).min(frame.1 as f32 / height as f32);
    let size = [height, width].map(|side| ((side as f32 * scale) as usize).max(1));
    Pool::mean(Window::adaptive(size)).axes([0, 1]).forward(picture)
}

pub struct Sheet {
    pub image: RgbImage,
    panels: usize,
}

impl Sheet {
    pub fn new() -> Self {
        let (width, height) = (COLUMNS * (PANEL.0 + MARGIN) + MARGIN, ROWS * (PANEL.1 + LABEL) + MARGIN);
        Self { image: RgbImage::from_pixel(width as u32, height as u32, Rgb([255; 3])), panels: 0 }
    }

    /// Scales a picture to fit the next panel.
    pub fn add(&mut self, label: &str, picture: &Picture) -> ndpool::Result<()> {
        let left = self.panels % COLUMNS * (PANEL.0 + MARGIN) + MARGIN;
        let top = self.panels / COLUMNS * (PANEL.1 + LABEL) + LABEL;
        self.panels += 1;

        let fitted = fitted(picture, PANEL)?;
        let (height, width, _) = fitted.dim();
        let pixel = |x, y| Rgb([0, 1, 2].map(|channel| (fitted[[y as usize, x as usize, channel]] * 255.0) as u8));
        let panel = RgbImage::from_fn(width as u32, height as u32, pixel);
        imageops::replace(&mut self.image, &panel, left as i64, top as i64);

        let style = MonoTextStyle::new(&FONT_8X13, BinaryColor::On);
        let Ok(_) = Text::new(label, Point::new(left as i32, top as i32 - 5), style).draw(self);
        Ok(())
    }
}

impl OriginDimensions for Sheet {
    fn size(&self) -> Size {
        self.image.dimensions().into()
    }
}

impl DrawTarget for Sheet {
    type Color = BinaryColor;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<BinaryColor>>>(&mut self, pixels: I) -> Result<(), Infallible> {
        pixels.into_iter().for_each(|Pixel(at, _)| self.image.put_pixel(at.x as u32, at.y as u32, Rgb([0; 3])));
        Ok(())
    }
}
