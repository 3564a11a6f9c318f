"""Finds the script's own functions that hold a forward pass or a whole step, from the stacks of a few steps."""

from __future__ import annotations

import dis
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FrameType

LIBRARY_FOLDERS = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, os.path.dirname(__file__))
# A function that names one of these reads results, logs or fetches its data, which neither a compiler nor a graph can.
HOST_WORK = {"item", "tolist", "cpu", "numpy", "print", "log", "append", "cuda", "to", "next", "time", "save"}
READS = {"numpy", "tolist", "item"}
CHANGES_MODES = {"train", "eval", "no_grad", "inference_mode", "grad"}
TRAINING_WORDS = re.compile(r"\.backward\(|\boptim\b|Trainer\b|\.fit\(")


def is_own(file: str) -> bool:
    return not file.startswith((*LIBRARY_FOLDERS, "<")) and "-packages" not in file


def own_frames() -> Iterator[FrameType]:
    """From the innermost outward."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if is_own(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def may_train_later() -> bool:
    """Whether the script's own files speak of training."""
    files = {frame.f_code.co_filename for frame in own_frames()}
    files.update(str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values()))
    for file in files:
        if is_own(file) and file.endswith(".py") and os.path.isfile(file):
            with open(file, encoding="utf-8", errors="replace") as source:
                if TRAINING_WORDS.search(source.read()):
                    return True
    return False


def keeps_a_copy(code: CodeType) -> bool:
    """Whether it copies something to the host, and does not go on to read it, as `x.cpu().numpy()` does."""
    names = [each.argval for each in dis.get_instructions(code) if isinstance(each.argval, str)]
    return any(name == "cpu" and following not in READS for name, following in zip(names, [*names[1:], None]))


def name_of(frame: FrameType) -> str | None:
    """The name by which the function can be replaced: `step`, or `Learner.step`. A nested function has none."""
    code = frame.f_code
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE):
        return None
    if getattr(frame.f_globals.get(code.co_name), "__code__", None) is code:
        return str(code.co_name)
    owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    for kind in type(owner).__mro__:
        if (
            getattr(vars(kind).get(code.co_name), "__code__", None) is code
            and frame.f_globals.get(kind.__name__) is kind
        ):
            return f"{kind.__name__}.{code.co_name}"
    return None


class FunctionFinder:
    def __init__(self) -> None:
        # The calls of each function that has been around every model's call so far, from the innermost outward.
        self.calls: dict[CodeType, list[FrameType]] | None = None
        self.around_backward: set[CodeType] = set()

    def model_called(self) -> None:
        frames = {frame.f_code: frame for frame in own_frames()}
        earlier = {code: [] for code in frames} if self.calls is None else self.calls
        self.calls = {
            code: calls if calls and calls[-1] is frames[code] else [*calls, frames[code]]
            for code, calls in earlier.items()
            if code in frames
        }

    def backward(self) -> None:
        self.around_backward.update(frame.f_code for frame in own_frames())

    def found(self, steps: int) -> dict[str, object]:
        """The outermost of each kind. One that holds the loop is called once, and the others in every step."""
        forward = step = None
        for code, calls in (self.calls or {}).items():
            name = name_of(calls[0])
            if HOST_WORK.intersection(code.co_names) or len(calls) < steps:
                break
            function = name and {"file": os.path.basename(code.co_filename), "name": name}
            is_once_a_step = len(calls) <= steps + 1
            if code in self.around_backward:
                step = (is_once_a_step and function) or step
            elif not CHANGES_MODES.intersection(code.co_names):
                forward = function or forward
        keeps_copies = any(map(keeps_a_copy, self.calls or {}))
        return {"forwardFunction": forward, "stepFunction": step, "keepsCopies": keeps_copies}
