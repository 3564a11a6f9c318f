"""Reaches a script from outside. A site is a model or a function whose calls the changes go around."""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from . import internals
from .change import Call, Change, first_line, installed, is_capturing, switched_off, without_dynamo
from .ties import Ties

PLAIN_TYPES = frozenset({bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device})


@dataclass
class Model:
    """A model, by its class and by how it was called when it was measured. Other calls run as before."""

    name: str
    with_gradients: bool = True
    training: bool = True


@dataclass
class Function:
    """A function or method of the script, such as `Function("train.py", "Learner.loss")`."""

    file: str
    name: str


class Detached:
    """A function that lives on a module, and that a copy or a pickle of the module does not take along."""

    def __init__(self, call: Call, in_copies: object = None) -> None:
        self.call, self.in_copies = call, in_copies

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.in_copies], 0)


class Site:
    # The site whose changed code is running. Another one within it then runs the script's own.
    running: Site | None = None
    # `warpsight optimize` counts steps and compares numbers through this. It takes the site and its arguments.
    observer: Callable[..., Any] | None = None
    # And through this it finds the change that made a call fail, so that its trial can go on with the others.
    find_culprits: Callable[..., list[Change]] | None = None

    def __init__(self, plain: Call, models: list[tuple[torch.nn.Module, Model]], holds_step: bool = False) -> None:
        self.plain, self.described, self.holds_step = plain, models, holds_step
        self.changed: Call | None = None
        self.changes: list[Change] = []
        # An outer change may forbid a graph for one call, and must know how much memory the graphs keep.
        self.allows_replay = True
        self.graph_bytes = 0
        self.has_just_compiled = False
        self.replayed_shapes: set[tuple[torch.Size, ...]] = set()
        # Tensors whose values a change has relied on, by their ids.
        self.constants: dict[int, torch.Tensor] = {}
        self.known_hooks: set[int] = set()
        self.new_hooks: set[int] = set()
        self.newest_hook = -1
        # A graph has one set of tensors, and the switches of precision are global.
        self.thread = threading.get_ident()
        sites.add(self)

    @property
    def models(self) -> list[torch.nn.Module]:
        return [model for model, _ in self.described]

    @property
    def modules(self) -> list[torch.nn.Module]:
        return list(dict.fromkeys(module for model in self.models for module in model.modules()))

    @property
    def with_gradients(self) -> bool:
        return any(about.with_gradients for _, about in self.described)

    def hooks(self) -> set[int]:
        ids = {key for table in internals.global_hook_tables() for key in table}
        return ids.union(*map(internals.hook_ids, self.modules))

    def build(self) -> Call:
        internals.require_supported_releases()
        self.known_hooks, self.ties = self.hooks(), Ties(self)
        call = self.plain
        for change in installed:
            wrapped = (change.wrap_step if self.holds_step else change.wrap)(self, call)
            if wrapped is not call:
                self.changes.append(change)
            call = wrapped
        if not any(change.uses_dynamo for change in self.changes):
            return call

        # A model may set itself up in its first call, and what was compiled for that would never run again.
        def first_call(*args: Any, **kwargs: Any) -> Any:
            self.changed = call
            with without_dynamo():
                return call(*args, **kwargs)

        return first_call

    def has_new_hooks(self) -> bool:
        """A hook sees the inside of a model, where types and layouts have changed. Looking is cheap until one comes."""
        if self.new_hooks or self.newest_hook != RemovableHandle.next_id:
            self.newest_hook, self.new_hooks = RemovableHandle.next_id, self.hooks() - self.known_hooks
        return bool(self.new_hooks)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        earlier, Site.running = Site.running, self
        try:
            yield
        finally:
            Site.running = earlier

    def is_as_measured(self) -> bool:
        # A function that holds a whole step may set the models' mode itself.
        in_mode = self.holds_step or all(model.training == about.training for model, about in self.described)
        is_own_thread = threading.get_ident() == self.thread
        return (
            in_mode
            and is_own_thread
            and torch.is_grad_enabled() == self.with_gradients
            and not internals.is_transformed()
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or Site.running or not self.is_as_measured():
            return self.plain(*args, **kwargs)
        if Site.observer:
            return Site.observer(self, args, kwargs)
        return self.run(args, kwargs)

    def run(self, args: Any, kwargs: Any) -> Any:
        self.changed = self.changed or self.build()
        if self.has_just_compiled and not is_capturing():
            # Compiling leaves so many objects that Python would stop some later step for tenths of a second.
            self.has_just_compiled = False
            gc.collect()
        if self.changes and self.has_new_hooks():
            self.changes[-1].step_aside("a hook was added to the model")
            return self.plain(*args, **kwargs)
        if self.holds_step:
            return self.changed(*args, **kwargs)
        leaves = internals.flatten((args, kwargs))[0]
        versions = [internals.version_of(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        has_cache = any(map(is_cache, leaves))
        try:
            with self.busy():
                if not any(change.is_on for change in self.changes):
                    return self.changed(*args, **kwargs)
                return self.ties.call(self.changed, args, kwargs, may_repeat=not has_cache)
        except Exception as error:
            # A forward pass may run again unless it has written to its arguments, such as a cache of keys.
            in_use = [change for change in self.changes if change.is_on]
            may_be_written = has_cache or versions != [
                internals.version_of(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)
            ]
            if may_be_written or not in_use:
                raise
            failure = first_line(error)
        return self.run_plainly(args, kwargs, in_use, failure)

    def run_plainly(self, args: Any, kwargs: Any, changes: list[Change], failure: str) -> Any:
        """If the script's own code fails too, the error is the script's, and the changes stay."""
        with self.busy(), switched_off(changes):
            result = self.plain(*args, **kwargs)
        culprits = Site.find_culprits(self, args, kwargs) if Site.find_culprits else []
        for change in culprits or changes:
            change.give_way(f"the changed code failed with {failure}")
            change.has_failed = not culprits
        return result


sites: weakref.WeakSet[Site] = weakref.WeakSet()


def is_cache(argument: object) -> bool:
    """Any object that is not a tensor, a plain value or the owner of a model may have been changed by a call."""
    if isinstance(argument, (torch.Tensor, torch.nn.Module)) or type(argument) in PLAIN_TYPES:
        return False
    return not any(isinstance(value, torch.nn.Module) for value in getattr(argument, "__dict__", {}).values())


def replace_function(wanted: Function, site_for: Callable[[Call], Site]) -> bool:
    """Looks for it among the callers of this moment, and says whether it was there."""
    *path, name = wanted.name.split(".")
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_name, os.path.basename(frame.f_code.co_filename)) != (name, wanted.file):
        frame = frame.f_back
    owner: Any = frame.f_globals if frame else {}
    for part in path:
        owner = owner.get(part) if isinstance(owner, dict) else getattr(owner, part, None)
    plain = (owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})).get(name)
    if not callable(plain):
        return False
    site = site_for(plain)

    @functools.wraps(plain)
    def function(*args: Any, **kwargs: Any) -> Any:
        return site(*args, **kwargs)

    if not isinstance(owner, dict):
        setattr(owner, name, function)
        return True
    # A caller in another file has imported it by name.
    while frame:
        if frame.f_globals.get(name) is plain:
            frame.f_globals[name] = function
        frame = frame.f_back
    return True


def install(
    changes: Sequence[Change],
    models: Sequence[Model] = (),
    forward: Function | None = None,
    step: Function | None = None,
) -> None:
    """Each change goes around those before it. They go around `forward` where it is given, and else each model.

    `step` is the function that holds a whole step, with its backward pass.
    """
    internals.require_supported_releases()
    installed.extend(changes)
    for change in changes:
        change.install()
    plain_call, waiting = torch.nn.Module.__call__, list(models)
    in_functions: list[tuple[torch.nn.Module, Model]] = []
    met: weakref.WeakKeyDictionary[torch.nn.Module, Model] = weakref.WeakKeyDictionary()
    has_forward = False

    def meet(model: torch.nn.Module) -> None:
        nonlocal has_forward
        how = Model(type(model).__name__, torch.is_grad_enabled(), model.training)
        earlier = met.get(model)
        if how not in waiting or (earlier and earlier.with_gradients >= how.with_gradients):
            return
        if len(waiting) == len(models):
            has_forward = bool(forward and replace_function(forward, lambda plain: Site(plain, in_functions)))
            if step and not replace_function(step, lambda plain: Site(plain, in_functions, holds_step=True)):
                print(f"speedups: {step.name} in {step.file} no longer calls the model", file=sys.stderr)
        waiting.remove(how)
        met[model], plain = how, internals.own_call(model)
        # Its first call had no gradients, so it passed for its twin, such as a target network or a teacher.
        if earlier:
            waiting.append(earlier)
            in_functions[:] = [each for each in in_functions if each[0] is not model]
            plain = plain.call.plain if isinstance(plain, Detached) and isinstance(plain.call, Site) else plain
        if has_forward or step:
            in_functions.append((model, how))
        if not has_forward:
            internals.replace_call(model, Detached(Site(plain, [(model, how)])))

    # The patch lifts itself during a call, so inner modules never meet it. The profiler wants the name `self`.
    def outermost_call(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        # A checkpointed block that runs again in the backward pass is no outermost module.
        if torch.compiler.is_compiling() or internals.is_in_backward():
            return plain_call(self, *args, **kwargs)
        torch.nn.Module.__call__ = plain_call
        try:
            meet(self.module if isinstance(self, torch.nn.parallel.DistributedDataParallel) else self)
            return plain_call(self, *args, **kwargs)
        finally:
            if waiting:
                torch.nn.Module.__call__ = outermost_call

    if waiting:
        torch.nn.Module.__call__ = outermost_call
