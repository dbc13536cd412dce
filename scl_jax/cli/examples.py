"""The examples in each command's `--help`."""

_RAVEN, _QUICK = "--config=configs/raven.py", "--config=configs/raven.py:quick"
_FEW = "--config.data.problems_per_layout=100"

# By command: what an example does, and its arguments.
EXAMPLES = {
    "train": {
        "Train on one layout, in minutes.": f"train {_QUICK} --workdir=runs/quick",
        "Fine-tune shipped weights, and keep their relation module as it is.": (
            f"train {_RAVEN} --config.train.init_from=iraven --config.train.freeze=relation"
        ),
    },
    "prepare": {
        "Build a dataset from files.": f"prepare {_RAVEN} --config.data.source=RAVEN-10000.zip",
    },
    "generate": {
        "Write 700 problems as RAVEN's files.": f"generate {_RAVEN} {_FEW} --out=puzzles",
        "Write their test split as pictures.": (
            f"generate {_RAVEN} {_FEW} --format=pictures --split=test --out=pictures"
        ),
    },
    "inspect": {
        "Look at your own files.": "inspect --source=RAVEN-10000.zip --out=raven.html",
        "Look at generated problems.": f"inspect {_RAVEN} {_FEW} --out=generated.html",
    },
    "eval": {
        "Score shipped weights on your files.": "eval --model=iraven --source=RAVEN-10000.zip",
    },
    "solve": {"Answer a picture, and say why.": "solve puzzle.png --explain"},
    "export": {"Turn a run into one file.": "export --model=runs/quick --out=quick.safetensors"},
    "analyze": {"See what a run has learned.": "analyze --model=runs/quick --out=report"},
    "compare": {
        "Write tables and plots for a paper.": "compare runs/a runs/b --names=A,B --out=tables",
        "Score a language model's letters.": "compare pictures answers.csv",
    },
    "experiment": {
        "List the runs of one of the paper's tables.": "experiment table9 --dry-run",
        "Train them, at a size that suits a CPU.": "experiment table9 --budget=small",
    },
    "sweep": {
        "Try four combinations, and choose on validation.": (
            f"sweep {_QUICK} --grid train.learning_rate=0.002,0.006 --grid model.width=32,96"
        ),
    },
}
