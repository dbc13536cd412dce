"""Results as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from scl_jax.files.typesetting import format_table

_ALIGNMENT = ("left", "right", "right")
_COUNTED = ("inputs_cut", "targets_cut", "with_unknown_tokens", "left_out_as_trained_on")


def accuracy_table(
    report: Mapping[str, Any], title: str, measure: str, with_rules: bool = False
) -> str:
    """Returns a report's measure overall and in each of its groups, and anything cut."""
    breakdowns = {key: groups for key, groups in report.items() if key.startswith("by_")}
    if not with_rules:
        breakdowns.pop("by_rule", None)
    elif "by_rule" in breakdowns:  # The withheld rules have a breakdown of their own.
        withheld = report.get("by_withheld_rule", {})
        breakdowns["by_rule"] = {k: x for k, x in report["by_rule"].items() if k not in withheld}

    def line(name: str, group: Mapping[str, Any]) -> tuple[str, str, str]:
        score = "-" if group[measure] is None else f"{group[measure]:.2%}"
        return name, score, f"{group['count']:,}"

    rows = []
    for groups in breakdowns.values():
        if groups:
            rows += [line(name, group) for name, group in groups.items()]
            rows.append(("", "", ""))
    rows.append(line("All", report))
    table = format_table(rows, ("", measure, "problems"), "plain", colalign=_ALIGNMENT)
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
        return accuracy_table(results["test"], title, measure)
    lines = [
        f"seed {seed}: validation {run['val'][measure]:.2%}, test {run['test'][measure]:.2%}"
        for seed, run in results["seeds"].items()
    ]
    mean = f"mean test {measure} {results['test_mean']:.2%}"
    if results["test_std"] is not None:
        mean += f", standard deviation {results['test_std']:.2%}"
    title = f"{kind} of the best-validated seed ({results['best_seed']}) on {source}"
    return "\n".join([*lines, mean, "", accuracy_table(results["test"], title, measure)])


def scores_table(reports: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns what `score` found, with a row for each set."""
    shares = "accuracy", "people", "candidates_alone", "chance", "sure", "right_when_sure"
    rows = [
        (name, f"{x['count']:,}", *("-" if x[key] is None else f"{x[key]:.1%}" for key in shares))
        for name, x in reports.items()
    ]
    headers = "", "items", *(key.replace("_", " ") for key in shares)
    lines = [
        format_table(rows, headers, "plain", colalign=("left", *["right"] * (len(headers) - 1)))
    ]
    for name, x in reports.items():
        if x["rank_correlation"] is not None:
            lines.append(
                f"People's accuracy is known for {x['items_with_people']:,} items of {name}. Its "
                f"rank correlation with the model's confidence is {x['rank_correlation']:.2f}."
            )
    return "\n\n".join(lines)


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
    """Returns the dry run of an experiment or a sweep."""
    totals = {unit: sum(run[unit] or 0 for run in runs) for unit in ("steps", "epochs")}
    size = " and ".join(f"{total:,g} {unit}" for unit, total in totals.items() if total)
    return (
        f"{format_table(runs, 'keys')}\n\n{conditions}\n"
        f"{len(runs)} runs, of {size} in all; {sum(run['done'] for run in runs)} are done.\n"
        f"With Slurm: --array=0-{len(runs) - 1}, and add --index=$SLURM_ARRAY_TASK_ID."
    )
