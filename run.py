"""Sets up .venv with everything needed, and runs one thing in it. It needs only Python.

python run.py quick [flags]   trains a model on Center, in runs/raven-quick
python run.py test [flags]    runs the tests, first those for a GPU if there is one
python run.py test -m slow    runs the slow tests, which that leaves out
python run.py setup           only sets up
"""

from __future__ import annotations  # So that an old Python gets as far as being told so.

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / "bin" / "python")
COMMANDS = {
    "quick": ["-m", "scl_jax.main", "--config=configs/raven.py:quick"],
    "test": ["-m", "pytest", "--numprocesses=2", "--dist=worksteal", "-m", "not slow"],
    "setup": ["-c", ""],
}
# The oldest driver and compute capability that each of JAX's builds runs on, best build first.
CUDA_BUILDS = {"cuda13": (580, 7.5), "cuda12": (525, 5.2)}
NO_TESTS_CHOSEN = 5  # pytest's exit status.
CARD_QUERY = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
CARD_LINE = re.compile(r"^(\d+)[\d.]*, *(\d+\.\d+)", re.MULTILINE)


def check_system() -> None:
    """Ends with what to do instead, where the dependencies cannot be installed."""
    if platform.system() == "Windows":
        sys.exit("scl-jax needs Linux on Windows: run `wsl --install`, then this command in WSL.")
    if platform.system() == "Darwin" and platform.machine() == "x86_64":
        sys.exit(
            "JAX has no build for an Intel Mac: open notebooks/colab.ipynb in Colab, "
            "or, if this Mac has Apple silicon, use an arm64 Python."
        )
    if sys.version_info[:2] < (3, 11):  # noqa: UP036
        sys.exit("scl-jax needs Python 3.11 or later.")


def cuda_build() -> str:
    """Returns the extra that suits the NVIDIA driver and all its cards, or "" for the CPU."""
    if not shutil.which(CARD_QUERY[0]):
        return ""
    reply = subprocess.run(CARD_QUERY, capture_output=True, text=True)
    cards = CARD_LINE.findall(reply.stdout)
    if not cards:
        said = (reply.stdout + reply.stderr).strip().partition("\n")[0]
        print(f"Setting up for the CPU, since nvidia-smi lists no card: {said}", file=sys.stderr)
        return ""
    driver = int(cards[0][0])
    capability = min(float(capability) for _, capability in cards)
    for build, (oldest_driver, oldest_capability) in CUDA_BUILDS.items():
        if driver >= oldest_driver and capability >= oldest_capability:
            return build
    print(
        f"Setting up for the CPU: JAX needs NVIDIA driver {oldest_driver} and compute capability "
        f"{oldest_capability} or later, and this machine has {driver} and {capability}.",
        file=sys.stderr,
    )
    return ""


def is_usable(build: str) -> bool:
    """Returns whether the environment's Python starts, and has no other CUDA build."""
    others = CUDA_BUILDS.keys() - {build} if build else ()
    if any(list(ENVIRONMENT.glob(f"installed-{other}-*")) for other in others):
        return False  # The two builds' libraries would overwrite each other.
    if not os.path.exists(PYTHON):
        return False
    return subprocess.run([PYTHON, "-c", ""], capture_output=True).returncode == 0


def set_up(extras: list[str]) -> None:
    """Installs the project, unless this setup.cfg has been installed from here before."""
    build = cuda_build()
    if not is_usable(build):
        print(f"Making a new {ENVIRONMENT}", file=sys.stderr)
        # Many of macOS's Pythons find their libraries from where the real program lies. So
        # start that one, not a link to it, and let the environment link to it, not copy it.
        real = os.path.realpath(sys._base_executable)
        subprocess.run([real, "-m", "venv", "--clear", "--symlinks", ENVIRONMENT], check=True)
    names = ",".join([*extras, build] if build else extras)
    target = f"{ROOT}[{names}]" if names else str(ROOT)
    digest = hashlib.sha256((ROOT / "setup.cfg").read_bytes() + target.encode())
    stamp = ENVIRONMENT / f"installed-{build or 'cpu'}-{digest.hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Installing into {ENVIRONMENT}, with JAX for {build or 'the CPU'}", file=sys.stderr)
    if not (ENVIRONMENT / "bin" / "pip").exists():
        subprocess.run([PYTHON, "-m", "ensurepip", "--default-pip"], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", "-e", target], check=True)
    stamp.touch()


def main() -> None:
    """Runs the command that the first argument names."""
    name, *flags = sys.argv[1:] or [""]
    if name not in COMMANDS:
        sys.exit(__doc__)
    check_system()
    try:
        set_up([] if name == "quick" else ["dev"])
    except subprocess.CalledProcessError:
        sys.exit("The installation failed; the messages above say why.")
    os.chdir(ROOT)
    if name == "test" and cuda_build():
        on_gpu = subprocess.run([PYTHON, *COMMANDS[name], *flags, "-m", "gpu"]).returncode
        if on_gpu not in (0, NO_TESTS_CHOSEN):
            sys.exit(on_gpu)
    os.execv(PYTHON, [PYTHON, *COMMANDS[name], *flags])


if __name__ == "__main__":
    main()
