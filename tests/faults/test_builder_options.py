"""What a builder or a component is asked for is done, or refused. It is never ignored."""

import pytest
import tensorflow_datasets as tfds

from data_builders.can import Scan
from data_builders.drawings.builder import Drawings
from data_builders.pgm.builder import Pgm
from data_builders.raven import Component, Layout, RavenGenerator
from data_builders.raven.builder import Raven
from data_builders.raven.rules import Rule
from scl_jax.core.errors import UserError

Config = tfds.download.DownloadConfig
BUILDERS = {
    "raven": lambda **options: Raven(problems_per_layout=1, **options),
    "pgm": lambda **options: Pgm(problems=3, **options),
    "drawings": lambda **options: Drawings(count=3, **options),
    "scan": Scan,
}
OPTIONS = {
    "manual_dir": {"download_config": Config(manual_dir="files")},
    "max_examples_per_split": {"download_config": Config(max_examples_per_split=1)},
    "num_shards": {"download_config": Config(num_shards=4)},
    "download_mode": {"download_config": Config(download_mode=tfds.GenerateMode.FORCE_REDOWNLOAD)},
    "only as array_record": {"file_format": "tfrecord"},
}


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize("cause", OPTIONS)
def test_an_option_of_tfds_that_is_not_obeyed_is_refused(name, cause, tmp_path):
    builder = BUILDERS[name](data_dir=tmp_path)
    with pytest.raises(UserError, match=cause):
        builder.download_and_prepare(**OPTIONS[cause])
    assert not builder.is_prepared()


def test_options_that_change_nothing_are_accepted(tmp_path):
    builder = BUILDERS["pgm"](data_dir=tmp_path)
    config = Config(try_download_gcs=False)
    builder.download_and_prepare(download_config=config, file_format="array_record")
    assert builder.is_prepared()


def test_a_missing_regime_of_pgm_says_that_manual_dir_is_not_searched(tmp_path):
    options = {"download_config": Config(manual_dir=tmp_path)}
    with pytest.raises(UserError, match=r"as source\. TFDS's manual_dir is not searched"):
        tfds.data_source("pgm/neutral", data_dir=tmp_path, download_and_prepare_kwargs=options)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"size": Rule("Doubling", "size")}, "the rule 'Doubling', but RAVEN's labels have only"),
        ({"size": Rule("Constant", "angle")}, "a rule on 'angle' as that of size"),
        ({"angle": Rule("Constant", "angle")}, "a rule for each of number, type, size, color"),
    ],
)
def test_a_components_own_rule_or_attribute_is_refused(rules, cause):
    class Mine(Component):
        def choose_rules(self, rng):
            return super().choose_rules(rng) | rules

    layout = Layout("Mine", "mine", "Singleton", (Mine("Grid", "Mine"),))
    with pytest.raises(UserError, match=f"Mine.choose_rules .*{cause}"):
        RavenGenerator().problem(layout, 0).to_arrays()


def test_a_components_own_outline_is_refused():
    hearts = Component("Grid", "Mine", outlines=("heart",) * 5)
    problem = RavenGenerator().problem(Layout("Mine", "mine", "Singleton", (hearts,)), 0)
    with pytest.raises(UserError, match="Unknown outline 'heart'"):
        RavenGenerator().panels(problem, 0)
