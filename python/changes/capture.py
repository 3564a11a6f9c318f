"""When a call may be replayed as a CUDA graph, and how one is captured.

A kind of call goes through three stages. It is traced, to learn which Python state it reads. It runs once more, to see
that it changes none of that. Then it is captured, and replayed for as long as the state stays the same.
"""

from __future__ import annotations

import contextlib
import random
import sys
import warnings
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from . import constants, internals, results
from .change import Call, Change, first_line, installed, is_capturing, without_collecting, without_dynamo
from .recompute import autocast_state
from .sites import PLAIN_TYPES, Site
from .state import State, Trace

MOST_GRAPHS = 8
MOST_UNSETTLED_CALLS = 3
# A capture costs about as much as this many replays save.
REPLAYS_THAT_PAY = 50
MOST_UNPAID_CAPTURES = 4
# A graph keeps its memory, so an evaluation needs as much again beside it.
MOST_MEMORY_SHARE = 0.45
LEAF_TYPES = PLAIN_TYPES | {torch.Tensor}

Graph = TypeVar("Graph")


class Unfit(Exception):
    """The call cannot be replayed, for this reason."""


class IdleDraws(TorchFunctionMode):
    """Counts the numbers that are drawn on the host and decide nothing, as in `torch.rand([]) < 0.0`."""

    def __init__(self) -> None:
        super().__init__()
        self.drawn: list[torch.Tensor] = []
        self.is_any_used = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.drawn and any(x is drawn for x in internals.tensors_in((args, kwargs)) for drawn in self.drawn):
            is_below = func in (torch.Tensor.lt, torch.Tensor.__lt__) and isinstance(args[1], (int, float))
            self.is_any_used |= not (is_below and args[1] <= 0)
        result = func(*args, **(kwargs or {}))
        if func is torch.rand and result.dim() == 0 and result.device.type == "cpu":
            self.drawn.append(result)
        return result


def draw_idly(count: int) -> None:
    """Whatever the script draws next, such as the order of its data, is then as it would have been."""
    for _ in range(count):
        torch.rand([], device="cpu")


def host_generators() -> object:
    numpy = sys.modules.get("numpy")
    return random.getstate(), numpy and (numpy.random.get_state()[1].tobytes(), numpy.random.get_state()[2:])


def library_settings() -> tuple[object, ...]:
    """What chooses the kernels of an op."""
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    attention = cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()
    precision = internals.fp32_precisions(), torch.get_default_dtype()
    modes = torch.are_deterministic_algorithms_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()
    return attention, precision, modes, cudnn.deterministic, cudnn.enabled, autocast_state()


def flat_arguments(args: Any, kwargs: Any) -> tuple[list[Any], Hashable]:
    """The leaves and their layout. The GPU may be waiting, so arguments without containers take a short way."""
    leaves = [*args, *kwargs.values()]
    if all(type(leaf) in LEAF_TYPES for leaf in leaves):
        return leaves, tuple(kwargs)
    leaves, layout = internals.flatten((args, kwargs))
    return leaves, repr(layout)


def fixed_copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides, or compiled code would be compiled again within the capture."""
    if 0 in tensor.stride():
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
    return copy.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


def fixed_copies(arguments: Any) -> Any:
    """A tensor that is passed twice stays one, for the same reason."""
    copies = {id(tensor): fixed_copy(tensor) for tensor in internals.tensors_in(arguments)}
    return internals.map_tensors(lambda tensor: copies[id(tensor)], arguments)


@contextlib.contextmanager
def capturing(graph: torch.cuda.CUDAGraph, pool: Any, stream: torch.cuda.Stream) -> Iterator[None]:
    """A wait for the GPU raises an error before it can spoil the capture."""
    torch.clear_autocast_cache()  # A cast that was cached outside the graph would never be made again.
    torch.cuda.synchronize(stream.device)
    earlier_mode = torch.cuda.get_sync_debug_mode()
    # What the script has compiled itself would be compiled again for another `torch.tensor`.
    constants_mode = contextlib.nullcontext() if is_compiled_by_script() else constants.without_copies()
    with torch.cuda.stream(stream), constants_mode, without_collecting():
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            with warnings.catch_warnings(record=True):
                torch.cuda.set_sync_debug_mode("error")
            yield
        finally:
            torch.cuda.set_sync_debug_mode(earlier_mode)
            torch.clear_autocast_cache()
            end_capture(graph)


def is_compiled_by_script() -> bool:
    return internals.has_compiled() and not any(change.uses_dynamo for change in installed)


def end_capture(graph: torch.cuda.CUDAGraph) -> None:
    with warnings.catch_warnings(record=True):
        try:
            graph.capture_end()
        except RuntimeError:
            # A spoiled capture leaves the generator believing that it goes on. A sound one sets that right.
            empty = torch.cuda.CUDAGraph()
            empty.capture_begin(capture_error_mode="thread_local")
            empty.capture_end()
            raise


class Watch(Generic[Graph]):
    """What is known of the calls that differ at most in their tensors' shapes."""

    def __init__(self, roots: Sequence[object]) -> None:
        self.roots, self.trace = roots, Trace()
        self.state: State | None = None
        self.ignored: set[tuple[int, object]] = set()
        self.is_traced = False
        self.idle_draws = self.unsettled_calls = 0
        self.seen: set[Hashable] = set()
        self.graphs: dict[Hashable, Graph] = {}


class Replayer(Generic[Graph]):
    """Calls the script's code until a graph may take its place. A subclass says what is captured."""

    # Whether each choice of trained weights gets its own graph, as a GAN that freezes its critic in turn needs.
    follows_freezing = False

    def __init__(self, change: Change, site: Site, call: Call) -> None:
        self.change, self.site, self.call = change, site, call
        self.watches: dict[Hashable, Watch[Graph]] = {}
        self.pools: dict[object, Any] = {}
        self.stream: Any = None
        self.scripts_stream: Any = None
        self.replays = self.unpaid_captures = 0
        self.is_refused = False
        self.has_recurrent_dropout = any(isinstance(m, torch.nn.RNNBase) and m.dropout for m in site.modules)

    def capture(self, watch: Watch[Graph], state: State, args: Any, kwargs: Any) -> Graph:
        raise NotImplementedError

    def replay(self, graph: Graph, tensors: list[torch.Tensor], args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def situation(self, state: State) -> Hashable:
        """What else, beside the shapes, needs a graph of its own. None where nothing may be replayed just now."""
        return ()

    def is_ready(self) -> bool:
        return True

    def before_capture(self, result: Any) -> Any:
        """Sees the result of each call that could have been captured, had it come before."""
        return result

    def entries_to_ignore(self, state: State) -> set[tuple[int, object]]:
        return set()

    def drop_graphs(self) -> None:
        self.watches.clear()
        self.pools.clear()
        self.site.graph_bytes, self.site.replayed_shapes = 0, set()

    def refuse(self, reason: str) -> None:
        self.change.step_aside(reason)
        self.is_refused = True
        self.drop_graphs()

    def forget(self, reason: str) -> None:
        """Starts again, unless that happens too often to pay."""
        if any(watch.graphs for watch in self.watches.values()):
            self.unpaid_captures = self.unpaid_captures + 1 if self.replays < REPLAYS_THAT_PAY else 0
            self.replays = 0
        self.drop_graphs()
        if self.unpaid_captures >= MOST_UNPAID_CAPTURES:
            self.refuse(reason)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        replays, result = self.change.uses, self.replay_or_call(args, kwargs)
        # After a new seed, a call without a graph frees the state of cuDNN's dropout, which the graphs point to.
        if self.has_recurrent_dropout and self.change.uses == replays and self.pools and not is_capturing():
            self.forget("a recurrent layer with dropout runs with and without a graph")
        return result

    def replay_or_call(self, args: Any, kwargs: Any) -> Any:
        if self.is_refused or not (self.change.is_on and self.site.allows_replay) or is_capturing():
            return self.call(*args, **kwargs)
        leaves, layout = flat_arguments(args, kwargs)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if not all(x.is_cuda and x.layout is torch.strided and not x.is_nested for x in tensors):
            self.change.step_aside("it is called with a tensor that is not a plain one on the GPU")
            return self.call(*args, **kwargs)
        others = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]
        values = tuple((type(x), x) if type(x) in PLAIN_TYPES else id(x) for x in others)
        places = tuple(isinstance(leaf, torch.Tensor) for leaf in leaves)
        writes = sum(map(internals.version_of, self.site.constants.values()))
        changes = tuple(change.is_on for change in installed), writes
        key = (layout, values, places, changes, library_settings())
        watch = self.watches.get(key)
        if watch is None:
            return self.first_call(key, others, args, kwargs)
        if not watch.is_traced:
            return self.traced_call(watch, args, kwargs)
        ids = list(map(id, tensors))
        shapes = tuple((x.shape, x.stride(), x.dtype, x.device, x.requires_grad, ids.index(id(x))) for x in tensors)
        if watch.state is None:
            return self.watched_call(watch, shapes, args, kwargs)
        if not watch.graphs:
            watch.ignored |= watch.state.forget_bystanders()
        if difference := watch.state.difference(self.follows_freezing):
            if watch.graphs:
                self.forget(f"{difference} changes too often")
            else:
                self.unsettle(watch, f"{difference} changes from step to step")
            return self.call(*args, **kwargs)
        return self.steady_call(watch, watch.state, (shapes, watch.state.trained_now()), tensors, args, kwargs)

    def rehearse(self, args: Any, kwargs: Any) -> Any:
        """A true call, on the path that a capture would take, so that nothing is left to compile or set up in it."""
        with internals.as_if_capturing():
            return self.call(*args, **kwargs)

    def first_call(self, key: Hashable, others: list[object], args: Any, kwargs: Any) -> Any:
        """Libraries set themselves up in it, so it shows nothing of the later calls."""
        unused = [each for each, watch in self.watches.items() if not watch.graphs]
        if len(unused) >= MOST_GRAPHS:
            self.change.step_aside("its arguments other than tensors change from call to call")
            del self.watches[unused[0]]
        self.watches[key] = Watch([self.site.plain, *self.site.models, *others])
        return self.rehearse(args, kwargs)

    def traced_call(self, watch: Watch[Graph], args: Any, kwargs: Any) -> Any:
        """Compiled code does not show what it reads, so this call runs without the compiler."""
        draws, generators, before = IdleDraws(), host_generators(), torch.get_rng_state()
        with without_dynamo(), internals.uncompiled(), draws, watch.trace.recording():
            result = self.rehearse(args, kwargs)
        watch.is_traced, watch.idle_draws = True, len(draws.drawn)
        after = torch.get_rng_state()
        with torch.random.fork_rng([]):
            torch.set_rng_state(before)
            draw_idly(watch.idle_draws)
            has_drawn = draws.is_any_used or not torch.equal(torch.get_rng_state(), after)
        if has_drawn or host_generators() != generators:
            self.refuse("it draws random numbers on the host")
        elif watch.trace.impure_call:
            self.refuse(f"it calls {watch.trace.impure_call}()")
        elif watch.trace.ran("register_hook"):
            self.refuse("it puts hooks on gradients")
        return result

    def watched_call(self, watch: Watch[Graph], shapes: Hashable, args: Any, kwargs: Any) -> Any:
        state = State(watch.trace, watch.roots, watch.ignored)
        if ignored := self.entries_to_ignore(state) - watch.ignored:
            watch.ignored |= ignored
            state = State(watch.trace, watch.roots, watch.ignored)
        arguments = arguments_now(args, kwargs)
        result = self.rehearse(args, kwargs)
        if state.unreadable or state.large_arrays:
            self.refuse(f"it uses {state.unreadable or 'a large NumPy array'}")
        elif arguments_now(args, kwargs) != arguments:
            self.refuse("it writes to its arguments")
        elif any(map(internals.has_backward_hooks, state.modules)):
            self.refuse("the model has hooks on its backward pass")
        elif len({x.device for x in state.tensors if x.is_cuda}) != 1:
            self.refuse("its tensors are not on one GPU")
        elif not all(map(is_replayable, results.leaves_of(result))):
            self.refuse("it returns more than tensors on the GPU")
        elif difference := state.difference():
            self.unsettle(watch, f"it changes {difference} in Python")
        else:
            watch.state = state
            watch.seen.add((shapes, state.trained))
            return self.before_capture(result)
        return result

    def unsettle(self, watch: Watch[Graph], reason: str) -> None:
        watch.state, watch.unsettled_calls = None, watch.unsettled_calls + 1
        if watch.unsettled_calls >= MOST_UNSETTLED_CALLS:
            self.refuse(reason)

    def steady_call(
        self, watch: Watch[Graph], state: State, shapes: Hashable, tensors: list[torch.Tensor], args: Any, kwargs: Any
    ) -> Any:
        situation, stream = self.situation(state), internals.current_stream_key()
        self.scripts_stream = self.scripts_stream or stream
        # On two streams, two replays could use the graph's tensors at once.
        if situation is None or stream != self.scripts_stream:
            return self.call(*args, **kwargs)
        graph = watch.graphs.get((shapes, situation))
        if graph is None:
            if sum(len(each.graphs) for each in self.watches.values()) >= MOST_GRAPHS:
                self.change.step_aside(f"it is called in more than {MOST_GRAPHS} ways")
                return self.call(*args, **kwargs)
            if shapes not in watch.seen or not self.is_ready():
                watch.seen.add(shapes)
                return self.before_capture(self.rehearse(args, kwargs))
            graph = self.try_capture(watch, state, args, kwargs)
            if graph is None:
                return self.call(*args, **kwargs)
            watch.graphs[shapes, situation] = graph
            self.site.replayed_shapes.add(tuple(x.shape for x in tensors))
        else:
            draw_idly(watch.idle_draws)
        self.replays += 1
        self.change.uses += 1
        return self.replay(graph, tensors, args, kwargs)

    def try_capture(self, watch: Watch[Graph], state: State, args: Any, kwargs: Any) -> Graph | None:
        device = next(x.device for x in state.tensors if x.is_cuda)
        self.stream = self.stream or torch.cuda.Stream(device)
        try:
            if not self.pools:
                require_room(device)
            torch.cuda.empty_cache()  # Within a capture the allocator cannot give back what it has cached.
            before_bytes = reserved_bytes(device)
            graph = self.capture(watch, state, args, kwargs)
            self.site.graph_bytes += max(0, reserved_bytes(device) - before_bytes)
            return graph
        except Unfit as error:
            self.refuse(str(error))
        except Exception as error:
            waits = "synchronizing" in str(error) or "synchronizing" in str(error.__context__)
            self.refuse("it waits for the GPU" if waits else f"its capture failed with {first_line(error)}")
        return None

    def capturing(self, graph: torch.cuda.CUDAGraph, pool: object = None) -> contextlib.AbstractContextManager[None]:
        """Graphs that never overlap in time share their memory."""
        return capturing(graph, self.pools.setdefault(pool, torch.cuda.graph_pool_handle()), self.stream)


def is_replayable(value: object) -> bool:
    return value.is_cuda if isinstance(value, torch.Tensor) else type(value) in PLAIN_TYPES or isinstance(value, type)


def arguments_now(args: Any, kwargs: Any) -> list[object]:
    leaves = internals.flatten((args, kwargs))[0]
    return [(id(x), internals.version_of(x) if isinstance(x, torch.Tensor) else 0) for x in leaves]


def reserved_bytes(device: torch.device) -> int:
    return torch.cuda.memory_reserved(device) if device.type == "cuda" else 0


def require_room(device: torch.device) -> None:
    held_bytes = torch.cuda.memory_allocated(device)
    step_bytes = torch.cuda.max_memory_allocated(device) - held_bytes
    if step_bytes > MOST_MEMORY_SHARE * (torch.cuda.mem_get_info(device)[1] - held_bytes):
        raise Unfit("a graph would keep too much of the card's memory")
