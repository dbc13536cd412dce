"""Worker processes leave it to their parent to stop them."""

import signal
import subprocess
import sys

FIRST_WORKERS_MASK = """
import signal
from scl_jax.core.workers import process_pool

with process_pool(1) as pool:
    mask = pool.submit(signal.pthread_sigmask, signal.SIG_BLOCK, []).result()
print(*map(int, mask))
"""


def test_even_a_programs_first_worker_starts_shielded_from_signals():
    output = subprocess.check_output([sys.executable, "-c", FIRST_WORKERS_MASK], text=True)
    assert set(map(int, output.split())) == {signal.SIGINT, signal.SIGTERM}
