"""What makes it safe not to run a model's Python at every token, and a snapshot that shows when that has changed."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch
import transformers
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .. import internals
from ..sites import Detached
from .giving_way import GiveWay

# Code from these depends only on its arguments and its module's attributes. Other code may read anything.
KNOWN_PACKAGES = {"torch", "transformers", "peft", "typing_extensions"}
KNOWN_ATTENTION = {"eager", "sdpa", "flash_attention_2", "flash_attention_3"}
# Transformers' loop calls these at every token, and ours does not.
LOOP_METHODS = "prepare_inputs_for_generation", "_update_model_kwargs_for_generation", "_prefill"
# Transformers leaves these behind, to collect hidden states when asked and to train adapters.
IDLE_HOOKS = "output_capturing_hook", "make_inputs_require_grads"
REPLACED_CALL = "_compiled_call_impl"
TABLES = {dict, OrderedDict, set}
PLAIN = {bool, int, float, str, type(None), torch.dtype}


def package_of(function: Any) -> str:
    """By where its code was written, which `functools.wraps` does not hide."""
    return str(getattr(function, "__globals__", {}).get("__name__", "")).partition(".")[0]


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def helpers_of(function: Any) -> dict[str, Any]:
    """The functions of its file, or imported there, that it names."""
    inner = inspect.unwrap(function)
    names = names_in(inner.__code__) if isinstance(inner, FunctionType) else ()
    found = {name: inner.__globals__.get(name) for name in names}
    return {name: value for name, value in found.items() if callable(value) and not isinstance(value, type)}


def functions_run_by(model: Any, classes: Iterable[type[torch.nn.Module]]) -> list[Any]:
    attention = ALL_ATTENTION_FUNCTIONS.get(model.config._attn_implementation)
    pending = (
        [kind.forward for kind in classes]
        + [kind.__call__ for kind in classes if kind.__call__ is not torch.nn.Module.__call__]
        + [getattr(type(model), name) for name in LOOP_METHODS]
    )
    pending += [attention] if attention else []
    found: dict[int, Any] = {}
    while pending:
        function = pending.pop()
        if id(function) not in found:
            found[id(function)] = function
            pending += [function.__wrapped__] if hasattr(function, "__wrapped__") else []
            if "transformers.models." in getattr(function, "__globals__", {}).get("__name__", ""):
                pending += helpers_of(function).values()
    return list(found.values())


def described(value: Any) -> object:
    """Equal for equal settings. A tensor counts by where it lies, since its contents are read afresh by every call."""
    kind = type(value)
    if kind in PLAIN:
        return value
    if isinstance(value, dict):
        return [*value, *map(described, value.values())] if value else ()
    if isinstance(value, (list, tuple, set)):
        return [*map(described, value)]
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        return (value.data_ptr(), value.dtype, value.shape, value.stride()) if value.layout is torch.strided else kind
    return id(value)


def is_compiled(module: torch.nn.Module) -> bool:
    call: object = internals.own_call(module)
    # A site goes around a model at its first call, and our own calls pass through it.
    call = getattr(call.call, "plain", None) if isinstance(call, Detached) else call
    return call != module._call_impl


def snapshot(model: Any) -> list[object]:
    """Differs whenever a graph or a table of the model's weights may have gone stale."""
    modules = list(model.modules())
    classes = dict.fromkeys(map(type, modules))
    matmul = torch.backends.cuda.matmul
    state: list[object] = [
        functions_run_by(model, classes),
        described(internals.global_hook_tables()),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda"),
        matmul.fp32_precision if torch.__version__ >= "2.9" else matmul.allow_tf32,
        matmul.allow_bf16_reduced_precision_reduction,
        matmul.allow_fp16_reduced_precision_reduction,
    ]
    configs = {}
    for module in modules:
        attributes = vars(module)
        if REPLACED_CALL in attributes:
            attributes = {name: x for name, x in attributes.items() if name != REPLACED_CALL or is_compiled(module)}
        state.append(type(module))
        # This runs in every call, and most attributes are plain values or empty tables of hooks.
        state += [
            x if type(x) in PLAIN else () if type(x) in TABLES and not x else described(x) for x in attributes.values()
        ]
        if isinstance(attributes.get("config"), transformers.PreTrainedConfig):
            configs[id(module.config)] = vars(module.config)
    return [*state, described(configs)]


def has_own_hooks(module: torch.nn.Module) -> bool:
    hooks = *module._forward_hooks.values(), *module._forward_pre_hooks.values()
    return any(package_of(hook) != "transformers" or hook.__name__ not in IDLE_HOOKS for hook in hooks)


def drops_out(module: torch.nn.Module) -> bool:
    rates = [value for name, value in vars(module).items() if "drop" in name or "jitter" in name or name == "p"]
    return module.training and any(isinstance(rate, float) and rate > 0 for rate in rates)


def require_plain(model: Any) -> None:
    """Gives way unless the model's forward pass does nothing but compute, on one card."""
    if any(internals.global_hook_tables()):
        raise GiveWay("a hook is registered for all modules")
    if model.config._attn_implementation not in KNOWN_ATTENTION:
        raise GiveWay(f"the model's attention is {model.config._attn_implementation}")
    for name, module in model.named_modules():
        where, rope_type = name or "the model", str(getattr(module, "rope_type", ""))
        if has_own_hooks(module):
            raise GiveWay(f"{where} has a hook")
        if any(method in vars(module) for method in ("forward", *LOOP_METHODS)) or is_compiled(module):
            raise GiveWay(f"a method of {where} was replaced or compiled")
        if drops_out(module) or (module.training and getattr(module, "gradient_checkpointing", False)):
            raise GiveWay(f"{where} is in training mode, with dropout or checkpointing")
        if "dynamic" in rope_type or "longrope" in rope_type:
            raise GiveWay("the model's rotation changes with the length of the text")
    for function in functions_run_by(model, dict.fromkeys(map(type, model.modules()))):
        if not inspect.isbuiltin(function) and not is_known(function):
            raise GiveWay(
                f"the model runs {getattr(function, '__qualname__', function)}, which is not Transformers' own"
            )
    device = model.device
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.device != device:
            raise GiveWay(f"{name} is quantized, sharded or on another device")


def is_known(function: Any) -> bool:
    if isinstance(function, FunctionType):
        return package_of(function) in KNOWN_PACKAGES
    return type(function).__module__.partition(".")[0] in KNOWN_PACKAGES
