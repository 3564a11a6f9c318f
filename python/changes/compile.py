"""torch.compile around the whole model, or around the function that computes the loss with it."""

from __future__ import annotations

from .change import Call
from .compiler import Compiler, whole
from .sites import Site


class Compile(Compiler):
    kind = "compile"

    def wrap(self, site: Site, call: Call) -> Call:
        return whole(self, site, call)
