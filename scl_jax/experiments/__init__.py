"""Experiments and sweeps. Each is a plan, a list of runs, which `runner.py` trains."""
