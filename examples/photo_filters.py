"""Runs scikit-image on a photograph, unchanged, before and after `ndpool.ndimage.enable()`.

python examples/photo_filters.py [PHOTO]
"""

import sys
import time

import numpy as np
import skimage
from PIL import Image, ImageOps

import ndpool.ndimage

SIDE = 2048


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def main():
    if sys.argv[1:]:
        photo = np.asarray(ImageOps.exif_transpose(Image.open(sys.argv[1])).convert("RGB"))
    else:
        photo = skimage.data.astronaut()
    image = skimage.img_as_uint(skimage.transform.resize(skimage.color.rgb2gray(photo), (SIDE, SIDE)))
    footprint = skimage.morphology.disk(7)

    print(f"{SIDE}x{SIDE} uint16, with a disk of radius 7")
    for function in skimage.morphology.white_tophat, skimage.morphology.opening, skimage.filters.median:
        want, before = timed(function, image, footprint)
        with ndpool.ndimage.enabled():
            got, after = timed(function, image, footprint)
        if not np.array_equal(got, want):
            sys.exit(f"{function.__name__} gave another result")
        print(f"{function.__name__:14}{before * 1e3:8.0f} ms, then {after * 1e3:4.0f} ms: {before / after:.0f} times")


if __name__ == "__main__":
    main()
