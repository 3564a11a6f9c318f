"""Makes Transformers' `generate` decode at close to the speed of the card's memory. Call `install()` once.

`generate` still reads its arguments, and builds its processors and criteria. Only its loop over tokens is replaced:

  loop.py       the loop, and which calls it takes      watching.py   what it assumes of a model, checked at each call
  prompt.py     the pass over the prompt                choice.py     from logits to tokens
  fused.py      one kernel a token, for llama.py's models on Hopper
  graphed.py    one CUDA graph a token, for other models and cards

Whatever it cannot do as Transformers would goes to Transformers' own loop, and the reason is printed once.
"""

import functools
from typing import Any

from .giving_way import GiveWay, say_once

OLDEST_TRANSFORMERS = 5, 17


def install() -> None:
    import transformers

    if tuple(map(int, transformers.__version__.split(".")[:2])) < OLDEST_TRANSFORMERS:
        say_once(f"generate runs as usual, since Transformers is older than {'.'.join(map(str, OLDEST_TRANSFORMERS))}")
        return
    from . import loop

    original = transformers.GenerationMixin._sample
    if hasattr(original, "is_decode_loop"):
        return

    @functools.wraps(original)
    def sample(model: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return loop.sample(model, *args, **kwargs)
        except GiveWay as reason:
            say_once(f"generate runs as usual, since {reason}")
        return original(model, *args, **kwargs)

    vars(sample)["is_decode_loop"] = True
    transformers.GenerationMixin._sample = sample
