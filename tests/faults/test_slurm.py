"""The manual's Slurm scripts run as printed. Stand-ins note the commands that they would start."""

import os
import re
import subprocess

from manual_pages import blocks

import scl_jax
from scl_jax.cli.commands import COMMANDS
from scl_jax.cli.flags import parse
from scl_jax.config import settings_of
from scl_jax.experiments.tables import plan

STAND_INS = {
    "scontrol": '[ "$*" = "show hostnames" ] && printf "node-a\\nnode-b\\n"',
    # As from Slurm 22.05 to 23.11, a task has one core unless srun itself is told otherwise.
    "srun": """export CORES=1
case $1 in --cpus-per-task=*) CORES=${1#*=}; shift;; esac
for task in $(seq 0 $((SLURM_NTASKS - 1))); do
  SLURM_PROCID=$task SLURM_LOCALID=$((task % SLURM_NTASKS_PER_NODE)) "$@" || exit
done""",
    "scl-jax": 'echo "$CORES" "$@"',
}


def submit(page, folder):
    """Does what sbatch does with a page's script. Returns each task's cores and flags."""
    (script,) = [code for _, code in blocks(page) if "#SBATCH" in code]
    assert script.startswith("#!"), "sbatch refuses a script that does not name its shell."
    programs = {name: f"#!/bin/bash\n{code}\n" for name, code in STAND_INS.items()}
    for name, code in (programs | {"job": script}).items():
        (folder / name).write_text(code)
        (folder / name).chmod(0o755)
    asked = dict(re.findall(r"--([\w-]+)=(\S+)", script.splitlines()[1]))
    per_node = int(asked.get("ntasks-per-node", 1))
    environment = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "SLURM_CPUS_PER_TASK": asked["cpus-per-task"],
        "SLURM_NTASKS_PER_NODE": str(per_node),
        "SLURM_NTASKS": str(per_node * int(asked.get("nodes", 1))),
    }
    first, last = map(int, asked.get("array", "0-0").split("-"))
    lines = []
    for index in range(first, last + 1):
        environment["SLURM_ARRAY_TASK_ID"] = str(index)
        lines += subprocess.check_output([folder / "job"], env=environment, text=True).splitlines()
    return [(int(cores), parse(words, COMMANDS, None)) for cores, *words in map(str.split, lines)]


def test_the_script_for_several_hosts_starts_a_task_for_each_card(tmp_path):
    tasks = submit("docs/training.md", tmp_path)
    machines = [settings_of(scl_jax.load_config(x.config, x.overrides)).machine for _, x in tasks]
    assert [cores for cores, _ in tasks] == [8] * 8
    assert {(x.coordinator, x.processes) for x in machines} == {("node-a:12355", 8)}
    assert [(x.process_id, x.local_process_id) for x in machines] == [(k, k % 4) for k in range(8)]


def test_the_job_array_has_a_task_for_each_run(tmp_path):
    tasks = submit("docs/experiments.md", tmp_path)
    runs = plan(tasks[0][1].name, tasks[0][1].budget).jobs
    assert [(cores, flags.index) for cores, flags in tasks] == [(8, k) for k in range(len(runs))]
