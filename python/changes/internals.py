"""Every private name of PyTorch that the changes use. The tests run on the oldest and the newest supported release."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils.data import DataLoader, _utils

OLDEST_RELEASES = {"torch": (2, 4), "transformers": (4, 46)}
HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# A module's parameters, buffers and children are found in these, whatever name the code asks for.
MEMBER_TABLES = ("_parameters", "_buffers", "_modules")

flatten: Callable[..., Any] = _pytree.tree_flatten
unflatten: Callable[..., Any] = _pytree.tree_unflatten


def require_supported_releases() -> None:
    for name, oldest in OLDEST_RELEASES.items():
        release = getattr(sys.modules.get(name), "__version__", None)
        if release and tuple(int(part) for part in release.split(".")[:2]) < oldest:
            raise RuntimeError(f"speedups.py needs {name} {oldest[0]}.{oldest[1]} or later, and this is {release}")


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in _pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def current_stream_key() -> Hashable:
    """Tells streams apart, without the time that making a `Stream` takes."""
    device = torch._C._cuda_getDevice()
    return device, torch._C._cuda_getCurrentRawStream(device)


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return _pytree.tree_map_only(torch.Tensor, function, tree)


def version_of(tensor: torch.Tensor) -> int:
    """Goes up with each write in place."""
    return 0 if tensor.is_inference() else tensor._version


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def without_counting(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, for a write that its version is not to show."""
    uncounted: torch.Tensor = torch._C.TensorBase.data.__get__(tensor)  # type: ignore[attr-defined]
    return uncounted


def copies_of(tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """In a few kernels, however many tensors there are."""
    return torch._foreach_mul(list(tensors), 1) if tensors else []


def copy_each(pairs: Sequence[tuple[torch.Tensor, Any]]) -> None:
    """Copies the second of each pair into the first."""
    if pairs:
        torch._foreach_copy_([target for target, _ in pairs], [source for _, source in pairs])


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a tensor that FSDP2 has spread over the ranks, or else the tensor."""
    return getattr(tensor, "_local_tensor", tensor)


def own_call(module: torch.nn.Module) -> Callable[..., Any]:
    """What calling the module runs: its hooks and `forward`."""
    return module._compiled_call_impl or module._call_impl


def replace_call(module: torch.nn.Module, call: Callable[..., Any]) -> None:
    """Puts it where `Module.compile` puts its function, so that the module keeps its class and its keys."""
    module._compiled_call_impl = call


def hook_ids(module: torch.nn.Module) -> list[int]:
    """Without those that Transformers adds when hidden states are first asked for. What they see is a result."""
    hooks = (each for table in HOOK_TABLES for each in getattr(module, table).items())
    return [key for key, hook in hooks if getattr(hook, "__module__", None) != "transformers.utils.output_capturing"]


def hooks_of(modules: Sequence[torch.nn.Module]) -> list[object]:
    """With those that are set on all modules."""
    tables = [*global_hook_tables(), *(getattr(module, table) for module in modules for table in HOOK_TABLES)]
    return [getattr(hook, "hook", hook) for table in tables for hook in table.values()]


def has_hooks_before(module: torch.nn.Module) -> bool:
    return bool(module._forward_pre_hooks)


def global_hook_tables() -> list[dict[int, Any]]:
    return [getattr(torch.nn.modules.module, f"_global{table}") for table in HOOK_TABLES]


def has_backward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._backward_hooks or module._backward_pre_hooks)


def has_gradient_hooks(tensor: torch.Tensor) -> bool:
    return bool(tensor._backward_hooks or getattr(tensor, "_post_accumulate_grad_hooks", None))


def gradient_hook_table(tensor: Any) -> dict[int, Any]:
    """Where `register_hook` will put the hooks of a new tensor. They still run when the tensor is gone."""
    table: dict[int, Any] = collections.OrderedDict()
    tensor._backward_hooks = table
    tensor.grad_fn._register_hook_dict(tensor)
    return table


def has_chosen_inputs() -> bool:
    """Whether this backward pass is for given tensors, as that of `autograd.grad` is."""
    return not torch.autograd._is_checkpoint_valid()


# Of each backward pass that is running, the tensors whose gradients it was asked for.
chosen_inputs: dict[object, Sequence[object]] = {}


@functools.cache
def note_chosen_inputs() -> None:
    autograd: Any = torch.autograd
    plain = autograd._engine_run_backward

    def run(outputs: Any, gradients: Any, retains: bool, creates: bool, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        key = object()
        chosen_inputs[key] = inputs
        try:
            return plain(outputs, gradients, retains, creates, inputs, *args, **kwargs)
        finally:
            del chosen_inputs[key]

    autograd._engine_run_backward = run


def may_be_chosen(tensor: torch.Tensor) -> bool:
    """Whether this backward pass is for that tensor. It may be if it was not noted, or if it names an edge."""
    chosen = [x for inputs in list(chosen_inputs.values()) for x in inputs]
    return has_chosen_inputs() and (not chosen or any(x is tensor or not torch.is_tensor(x) for x in chosen))


def is_transformed() -> bool:
    """Under vmap, a tracer, forward-mode derivatives or a mode that watches each op, the script's own ops must run."""
    return bool(
        torch._C._functorch.peek_interpreter_stack() is not None
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
    )


def backward_pass_id() -> int:
    return torch._C._current_graph_task_id()


def is_in_backward() -> bool:
    return backward_pass_id() != -1


def is_graph_retained() -> bool:
    """Older releases do not tell, and then it may be."""
    return bool(getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)())


def backward_of(context: object) -> Callable[..., Any] | None:
    """The `backward` of the autograd function whose `ctx` this is."""
    return getattr(getattr(type(context), "_forward_cls", None), "backward", None)


@contextlib.contextmanager
def substituted(modules: Sequence[torch.nn.Module], twins: dict[int, torch.Tensor]) -> Iterator[None]:
    """Gives the modules other parameters for a while. `twins` is keyed by the id of the one to replace."""
    slots: list[tuple[Any, Any]] = [(m._parameters, name) for m in modules for name in m._parameters]
    # A recurrent layer that finds new weights copies them, unless its own list of them is changed too.
    recurrent: list[Any] = [m for m in modules if isinstance(m, torch.nn.RNNBase)]
    slots += [(m._flat_weights, index) for m in recurrent for index in range(len(m._flat_weights))]
    earlier = [(table, key, table[key]) for table, key in slots if id(table[key]) in twins]
    references = [(m, m._flat_weight_refs) for m in recurrent]
    try:
        for table, key, value in earlier:
            table[key] = twins[id(value)]
        for m in recurrent:
            m._flat_weight_refs = [None if weight is None else weakref.ref(weight) for weight in m._flat_weights]
        yield
    finally:
        for table, key, value in earlier:
            table[key] = value
        for m, own in references:
            m._flat_weight_refs = own


def fp32_precisions() -> tuple[object, ...]:
    """Of products and convolutions. Once a script has used the newer switches, reading the older ones raises."""
    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):
        return (
            backends.cuda.matmul.fp32_precision,
            backends.cudnn.conv.fp32_precision,
            backends.cudnn.rnn.fp32_precision,
        )
    return backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32


def configure_dynamo(dynamic: bool) -> None:
    import torch._dynamo

    config: Any = torch._dynamo.config
    config.skip_nnmodule_hook_guards = False  # Or a hook that is added later would never run.
    if torch.__version__.startswith("2.4."):
        config.inline_inbuilt_nn_modules = True  # Weights are inputs of a graph, so one graph serves many blocks.
    config.suppress_errors = True  # Code that cannot be traced runs as it is.
    if dynamic:
        config.specialize_float = True  # Only sizes vary; a rate or a scale stays a constant.


def keep_graphs_whole() -> None:
    """Under DDP, Dynamo cuts a graph at each bucket of gradients, so that they can be sent early."""
    import torch._dynamo

    config: Any = torch._dynamo.config
    config.optimize_ddp = False


def inductor(graph: torch.fx.GraphModule, inputs: Sequence[Any], with_cuda_graphs: bool) -> Callable[..., Any]:
    from torch._inductor.compile_fx import compile_fx

    patches = {"triton.cudagraphs": True} if with_cuda_graphs else None
    compiled: Any = compile_fx(graph, list(inputs), config_patches=patches)
    return compiled  # type: ignore[no-any-return]


def example_of(node: object) -> Any:
    """What Dynamo saw at a node of its graph: for a tensor, one with the shape and type but no values."""
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def has_compiled() -> bool:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters["stats"]["unique_graphs"])


def uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Whatever the script compiled itself runs as Python. Before PyTorch 2.6 it stays compiled."""
    can = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    return torch.compiler.set_stance("force_eager") if can else contextlib.nullcontext()


@contextlib.contextmanager
def as_if_capturing() -> Iterator[None]:
    """Transformers builds its masks in another way during a capture, in which it cannot look at their values."""
    namespace = getattr(sys.modules.get("transformers.utils.import_utils"), "__dict__", {})
    plain = namespace.get("is_cuda_stream_capturing")
    namespace.update({"is_cuda_stream_capturing": lambda: True} if plain else {})
    try:
        yield
    finally:
        namespace.update({"is_cuda_stream_capturing": plain} if plain else {})


def update_functions() -> list[tuple[ModuleType, str]]:
    """The functions to which Adam, AdamW and SGD hand their lists of tensors."""
    return [(sys.modules[f"torch.optim.{name}"], name) for name in ("adam", "adamw", "sgd")]


def wrap_loaders(start: Callable[[DataLoader[Any], Callable[[], Any]], Any]) -> None:
    """`start` is called whenever a loader makes an iterator, with the function that would make it."""
    plain = DataLoader._get_iterator
    DataLoader._get_iterator = lambda self: start(self, lambda: plain(self))


def forget_being_a_worker() -> None:
    """A data set that asks `get_worker_info` then hears what it would have heard in the script's own process."""
    _utils.worker._worker_info = None


class LoaderIterator:
    """The inside of an iterator that loads in the script's own process."""

    def __init__(self, iterator: Any) -> None:
        self.indexes: Iterator[Any] = iterator._sampler_iter
        self.fetch: Callable[[Any], Any] = iterator._dataset_fetcher.fetch
        self.seed: int = iterator._base_seed
        self.pins: bool = iterator._pin_memory

    def load(self, indexes: Any) -> Any:
        """As the loader itself would."""
        batch = self.fetch(indexes)
        return _utils.pin_memory.pin_memory(batch) if self.pins else batch

    @staticmethod
    def feed(iterator: Any, batches: Iterator[Any]) -> None:
        iterator._next_data = batches.__next__


def tensor_without_memory(kind: type[torch.Tensor], like: torch.Tensor) -> torch.Tensor:
    make: Any = torch.Tensor._make_wrapper_subclass
    made: torch.Tensor = make(kind, like.shape, strides=like.stride(), dtype=like.dtype, device=like.device)
    return made


def turn_into(stand_in: torch.Tensor, value: torch.Tensor) -> bool:
    """Makes one the other for all who hold it, unless C++ is among them. `value` is of no use afterwards."""
    with without_subclasses():
        if stand_in._use_count() > 1:  # type: ignore[attr-defined]
            return False
    # In this order another thread sees a tensor that works at every moment.
    try:
        torch._C._swap_tensor_impl(stand_in, value)
    except RuntimeError:  # C++ holds it weakly, as the profiler does.
        return False
    vars(stand_in).pop("transfer")
    stand_in.__class__ = torch.Tensor
    return True


def without_subclasses() -> contextlib.AbstractContextManager[Any]:
    manager: contextlib.AbstractContextManager[Any] = torch._C.DisableTorchFunctionSubclass()
    return manager
