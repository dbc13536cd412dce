"""Each model's scores and each generator's problems are what they were when it was added.

`stored/v1/outputs.json` holds them. A new model adds an entry, and no entry is ever changed.
"""

import hashlib
import json
import zlib

import jax
import numpy as np
import pytest
from reference_data import ROOT

import scl_jax
from data_builders.can import scan
from data_builders.pgm import drawing as pgm_drawing
from data_builders.pgm.generator import PgmGenerator
from data_builders.raven.generator import RavenGenerator
from data_builders.raven.layouts import LAYOUTS, RANDOM
from scl_jax.core.panels import resize
from scl_jax.models import MODELS, SCLObjects, SCLOpen
from scl_jax.models.registry import build
from scl_jax.models.scl_objects.detector import Detector
from scl_jax.models.scl_open.views import find_views
from scl_jax.runtime import machine
from scl_jax.storage.weights import find_weights

PINNED = json.loads((ROOT / "tests/stored/v1/outputs.json").read_text())
TOKENS = np.array([[4, 5, 6, 0]], np.int32)


def discs():
    """Returns 16 panels, each with up to four grey discs."""
    rng, panels = np.random.RandomState(0), np.full((16, 160, 160), 255, np.uint8)
    rows, columns = np.indices((160, 160))
    for panel in panels:
        for slot in rng.permutation(4)[: rng.randint(1, 5)]:
            distance = np.hypot(rows - 40 - slot // 2 * 80, columns - 40 - slot % 2 * 80)
            radius = rng.randint(12, 36)
            panel[distance < radius] = 0
            panel[distance < radius - 3] = rng.randint(256)
    return panels


def scores(settings):
    """Returns a model's outputs for one problem, with weights that depend on their names."""
    model = build(json.loads(settings))
    if isinstance(model, SCLOpen):  # The shipped weights mean something only with these views.
        return scl_jax.load("open", brief=True).weigh(find_views(discs(), 8), model.geometry).scores
    if hasattr(model, "labels"):
        model, inputs = model.clone(tokens=8, labels=8), (TOKENS,)
    elif hasattr(model, "tokens"):
        model, inputs = model.clone(tokens=8), (TOKENS, TOKENS[:, :1])
    elif isinstance(model, (SCLObjects, Detector)):
        inputs = (discs()[None] if isinstance(model, SCLObjects) else discs()[:1],)
    else:  # Not drawn by OpenCV, whose versions round differently.
        rng = np.random.RandomState(0)
        ink = rng.rand(1, 16, 8, 8) * (rng.rand(1, 16, 8, 8) < rng.rand(1, 16, 1, 1))
        inputs = (np.uint8(255 - 255 * np.kron(ink, np.ones((4, 4)))),)

    def weight(path, x):
        rng = np.random.RandomState(zlib.crc32(jax.tree_util.keystr(path).encode()))
        spread = np.prod(x.shape[:-1]) ** -0.5 if x.ndim > 1 else 0.1
        return np.float32((path[-1].key in ("var", "scale")) + spread * rng.randn(*x.shape))

    variables = jax.tree.map_with_path(
        weight, jax.eval_shape(model.init, jax.random.key(0), *inputs)
    )
    if isinstance(model, SCLObjects):  # This also pins the shipped detector.
        variables["pretrained"]["detector"] = find_weights("detector").variables
    outputs = machine.jit(model.apply, brief=True)(variables, *inputs)
    if isinstance(model, Detector):
        outputs = outputs[0, :, ::10, ::10]
    return np.ravel(jax.tree.leaves(outputs)[0]).astype(float)


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def generated(settings):
    """Returns a digest of some problems in symbols, and the mean grey of the last one's panels."""
    options = json.loads(settings)
    if options.pop("name") == "pgm":
        problems = [PgmGenerator(**options).problem(number) for number in range(30)]
        panels = pgm_drawing.draw(problems[-1].scenes)
        symbols = [(p.scenes, p.triples, p.target) for p in problems]
    else:
        layouts = [(*LAYOUTS, RANDOM)[index] for index in options.pop("layouts", range(7))]
        problems = [RavenGenerator(**options).problem(x, k) for x in layouts for k in range(10)]
        panels = RavenGenerator(**options).panels(problems[-1], 9)
        symbols = [{k: np.asarray(x).tolist() for k, x in p.to_arrays().items()} for p in problems]
    return digest(symbols), resize(panels, 80).mean((1, 2)).round(2).tolist()


def test_every_model_is_pinned():
    ours = {name for name, x in MODELS.items() if x.module.__module__.startswith("scl_jax.")}
    assert ours == {json.loads(settings)["name"] for settings in PINNED["scores"]}


@pytest.mark.slow
@pytest.mark.parametrize("settings", PINNED["scores"])
def test_a_model_gives_its_scores(settings):
    expected = np.array(PINNED["scores"][settings])
    tolerance = 0.01 * expected.std() + 1e-6 * abs(expected).max()
    assert tolerance < np.ptp(expected) / 10  # Or any model would pass that scored all alike.
    np.testing.assert_allclose(scores(settings), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("settings", PINNED["problems"])
def test_a_generator_gives_its_problems(settings):
    symbols, greys = generated(settings)
    assert symbols == PINNED["problems"][settings][0]
    np.testing.assert_allclose(greys, PINNED["problems"][settings][1], atol=0.1)


def test_scans_grammar_gives_its_commands():
    assert digest(scan.commands()) == PINNED["scan"]["commands"]
