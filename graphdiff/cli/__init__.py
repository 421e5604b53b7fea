"""The command line. Commands only wire the other packages, and `cli.app` turns errors into messages."""

import gc
import sys

_INTERRUPTED = 130


def main() -> None:
    gc.disable()  # its scans of a large graph's objects would double the time
    try:
        from graphdiff.cli.app import run  # here, so that Ctrl-C during start-up is caught too

        run()
    except (KeyboardInterrupt, SystemExit) as ending:
        if isinstance(ending, SystemExit) and ending.code != _INTERRUPTED:  # typer turns Ctrl-C into that exit
            raise
        print("graphdiff: interrupted", file=sys.stderr)
        sys.exit(_INTERRUPTED)
