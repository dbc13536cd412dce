"""JSON files that a crash cannot leave half written."""

import json
import os
from pathlib import Path
from typing import Any


def write_json(path: Path, value: Any) -> None:
    """Replaces a file whole or not at all, by way of a draft whose name ends in `.tmp`."""
    draft = path.with_name(f"{path.name}.tmp")
    with draft.open("w") as file:
        file.write(json.dumps(value, indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
