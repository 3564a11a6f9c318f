"""How a faster path declines."""

import functools
import sys


class GiveWay(Exception):
    """Raised with the reason, before anything that the caller can see has changed."""


@functools.cache
def say_once(message: str) -> None:
    print(f"speedups: decode-loop: {message}", file=sys.stderr)
