"""The largest inputs that are read. The manual sets most limits beside real use."""

from scl_jax.core.errors import UserError

MIB = 1 << 20

NPZ_BYTES = 64 * MIB  # Of a file, and of each of its arrays once unpacked.
BUNDLE_PROBLEMS = 2_000_000  # In one Parquet table or packed .npz file.
BUNDLE_IN_ARCHIVE_BYTES = 4096 * MIB  # Such a file is copied out of an archive to be read.
ROW_GROUP_BYTES = 2048 * MIB  # Of Parquet, unpacked.
ITEM_SET_BYTES = 4096 * MIB  # Of one test for people, unpacked.
XML_BYTES = 8 * MIB
ARCHIVE_HEADER_BYTES = MIB  # A tar stores long names and attributes apart from its headers.
PICTURE_BYTES = 256 * MIB
PICTURE_PIXELS = 8192**2
PANEL_SIDE = 1024
LINE_CHARACTERS = 16_000_000  # Of a line of text, and of a table's row.
COLUMNS = 50_000
LINES_ABOVE_HEADER = 50
TABLE_BYTES = 512 * MIB  # Of predictions, and of a run's curves.
MOLECULES_BYTES = 256 * MIB
SMILES_CHARACTERS = 4000  # None in BBBP, BACE or ClinTox has over 401.
JSON_BYTES = 128 * MIB
WEIGHTS_BYTES = 4096 * MIB
GENERATED_PROBLEMS = 20_000_000
MODEL_SETTING = 65_536  # Of each whole number that sizes one of our models.
BOOKLET_ITEMS = 1000
PLOTTED_PUZZLES = 200
SWEEP_RUNS = 10_000


def check_bytes(what: object, size: int, limit: int) -> None:
    """Refuses a file that is larger than its limit."""
    if size > limit:
        raise UserError(f"{what} is larger than the limit of {limit // MIB:,} MiB.")
