"""The reader's networks can be trained again, and the report can tell a wrong cut."""

import dataclasses
from random import Random

import fit_reader
import numpy as np
import page_examples
import pytest
from page_contents import Placed, contents
from plain_sheets import sheet
from reader_report import fault_in, puzzles_of

from scl_jax.pages import networks
from scl_jax.pages.plane import UNIT


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return page_examples.prepare(tmp_path_factory.mktemp("pages"), 24, [])


@pytest.mark.slow
@pytest.mark.parametrize("stage", fit_reader.STAGES)
def test_a_stage_learns_the_weights_that_are_shipped(stage, shards):
    losses, batches, _ = fit_reader.STAGES[stage]
    batch = next(batches(shards, Random(0), size=2 if stage == "cells" else 32))

    def loss(layer):
        return float(sum(losses(layer, batch).values()))

    weights = fit_reader.fit(losses, iter(lambda: dict(batch), None), steps=40)
    trained = {name: x.astype(np.float32) for name, x in weights.items()}
    assert loss(fit_reader.layers_of(trained)) < 0.8 * loss(fit_reader.layers_of({}))
    shipped = {
        name: x.astype(np.float32) for name, x in fit_reader.load_file(networks.WEIGHTS).items()
    }
    assert all(x.shape == shipped[name].shape for name, x in weights.items())
    assert loss(networks.shipped) == pytest.approx(loss(fit_reader.layers_of(shipped)), rel=1e-3)


@pytest.mark.parametrize(("shift", "fault"), [(0, ""), (7, "out of register"), (40, "ink is lost")])
def test_a_cell_that_is_out_of_place_is_a_wrong_cut(shift, fault):
    own = contents(16, 1)
    picture, centres = sheet(np.concatenate([own.context, own.candidates]).min(-1), gap=40)
    (puzzle,) = puzzles_of(picture)
    puzzle.sheet.corners[0] += (0, shift)
    placed = Placed(own, centres[:, None] + 96 * (UNIT - 0.5)[None], ())
    assert fault_in(puzzle, placed) == fault
    fewer = dataclasses.replace(puzzle.geometry, candidates=puzzle.geometry.candidates - 1)
    assert fault_in(dataclasses.replace(puzzle, geometry=fewer), placed) == "other cells"
