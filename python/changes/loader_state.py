"""The state that loading any sample depends on. A trace of one batch shows only some: an augmentation may be rare."""

from __future__ import annotations

import builtins
import gc
import random
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from . import internals
from .state import LARGEST_COPIED_BYTES, LONGEST_FOLLOWED, State, Trace, is_own, is_own_file


class LoaderState(State):
    """A large tensor counts as a large array, of which only each batch's rows are compared."""

    def visit_tensor(self, tensor: torch.Tensor) -> None:
        is_plain = tensor.layout is torch.strided and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if is_plain and tensor.is_cpu and tensor.nbytes > LARGEST_COPIED_BYTES:
            self.tensors.append(tensor)
            self.large_arrays.append(tensor)
            self.readers.append(lambda: internals.version_of(tensor))
        else:
            super().visit_tensor(tensor)


def with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_nested(constant)


def reachable_functions(state: State) -> Iterator[tuple[types.CodeType, dict[str, Any]]]:
    """Those that are named, and those that run without being named, such as a constructor or `__enter__`."""
    built = {base for value in state.met.values() for base in type(value).__mro__}
    for value in state.met.values():
        functions = [value]
        if issubclass(type(value), type):
            functions = [
                getattr(member, "__func__", member) if type(member) in (staticmethod, classmethod) else member
                for name, member in vars(value).items()
                # The data set's own constructor names much that no sample needs.
                if (name.startswith("__") or state.takes_any_name) and not (name == "__init__" and value in built)
            ]
        yield from ((each.__code__, each.__globals__) for each in functions if type(each) is types.FunctionType)


def add_what_may_run(trace: Trace, roots: list[object]) -> None:
    """Adds the script's functions that the traced ones could call, and the modules that those import as they run."""
    while True:
        functions = (*trace.functions.items(), *reachable_functions(LoaderState(trace, roots)))
        own = {each: space for code, space in functions if is_own(code) for each in with_nested(code)}
        modules = {sys.modules.get(name) for code in own for name in code.co_names} - {None}
        imported = [each for each in modules if is_own_module(each) and all(each is not root for root in roots)]
        if own.keys() <= trace.functions.keys() and not imported:
            return
        trace.functions.update(own)
        roots += imported


def is_own_module(module: object) -> bool:
    members = getattr(module, "__dict__", {})
    return isinstance(file := members.get("__file__"), str) and is_own_file(file)


def generators_behind(values: Iterable[object]) -> Sequence[object]:
    """Random generators under any name, since a library's methods that have not run yet are not read."""
    numpy = sys.modules.get("numpy")
    kinds = (random.Random, torch.Generator, *((numpy.random.Generator, numpy.random.RandomState) if numpy else ()))
    pending: list[Any] = list(values)
    met, found = {id(vars(builtins))}, []
    while pending:
        value = pending.pop()
        kind = type(value)
        # A module's globals lead to everything in the process.
        if id(value) in met or issubclass(kind, types.ModuleType) or (kind is dict and "__builtins__" in value):
            continue
        met.add(id(value))
        if issubclass(kind, kinds):
            found.append(value)
        elif len(held := gc.get_referents(value)) <= LONGEST_FOLLOWED:
            pending += held
    return found
