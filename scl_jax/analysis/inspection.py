"""`inspect`: one web page about a dataset of puzzles."""

import base64
import collections
import math
import os
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from scl_jax.analysis import render, shortcuts
from scl_jax.analysis.leaks import LIKENESSES, Repeats
from scl_jax.core.examples import Example
from scl_jax.core.panels import converted
from scl_jax.data.dataset import Dataset
from scl_jax.data.pictures import LETTERS, draw_sheet
from scl_jax.data.registry import Group, find_dataset
from scl_jax.data.split import Batch, geometry_of, one_by_one
from scl_jax.files.paths import below_home, local_path, without_folders
from scl_jax.files.writing import check_absent, check_folder_name, check_unused, write_file

_MOST_GUESSED = 10_000  # Problems, evenly spaced through the dataset.
_SAMPLES = 6  # At least. Every layout gets one.
_LEAST_SAMPLE_SIDE = 80
_SUFFIXES = (".html", ".htm")


def new_page(out: str | os.PathLike[str]) -> Path:
    """Returns the file to write. Refuses to replace anything."""
    path = local_path(out)
    if path.suffix.lower() not in _SUFFIXES:
        check_folder_name(out, "Name an .html file, or a folder.")
        check_unused(path)
        return path / "index.html"
    check_absent(out)
    return path


def inspect(dataset: Dataset, page: Path) -> dict[str, Any]:
    """Reads every problem, writes the page, and returns the numbers on it."""
    survey = _Survey(dataset)
    with tqdm(desc="Inspecting", total=survey.total, unit=" problems", disable=None) as bar:
        for name in dataset.counts:
            for batch in dataset.split(name).batches():
                survey.see(name, batch)
                bar.update(len(batch["id"]))
    about = dataset.metadata
    unused = about["skipped"] | about.get("left_out", {}).get("names", {})
    numbers = {
        "data": dataset.describe(),
        "geometry": str(survey.geometry),
        "side": survey.side,
        "chance": 1 / survey.geometry.candidates,
        "frequencies": survey.occurring(),
        "repeats": survey.repeats.found,
        "guesses": survey.guesses(),
        "unused": {below_home(name): without_folders(why) for name, why in unused.items()},
        "notes": about.get("notes", []),
    }
    numbers["leaks"] = sum(found["between"] for found in numbers["repeats"].values())
    numbers["duplicates"] = sum(found["within"] for found in numbers["repeats"].values())
    numbers["shortcuts"] = [name for name, x in numbers["guesses"].items() if x["is_shortcut"]]
    numbers["verdict"] = shortcuts.verdict(numbers["guesses"].values(), survey.geometry)
    words = {"likenesses": LIKENESSES, "margin": shortcuts.MARGIN, "sure": shortcuts.CONFIDENCE}
    html = render("inspection.html", numbers | words | {"samples": list(survey.samples())})
    page.parent.mkdir(parents=True, exist_ok=True)
    write_file(page, html)
    return numbers | {"path": str(page)}


class _Survey:
    """What is gathered in one pass.

    Attributes:
      frequencies: By table, group and split: a number of problems.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.kind, self.geometry = find_dataset(dataset.name), geometry_of(dataset.assets)
        self.total, self.side = sum(dataset.counts.values()), 0
        self.repeats = Repeats(
            self.geometry, dataset.metadata.get("duplicates", {}).get("pairs", ())
        )
        self.frequencies: dict[str, Any] = collections.defaultdict(
            lambda: collections.defaultdict(lambda: dict.fromkeys(dataset.counts, 0))
        )
        self._has_letters = self.geometry.candidates <= len(LETTERS)
        self._seen = 0
        self._guess_every = math.ceil(self.total / _MOST_GUESSED)
        # By guesser and layout, its expected score on each problem.
        self._guessed: dict[str, dict[str, list[float]]] = collections.defaultdict(
            lambda: collections.defaultdict(list)
        )
        self._firsts: dict[str, list[Example]] = collections.defaultdict(list)  # By layout.

    def see(self, split: str, batch: Batch) -> None:
        """Takes in the next problems."""
        self.side = batch["panels"].shape[2]
        layouts = np.full(len(batch["id"]), "", object)
        for table, name, chosen in self._groups(batch):
            self.frequencies[table][name][split] += int(chosen.sum())
            if table == "by_layout":
                layouts[chosen] = name
        for layout, example in zip(layouts, one_by_one(batch), strict=True):
            self.repeats.see(split, example)
            if len(self._firsts[layout]) < _SAMPLES:
                self._firsts[layout].append(example)
            if self._seen % self._guess_every == 0:
                attributes = self._candidates_attributes(example)
                scores = shortcuts.expected_scores(example, self.geometry, attributes)
                for name, score in scores.items():
                    self._guessed[name][layout].append(score)
            self._seen += 1

    def occurring(self) -> dict[str, dict[str, dict[str, int]]]:
        """Returns the frequencies, less the groups that no problem is in."""
        tables = {
            table: {name: counts for name, counts in rows.items() if any(counts.values())}
            for table, rows in self.frequencies.items()
        }
        return {table: rows for table, rows in tables.items() if rows}

    def guesses(self) -> dict[str, dict[str, Any]]:
        """Returns each guesser's score, overall and by layout."""

        def scored(scores: Any) -> dict[str, Any]:
            return shortcuts.assess(float(np.mean(scores)), len(scores), self.geometry)

        guesses = {}
        for name, guesser in shortcuts.GUESSERS.items():
            if own := self._guessed.get(name):
                by_layout = {layout: scored(x) for layout, x in own.items() if layout}
                guesses[name] = scored(np.concatenate(list(own.values())))
                guesses[name]["is_shortcut"] |= any(x["is_shortcut"] for x in by_layout.values())
                guesses[name] |= {"words": guesser.words, "by_layout": by_layout}
        places = {name: sum(x.values()) for name, x in self.frequencies["by_answer"].items()}
        commonest = max(places, key=lambda place: places[place])
        guesses["commonest_place"] = {
            **shortcuts.assess(places[commonest] / self.total, self.total, self.geometry),
            "words": f"the letter that is most often right ({commonest})",
            "by_layout": {},
        }
        return guesses

    def samples(self) -> Iterator[dict[str, str]]:
        """Yields the first problems of each layout, as the page shows them."""
        if not self._has_letters:
            return
        each = math.ceil(_SAMPLES / len(self._firsts))
        for layout, examples in self._firsts.items():
            for example in examples[:each]:
                panels = converted(example["panels"], max(self.side, _LEAST_SAMPLE_SIDE))
                yield {
                    "id": example["id"].decode(),
                    "layout": layout,
                    "answer": LETTERS[example["target"]],
                    "rules": self.kind.rule_text(example) if self.kind.rule_text else "",
                    "picture": base64.b64encode(draw_sheet(panels, self.geometry)).decode(),
                }

    def _candidates_attributes(self, example: Example) -> list[list[Hashable]]:
        if not self.kind.panel_attributes:
            return []
        keys = example.keys() & self.kind.panel_labels
        return self.kind.panel_attributes({k: example[k][self.geometry.context :] for k in keys})

    def _groups(self, batch: Batch) -> Iterator[Group]:
        if self.kind.breakdown:
            yield from self.kind.breakdown(batch)
        for place in range(self.geometry.candidates):
            name = LETTERS[place] if self._has_letters else str(place)
            yield "by_answer", name, batch["target"] == place
