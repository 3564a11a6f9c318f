"""A hook of the script sees the inside of a model, and may keep it or ask for its gradient at any later step."""

from __future__ import annotations

import functools
import inspect

from . import internals
from .change import Change
from .sites import Site
from .state import OURS, is_own, package_of


def is_scripts(hook: object) -> bool:
    while isinstance(hook, functools.partial):
        hook = hook.func
    hook = inspect.unwrap(hook)  # type: ignore[arg-type]  # As under `@torch.no_grad()`.
    function = hook if hasattr(hook, "__code__") else type(hook).__call__
    is_ours = package_of(getattr(function, "__globals__", {})) in OURS
    return not is_ours and is_own(getattr(function, "__code__", None))


def gives_way_to_hooks(change: Change, site: Site) -> bool:
    """For a change that alters what such a hook would see. The site itself watches for hooks that come later."""
    has_hooks = any(map(is_scripts, internals.hooks_of(site.modules)))
    if has_hooks:
        change.step_aside("a hook of the script sees the inside of the model")
    return has_hooks
