"""The `resview` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python's handler would run only once the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(["resview", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
