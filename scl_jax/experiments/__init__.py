"""The paper's tables as lists of runs, and comparisons of any runs."""
