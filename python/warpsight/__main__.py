"""The `warpsight` command: the wheel's own Node, on the wheel's own copy of the program."""

import os
import sys
from pathlib import Path

APP = Path(__file__).parent / "app"
COMMAND = [str(APP / "node"), str(APP / "dist" / "cli.js")]


def main() -> None:
    # The guard needs a Python, and a command such as `bash train.sh` names none.
    os.environ.setdefault("WARPSIGHT_PYTHON", sys.executable)
    # Node takes this process's place, so signals and the exit code pass straight through.
    os.execv(COMMAND[0], COMMAND + sys.argv[1:])


if __name__ == "__main__":
    main()
