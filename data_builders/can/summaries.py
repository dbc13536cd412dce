"""CNN/DailyMail (Hermann et al. 2015; See et al. 2017): from an article to its highlights."""

from collections.abc import Iterator

from data_builders.can.texts import Row, TextBuilder
from scl_jax.files.tables import SUFFIXES


class Summaries(TextBuilder, skip_registration=True):  # type: ignore[call-arg]
    """CNN/DailyMail: news articles and their highlights, from a table for each split."""

    SUFFIXES = SUFFIXES
    LENGTHS = (400, 100)

    def _rows(self) -> Iterator[Row]:
        for name, stem, file in self._files_of_one_dataset():
            split = self._split_of(name)
            for line, row in self._table(file, name, ("article", "highlights")):
                yield Row(
                    split, row.get("id") or f"{stem}:{line}", row["article"], row["highlights"]
                )
