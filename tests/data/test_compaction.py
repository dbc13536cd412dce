"""Tiles and patches hold a split without loss, and are made once."""

import dataclasses

import jax
import numpy as np
import pytest
from train_speed import problems

from scl_jax.data import compaction, feeds
from scl_jax.data.augment import augment
from scl_jax.data.compaction import Compaction
from scl_jax.data.feeds import Feed
from scl_jax.data.patches import NUMBERS, PatchTables, symmetries_in, take
from scl_jax.data.split import Split
from scl_jax.data.tiles import Numbering, Tiles
from scl_jax.models.scl.fast.patch_encoder import PADDING
from scl_jax.runtime.devices import Devices


def compacted(panels, views):
    form = Compaction(panels.shape[-1], views)
    batches = ({"panels": part} for part in np.array_split(panels, 2))
    return form.apply(batches, len(panels), np.inf)


def split_of(panels, identity="", reads=None):
    def read(rows):
        if reads is not None:
            reads.extend(rows)
        return {"panels": panels[rows], "target": rows.astype(np.int32)}

    return Split("train", len(panels), read, identity=identity)


def held(split, share=1.0, views=None):
    return Feed(split, lambda batch: batch, Devices(1), "auto", share, views=views).resident


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("hashes_collide", [False, True])
def test_items_share_a_number_exactly_if_they_are_equal(seed, hashes_collide):
    rng = np.random.default_rng(seed)
    numbering = Numbering((width := int(rng.integers(1, 5)),), np.int32)
    if hashes_collide:
        numbering._factors[:] = 0
    parts = [rng.integers(-2, 2, (rng.integers(1, 200), width), np.int32) for _ in range(5)]
    numbers, items = np.concatenate([numbering(x) for x in parts]), np.concatenate(parts)
    np.testing.assert_array_equal(numbering.table()[numbers], items)
    assert len(numbering.table()) == len(np.unique(items, axis=0))


@pytest.mark.slow
@pytest.mark.parametrize("side", [1, 7, 16, 17, 33, 46])
@pytest.mark.parametrize("views", [None, ()], ids=["tiles", "patches"])
def test_every_pixel_comes_back(side, views):
    rng = np.random.default_rng(side)
    panels = rng.choice(np.uint8([0, 1, 254, 255]), (5, 3, side, side), p=[0.1, 0.05, 0.05, 0.8])
    rows = np.array([4, 0, 0, 2])
    np.testing.assert_array_equal(compacted(panels, views)["panels"][rows], panels[rows])


@pytest.mark.slow
@pytest.mark.parametrize("names", [("mirror", "half_turn", "diagonal"), ("swap_rows", "diagonal")])
def test_the_patches_of_a_changed_problem_are_those_of_its_changed_pixels(names):
    panels, target = problems(2, 21)
    tables = compacted(panels, symmetries_in(names))["panels"].sized_for(np.array([[0, 1]]))
    batch = take({"panels": tables, "target": target}, np.arange(64) % 2)
    keys = jax.random.split(jax.random.key(0), 64)
    changed = jax.jit(jax.vmap(lambda key, x: augment(names, key, x)))(keys, batch)
    assert len(np.unique(changed["panels"][1::2], axis=0)) == 2 ** len(names)
    np.testing.assert_array_equal(tables.replace(numbers=changed[NUMBERS])[:], changed["panels"])


@pytest.mark.slow
def test_no_row_is_a_tap_so_often_that_a_gpu_would_queue_for_it():
    tables = compacted(problems(128, 64)[0], ())["panels"]
    for taps in (tables.numbers, *tables.tables[1:]):
        assert np.bincount(taps[taps != PADDING]).max() < 400


def test_a_split_that_does_not_fit_is_held_as_tiles_and_noise_is_not(monkeypatch):
    panels = np.tile(problems(7, 48)[0], (10, 1, 1, 1))
    monkeypatch.setattr(Devices, "memory", lambda _: panels.nbytes // 2)
    data = held(split_of(panels))
    assert isinstance(data["panels"], Tiles)
    np.testing.assert_array_equal(take(data, np.arange(70))["panels"], panels)
    np.testing.assert_array_equal(data["target"], np.arange(70))
    assert held(split_of(np.random.default_rng(0).integers(0, 256, panels.shape, np.uint8))) is None


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(feeds, "_LARGE", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "scl-jax/splits"


@pytest.mark.slow
def test_a_split_is_numbered_once_unless_it_changes_or_its_file_is_damaged(cache):
    panels, reads = problems(6, 32)[0], []

    def is_read(split, views=()):
        reads.clear()
        data = held(split, views=views)
        assert isinstance(data["panels"], PatchTables)
        np.testing.assert_array_equal(
            data["panels"][:], split.read(np.arange(split.count))["panels"]
        )
        return len(reads) > 1 + split.count

    split = split_of(panels, "one", reads)
    assert [is_read(split), is_read(split)] == [True, False]
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + b"damage" + whole[middle + 6 :]):
        path.write_bytes(damaged)
        assert [is_read(split), is_read(split)] == [True, False]
    assert is_read(split, ("mirror",))
    assert is_read(split.thinned(3))
    assert is_read(split_of(panels[::-1], "two", reads))
    nameless = dataclasses.replace(split, identity="")
    assert [is_read(nameless), is_read(nameless)] == [True, True]


def test_a_tree_beside_the_panels_is_held_and_cached_with_them(cache):
    def with_tree(batch):
        return batch | {"more": {"twice": 2 * batch["target"], "same": (batch["target"],)}}

    split, rows = split_of(problems(6, 32)[0], "a", reads := []), np.array([5, 0, 3])
    expected = with_tree(split.read(rows))
    for is_cached in (False, True):
        reads.clear()
        data = Feed(split, with_tree, Devices(1), "auto", 1.0).resident
        assert isinstance(data["panels"], Tiles)
        assert (len(reads) == 1) == is_cached
        np.testing.assert_equal(jax.device_get(take(data, rows)), expected)


def test_the_cache_keeps_only_the_newest_when_it_is_full(cache, monkeypatch):
    monkeypatch.setattr(compaction, "_MOST_CACHE_BYTES", 1)
    panels = problems(2, 32)[0]
    for identity in "ab":
        held(split_of(panels, identity))
    assert [Compaction(32).recall(x, {"panels": 0}) is not None for x in "ab"] == [False, True]


def test_a_cache_that_cannot_be_written_stops_nothing(cache):
    cache.parent.write_text("in the way")
    assert isinstance(held(split_of(problems(2, 32)[0], "a"))["panels"], Tiles)
