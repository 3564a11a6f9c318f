"""Every private name of PyTorch that the probe uses. The tests run on the oldest and the newest supported release."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.utils._pytree

OLDEST_RELEASES = {"torch": (2, 4), "transformers": (4, 46)}
# The method that every optimiser's constructor calls, also where it was unpickled.
OPTIMIZER_MADE = "_patch_step_function"
LOADER_STARTED = "_get_iterator"


def too_old(name: str) -> str | None:
    """Why this library, which the script has imported, cannot be worked with."""
    release, oldest = str(sys.modules[name].__version__), OLDEST_RELEASES[name]
    if tuple(int(part) for part in release.split(".")[:2]) >= oldest:
        return None
    return f"the script runs on {name} {release}, and warpsight needs {oldest[0]}.{oldest[1]} or later"


def leaves_of(tree: Any) -> list[Any]:
    return torch.utils._pytree.tree_flatten(tree)[0]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, torch.Tensor)]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return torch.utils._pytree.tree_map(function, tree)


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a tensor that FSDP2 has spread over the ranks, or else the tensor."""
    return getattr(tensor, "_local_tensor", tensor)


def is_sharded(model: torch.nn.Module) -> bool:
    names = (kind.__name__ for module in model.modules() for kind in type(module).__mro__)
    return any(name in ("FSDPModule", "FullyShardedDataParallel", "DeepSpeedEngine") for name in names)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def compilations() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0


def draw_as_uncompiled() -> None:
    """Compiled code then draws the same random numbers as the script's own, though more slowly."""
    import torch._inductor.config

    torch._inductor.config.fallback_random = True


def replace_unlisted(module: object, stand_ins: dict[str, Any]) -> None:
    """The compiler lists PyTorch's functions, and would not look into a stand-in that it found in one's place.

    It lists them again when a process group is made.
    """
    import torch._dynamo.trace_rules

    rules: Any = torch._dynamo.trace_rules
    originals, forget = {name: getattr(module, name) for name in stand_ins}, rules.clear_lru_cache

    def list_again() -> None:
        vars(module).update(originals)
        forget()
        rules.get_torch_obj_rule_map()
        vars(module).update(stand_ins)

    rules.clear_lru_cache = list_again
    list_again()


def fetcher_class() -> type:
    return torch.utils.data._utils.fetch._MapDatasetFetcher


def own_call(module: torch.nn.Module) -> Callable[..., Any]:
    """What calling the module runs: its hooks and `forward`."""
    return module._compiled_call_impl or module._call_impl


def replace_call(module: torch.nn.Module, call: Callable[..., Any]) -> Callable[[], None]:
    """Gives the function that undoes it."""
    earlier, module._compiled_call_impl = module._compiled_call_impl, call
    return lambda: setattr(module, "_compiled_call_impl", earlier)


def backward_within_modes(roots: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor]) -> None:
    """`torch.autograd.backward` leaves the present function mode, and a checkpointed block would run again without."""
    run = torch.autograd.graph._engine_run_backward
    run(tuple(roots), tuple(gradients), False, False, (), allow_unreachable=True, accumulate_grad=True)


def without_function_modes() -> Any:
    return torch._C.DisableTorchFunction()


def uncompiled() -> Any:
    """Whatever the script compiled itself runs as Python. Before PyTorch 2.6 it stays compiled."""
    can = compilations() > 0 and hasattr(torch.compiler, "set_stance")
    return torch.compiler.set_stance("force_eager") if can else contextlib.nullcontext()


@contextlib.contextmanager
def never_compiled() -> Iterator[None]:
    """The same on every release, and also for what the script has yet to compile."""
    from torch._dynamo import eval_frame

    with contextlib.ExitStack() as restore:
        if hasattr(torch.compiler, "set_stance"):
            restore.enter_context(torch.compiler.set_stance("force_eager"))
        else:
            name = "_maybe_set_eval_frame" if hasattr(eval_frame, "_maybe_set_eval_frame") else "set_eval_frame"
            plain = getattr(eval_frame, name)
            restore.callback(setattr, eval_frame, name, plain)
            setattr(eval_frame, name, lambda _: plain(None))
        yield
