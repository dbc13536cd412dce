"""A dataset that a release has prepared is found again, and half of one is never used."""

import pytest

from data_builders.can import Scan
from data_builders.drawings.builder import Drawings
from data_builders.pgm.builder import Pgm
from data_builders.raven.builder import Raven


@pytest.mark.parametrize(
    ("builder", "options", "name"),
    [
        (Raven, {}, "generated_80_5902713ca318"),
        (Raven, {"config": "i-raven-mesh"}, "generated_80_8754da5bb28e"),
        (Raven, {"config": "a-i-raven-color"}, "generated_80_e4f65116e06f"),
        (Pgm, {}, "generated_80_46f14afee370"),
        (Drawings, {}, "generated_160_a30ebe019ce4"),
        (Scan, {}, "generated_2512b4494ee5"),
    ],
)
def test_a_dataset_keeps_the_name_that_a_release_gave_it(builder, options, name):
    assert builder(**options).folder.parent.name == name


def test_what_an_earlier_release_left_unfinished_does_not_enter_a_build(tmp_path):
    builder = Pgm(problems=10, image_size=8, data_dir=tmp_path)
    scratch = builder.folder.with_name("incomplete") / "scratch"
    scratch.mkdir(parents=True)
    (scratch / "0.shard").write_bytes(b"It has no list of its problems.")
    (scratch / "0.json").write_text('["train", "0.shard", 3, 0]')
    builder.download_and_prepare()
    assert len(builder.as_data_source("train")) == 8
