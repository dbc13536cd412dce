"""Figures as files."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from data_builders.common.errors import unknown
from data_builders.common.files import write_file


def save_figure(figure: Figure, path: Path) -> bytes:
    """Writes a new file in the format that its extension names, and returns its bytes."""
    if (kind := path.suffix[1:].lower()) not in (known := figure.canvas.get_supported_filetypes()):
        raise unknown("--plot extension", path.suffix[1:], known)
    figure.savefig(data := io.BytesIO(), format=kind, dpi=110)
    write_file(path, data.getvalue())
    return data.getvalue()
