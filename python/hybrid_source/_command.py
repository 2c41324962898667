"""The `hybrid` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python's own handler would only note the signal, for code that never runs again.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.command(["hybrid", *sys.argv[1:]])
