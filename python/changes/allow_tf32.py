"""tf32 for the products of the measured passes. The script's other arithmetic, such as its metrics, keeps fp32."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .change import Call, Change
from .sites import Site


class AllowTf32(Change):
    kind = "allow-tf32"
    rounding = 2.0**-11

    def install(self) -> None:
        torch.autograd.backward = functools.wraps(torch.autograd.backward)(self.around(torch.autograd.backward))

    def wrap(self, site: Site, call: Call) -> Call:
        return self.around(call)

    def around(self, call: Call) -> Call:
        def run(*args: Any, **kwargs: Any) -> Any:
            if not self.is_on or torch.compiler.is_compiling() or not self.is_fp32():
                return call(*args, **kwargs)
            self.uses += 1
            torch.backends.cuda.matmul.allow_tf32 = True
            try:
                return call(*args, **kwargs)
            finally:
                torch.backends.cuda.matmul.allow_tf32 = False

        return run

    def is_fp32(self) -> bool:
        try:
            return not torch.backends.cuda.matmul.allow_tf32
        except RuntimeError:  # PyTorch refuses to mix this switch with its newer `fp32_precision`.
            self.give_way("the script sets the precision of its products itself")
            return False
