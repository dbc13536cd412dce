"""A seed gives the same pixels under every OpenCV that the package accepts.

The digests were taken under OpenCV 5.1. `.ci/colab` also runs this file under OpenCV 4.
"""

import hashlib

import cv2
import numpy as np
import pytest

from data_builders.drawings.generator import drawing
from data_builders.pgm import drawing as pgm_drawing
from data_builders.pgm.generator import PgmGenerator
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, RANDOM
from scl_jax.core.panels import resize


def raven(layouts=LAYOUTS, count=4, **options):
    generator = RavenGenerator(**options)
    return [generator.panels(generator.problem(x, k), k) for x in layouts for k in range(count)]


def pgm():
    return [pgm_drawing.draw(PgmGenerator().problem(k).scenes) for k in range(20)]


def resized_files():
    rng = np.random.RandomState(0)
    files = [rng.randint(256, size=(2, side, side)).astype(np.uint8) for side in (48, 160, 224)]
    return [resize(panels, side) for panels in files for side in (32, 80, 96, 160)]


KINDS = {
    "raven": (raven, "dd99a99b688de083"),
    "mesh": (lambda: raven(mesh=True), "450cb23692943c91"),
    "random layouts": (lambda: raven([RANDOM], 20), "6660cb0045deb0f8"),
    "appearance": (lambda: raven(appearance=("all",)), "9cf4be31cbb277c7"),
    "varied": (lambda: raven(varied=True), "b92165e844a6326e"),
    "pgm": (pgm, "57b5e34078afa416"),
    "drawings": (lambda: [drawing(0, k)["panels"] for k in range(100)], "25c0dc51e32aa86d"),
    "resized files": (resized_files, "31dafc2575e89505"),
}


def digest(arrays):
    return hashlib.sha256(b"".join(x.tobytes() for x in arrays)).hexdigest()[:16]


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_gives_the_pixels_of_opencv_5(kind):
    if kind == "varied" and "AVX2" not in cv2.ipp.getIppVersion():
        pytest.skip("OpenCV's bicubic enlargement, in `coarse`, rounds otherwise on this processor")
    draw, expected = KINDS[kind]
    assert digest(draw()) == expected


def test_shapes_are_turned_without_the_call_that_differs_between_releases(monkeypatch):
    monkeypatch.delattr(cv2, "warpAffine")
    (panels,) = raven([RANDOM], 1, seed=12345)  # Its slots are new, so that no sprite is cached.
    assert digest([panels]) == "382231dfced4f0c5"
