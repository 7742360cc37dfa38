"""Whole programs for SciPy, scikit-image and xarray, on one thread, without `ndpool.enable()` and with it."""

import numpy as np
import xarray as xr
from common import race
from scipy import ndimage, signal
from skimage import color, data, exposure, feature, filters, measure, morphology, segmentation

import ndpool

rng = np.random.default_rng(0)


def count_coins(coins):
    flat = morphology.white_tophat(filters.median(coins, morphology.disk(2)), morphology.disk(30))
    found = morphology.closing(flat > filters.threshold_otsu(flat), morphology.disk(3))
    return measure.label(segmentation.clear_border(found))


def find_stars(sky):
    return feature.blob_log(sky, max_sigma=12, num_sigma=8, threshold=0.1)


def trace_vessels(eye):
    ridges = filters.frangi(eye, sigmas=(1, 2, 4))
    return morphology.skeletonize(ridges > filters.threshold_local(ridges, 31, offset=-0.01))


def outline(photo):
    return feature.canny(exposure.rescale_intensity(filters.unsharp_mask(photo, 3)), 2)


def split_regions(photo):
    steepness = filters.rank.gradient(filters.rank.median(photo, morphology.disk(3)), morphology.disk(3))
    return segmentation.watershed(steepness, measure.label(steepness < 8))


def read_page(page):
    clean = signal.medfilt2d(page, 3)
    return morphology.opening(clean < filters.rank.mean(clean, np.ones((31, 31))) * 0.9)


def measure_relief(heights):
    ground = ndimage.grey_opening(ndimage.median_filter(heights, 3), 25)
    return measure.block_reduce(ndimage.gaussian_gradient_magnitude(ground, 2), 4, np.max)


def summarise_weather(heat):
    hottest_week = heat.rolling(time=7).mean().resample(time="YS").max()
    return (hottest_week - heat.resample(time="MS").mean().mean("time")).coarsen(lat=3, lon=3).mean()


def programs():
    days = xr.date_range("2001", "2006-12-31")
    heat = xr.DataArray(rng.normal(288, 8, (len(days), 45, 90)).astype("f4"), {"time": days}, ("time", "lat", "lon"))
    for name, program, given in [
        ("count coins", count_coins, np.tile(data.coins(), (2, 2))),
        ("find stars", find_stars, color.rgb2gray(data.hubble_deep_field()[:600, :600])),
        ("trace vessels", trace_vessels, color.rgb2gray(data.retina()[400:1000, 400:1000])),
        ("sharpen and outline", outline, np.tile(data.camera(), (2, 2))),
        ("split into regions", split_regions, data.camera()),
        ("binarise a page", read_page, np.tile(data.page(), (5, 3))),
        ("slope of the ground", measure_relief, rng.normal(size=(1500, 1500)).cumsum(0).astype("f4")),
        ("summarise weather", summarise_weather, heat),
    ]:

        def plain(program=program, given=given):
            return program(given)

        ours = ndpool.enabled()(plain)
        np.testing.assert_allclose(ours(), plain(), rtol=0, atol=1e-3 if program is summarise_weather else 0)
        yield name, "unchanged", ours, plain


if __name__ == "__main__":
    ndpool.set_num_threads(1)
    # flox would make xarray's resampling slower here.
    with xr.set_options(use_flox=False):
        race(programs)
