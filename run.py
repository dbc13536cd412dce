"""Sets up .venv with everything needed, and runs one thing in it. It needs only Python.

python run.py quick [flags]   trains a model on Center, in runs/raven-quick
python run.py test [flags]    runs the tests
python run.py setup           only sets up
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / "bin" / "python")
COMMANDS = {
    "quick": ["-m", "scl_jax.main", "--config=configs/raven.py:quick"],
    "test": ["-m", "pytest", "--numprocesses=2", "--dist=worksteal"],
    "setup": ["-c", ""],
}


def set_up(extras: str) -> None:
    """Installs the project, unless this setup.cfg has been installed from here before."""
    digest = hashlib.sha256((ROOT / "setup.cfg").read_bytes() + f"{ROOT}{extras}".encode())
    stamp = ENVIRONMENT / f"installed-{digest.hexdigest()[:12]}"
    if not stamp.exists():
        print(f"Installing into {ENVIRONMENT}", file=sys.stderr)
        venv.create(ENVIRONMENT, with_pip=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "-q", "-e", f"{ROOT}{extras}"], check=True)
        stamp.touch()


def main() -> None:
    """Runs the command that the first argument names."""
    name, *flags = sys.argv[1:] or [""]
    if name not in COMMANDS:
        sys.exit(__doc__)
    if sys.version_info[:2] < (3, 11):  # noqa: UP036
        sys.exit("scl-jax needs Python 3.11 or later.")
    try:
        set_up("" if name == "quick" else "[dev]")
    except subprocess.CalledProcessError:
        sys.exit("The installation failed; the messages above say why.")
    os.chdir(ROOT)
    os.execv(PYTHON, [PYTHON, *COMMANDS[name], *flags])


if __name__ == "__main__":
    main()
