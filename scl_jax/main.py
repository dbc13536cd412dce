"""Trains and runs the Scattering Compositional Learner. The default command is train.

Any setting can follow as --config.NAME=VALUE, as in --config.train.batch_size=64.
"""

import json
import sys
from collections.abc import Sequence

from data_builders.common.aliases import lazy
from data_builders.common.errors import UserError
from scl_jax.cli.commands import COMMANDS
from scl_jax.cli.flags import parse
from scl_jax.runtime.messages import output_to_stderr, show_messages

# Released programs may import the commands from this file.
__getattr__ = lazy("scl_jax.cli", **{x.__name__: "commands" for x in COMMANDS.values()})


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    try:
        flags = parse(list(sys.argv[1:] if argv is None else argv), COMMANDS, __doc__)
        show_messages()
        with output_to_stderr():
            document, text = COMMANDS[flags.command](flags)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return 128 + getattr(interrupt, "signal_number", 2)
    print(text, file=sys.stderr if flags.json else sys.stdout)
    if flags.json:
        print(json.dumps(document, indent=2))
    return 0


if __name__ == "__main__":
    sys.exit(main())
