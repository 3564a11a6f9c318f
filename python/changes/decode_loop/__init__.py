"""Makes Transformers' `generate` decode at close to the speed of the card's memory.

`generate` still reads its arguments, and builds its processors and criteria. Only its loop over tokens is replaced:

  loop.py       the loop, and which calls it takes      watching.py   what it assumes of a model, checked at each call
  prompt.py     the pass over the prompt                choice.py     from logits to tokens
  fused.py      one kernel a token, for llama.py's models on Hopper
  graphed.py    one CUDA graph a token, for other models and cards

Whatever it cannot do as Transformers would goes to Transformers' own loop, and the reason is printed once.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

import torch

from ..change import Change, Comparison
from .giving_way import GiveWay

if TYPE_CHECKING:
    from .loop import Loop

OLDEST_TRANSFORMERS = 5, 17
MOST_TIMES_OWN_ERROR = 1.5


class DecodeLoop(Change):
    kind = "decode-loop"
    acts_in_sites = False

    def install(self) -> None:
        """Transformers is not imported here, since the script may yet set variables that it reads at its import."""
        self.is_in_place = False
        self.loop: Loop | None = None
        self.take_place()
        self.waiting = torch.nn.modules.module.register_module_module_registration_hook(self.take_place)

    def take_place(self, *_: object) -> None:
        mixin: Any = getattr(sys.modules.get("transformers.generation.utils"), "GenerationMixin", None)
        if self.is_in_place or mixin is None:
            return
        self.is_in_place, original = True, mixin._sample

        @functools.wraps(original)
        def sample(model: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                if self.is_on:
                    self.loop = self.loop or self.new_loop()
                    return self.loop.sample(model, *args, **kwargs)
            except GiveWay as reason:
                self.step_aside(str(reason))
            return original(model, *args, **kwargs)

        mixin._sample = sample

    def new_loop(self) -> Loop:
        if tuple(map(int, sys.modules["transformers"].__version__.split(".")[:2])) < OLDEST_TRANSFORMERS:
            raise GiveWay(f"Transformers is older than {'.'.join(map(str, OLDEST_TRANSFORMERS))}")
        from .loop import Loop

        return Loop(self.count_pass)

    def count_pass(self) -> None:
        self.uses += 1
        if Change.on_replaced_call:
            Change.on_replaced_call()

    def compare(self) -> list[Comparison]:
        """This may run in the midst of a call, so a second loop answers that call's prompt again."""
        busy, uses = self.loop, self.uses
        if busy is None or busy.last_call is None or busy.last_call.model() is None:
            return []
        from . import accuracy

        self.loop = self.new_loop()
        try:
            plain, changed, exact = accuracy.logits_three_ways(self, busy.last_call)
        finally:
            self.loop = busy
        if self.uses == uses:
            return []
        if torch.equal(plain, exact):
            return [Comparison("outputs", [plain], [changed])]
        return [Comparison("outputs", [plain], [changed], [exact], MOST_TIMES_OWN_ERROR)]
