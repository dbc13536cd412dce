"""Results as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from scl_jax.files.typesetting import format_table

_ALIGNMENT = ("left", "right", "right")
_COUNTED = ("inputs_cut", "targets_cut", "with_unknown_tokens", "left_out_as_trained_on")


def accuracy_table(
    report: Mapping[str, Any], title: str, with_rules: bool = False, measure: str = "accuracy"
) -> str:
    """Returns a report's measure overall and in each of its groups, and anything cut."""
    tables = [key for key in report if key.startswith("by_") and (with_rules or key != "by_rule")]
    rows: list[Sequence[str]] = []
    groups = {key: report[key] for key in tables}
    if "by_rule" in groups:  # These rows have a group of their own.
        withheld = report.get("by_withheld_rule", {})
        groups["by_rule"] = {
            name: x for name, x in report["by_rule"].items() if name not in withheld
        }
    for group in [*filter(None, groups.values()), {"All": report}]:
        for name, row in group.items():
            score = "-" if row[measure] is None else f"{row[measure]:.2%}"
            rows.append((name, score, f"{row['count']:,}"))
        rows.append(("", "", ""))
    table = format_table(rows[:-1], ("", measure, "problems"), "plain", colalign=_ALIGNMENT)
    cut = [f"{key.replace('_', ' ')}: {report[key]:,}" for key in _COUNTED if report.get(key)]
    return "\n\n".join([f"{title}\n{table}", *cut])


def training_summary(results: Mapping[str, Any]) -> str:
    """Returns the test table of a run, and for several seeds each one's score too."""
    source, measure = results["data"]["source"], results.get("criterion", "accuracy")
    kind = "Test"
    if results["test"].get("all_trained_on"):
        kind = "Training accuracy (every test problem is a training problem)"
    if "seeds" not in results:
        title = f"{kind} of the best-validated weights (step {results['best_step']:,}) on {source}"
        return accuracy_table(results["test"], title, measure=measure)
    lines = [
        f"seed {seed}: validation {run['val'][measure]:.2%}, test {run['test'][measure]:.2%}"
        for seed, run in results["seeds"].items()
    ]
    spread = (
        "" if results["test_std"] is None else f", standard deviation {results['test_std']:.2%}"
    )
    title = f"{kind} of the best-validated seed ({results['best_seed']}) on {source}"
    table = accuracy_table(results["test"], title, measure=measure)
    return "\n".join([*lines, f"mean test {measure} {results['test_mean']:.2%}{spread}", "", table])


def findings(numbers: Mapping[str, Any]) -> str:
    """Returns what `inspect` found."""
    best = max(numbers["guesses"].values(), key=lambda guess: guess["accuracy"])
    return (
        f"Repeats between splits: {numbers['leaks']:,}. Within one: {numbers['duplicates']:,}.\n"
        f"{numbers['verdict']} The candidate with {best['words']} is right "
        f"{best['accuracy']:.1%} of the time, and chance is {numbers['chance']:.1%}.\n"
        f"Wrote {numbers['path']}"
    )


def run_list(runs: Sequence[Mapping[str, Any]], conditions: str) -> str:
    """Returns the dry run of an experiment."""
    steps, epochs = (sum(run[key] or 0 for run in runs) for key in ("steps", "epochs"))
    size = " and ".join(f"{n:,g} {unit}" for n, unit in ((steps, "steps"), (epochs, "epochs")) if n)
    return (
        f"{format_table(runs, 'keys')}\n\n{conditions}\n"
        f"{len(runs)} runs, of {size} in all; {sum(run['done'] for run in runs)} are done.\n"
        f"With Slurm: --array=0-{len(runs) - 1}, and add --index=$SLURM_ARRAY_TASK_ID."
    )
