"""warpsight's kernels for the model's linear layers, from the folder speedups_kernels."""

from __future__ import annotations

import importlib
from typing import Any

from .change import Call, Change
from .sites import Site


class EmitKernels(Change):
    kind = "emit-kernels"

    def wrap(self, site: Site, call: Call) -> Call:
        """The layers are patched only during a call, so that the model's copies and pickles stay plain."""
        modules = site.modules
        own = [(type(module), vars(module).get("forward")) for module in modules]
        for model in site.models:
            importlib.import_module("speedups_kernels").patch(model)
        patched = [(type(module), vars(module).get("forward")) for module in modules]
        swaps = [(module, old, new) for module, old, new in zip(modules, own, patched) if old != new]

        def swap(is_patched: bool) -> None:
            for module, old, new in swaps:
                (kind, forward), expected = (new, old) if is_patched else (old, new)
                # The script may have given the layer a class or a `forward` of its own since.
                if (type(module), vars(module).get("forward")) == expected:
                    object.__setattr__(module, "__class__", kind)
                    vars(module).pop("forward", None)
                    vars(module).update({"forward": forward} if forward else {})

        def run(*args: Any, **kwargs: Any) -> Any:
            if not (self.is_on and swaps):
                return call(*args, **kwargs)
            self.uses += 1
            swap(True)
            try:
                return call(*args, **kwargs)
            finally:
                swap(False)

        swap(False)
        return run
