"""Python imports this at its start, because `warpsight record` puts this folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

if "WARPSIGHT_PLAN" in os.environ:
    try:
        from warpsight_probe import supervised

        supervised.install(os.environ["WARPSIGHT_PLAN"])
    except Exception as error:
        # Python would only print this, and run the whole training unmeasured.
        sys.stderr.write(
            f"RuntimeError: warpsight cannot start in {sys.executable} (it needs 3.9 or later): {error!r}\n"
        )
        os._exit(1)

# The environment may have a file of this name too, which this one hides.
_others = [folder for folder in sys.path if os.path.abspath(folder) != os.path.dirname(os.path.abspath(__file__))]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _others)
if _hidden and _hidden.loader:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
