"""The Python state that some code depends on, with a quick test of whether it is still the same.

A CUDA graph's replay runs no Python, and a loader's worker has only a copy of it. Both are right only while that state
stands still. So a call is traced once, to learn which functions run. From their globals and from the arguments, every
attribute that those functions name is followed. For `x / settings.temperature` that gives two entries: the global
`settings`, and its `temperature`.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import ctypes
import dis
import functools
import operator
import random
import sys
import sysconfig
import types
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from . import internals
from .sites import PLAIN_TYPES, Detached, Site

OURS = (__name__.split(".")[0], "warpsight_probe")
LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# What these return or do differs from call to call, and lies outside any object.
IMPURE_MODULES = frozenset({"time", "posix", "io", "_io", "_socket", "datetime", "_datetime", "_random"})
IMPURE_BUILTINS = (print, input, open)
ASKS_FOR_ANY_NAME = frozenset({"getattr", "vars", "__dict__", "eval"})
CALL_PROTOCOL = ("__call__", "__getattr__", "__getitem__", "__wrapped__", *internals.MEMBER_TABLES)
LONGEST_FOLLOWED = 4096
LARGEST_COPIED_BYTES = 2**23
GONE = object()


def package_of(namespace: Any) -> str:
    return str(namespace.get("__name__", "")).split(".")[0]


def package_of_type(value: object) -> str:
    return str(type(value).__module__).split(".")[0]


class Trace:
    """The functions that ran, each with its globals."""

    def __init__(self) -> None:
        self.functions: dict[types.CodeType, dict[str, Any]] = {}
        self.impure_call: str | None = None

    def hear(self, frame: types.FrameType, event: str, builtin: Any) -> None:
        code = frame.f_code
        if event == "call" and code not in self.functions:
            self.functions[code] = frame.f_globals
            if code.co_name in ("forward", "setup_context") and code.co_argcount:
                backward: Any = internals.backward_of(frame.f_locals.get(code.co_varnames[0]))
                while hasattr(backward, "__code__"):
                    self.functions[backward.__code__] = backward.__globals__
                    backward = getattr(backward, "__wrapped__", None)
        elif event == "c_call" and self.impure_call is None:
            home = builtin.__module__ or type(builtin.__self__).__module__
            is_impure = home in IMPURE_MODULES or builtin in IMPURE_BUILTINS
            if is_impure and package_of(frame.f_globals) not in (*OURS, "torch", "importlib", "_frozen_importlib"):
                self.impure_call = builtin.__name__

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        earlier = sys.getprofile()
        # On a GPU, a backward pass would run in another thread, unheard.
        with torch.autograd.set_multithreading_enabled(False):
            sys.setprofile(self.hear)
            try:
                yield
            finally:
                sys.setprofile(earlier)

    def ran(self, *names: str) -> bool:
        return any(code.co_name in names for code in self.functions)


def names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)
        for each in constant if isinstance(constant, (tuple, frozenset)) else (constant,):
            if isinstance(each, str) and each.isidentifier():
                yield each


@functools.cache
def globals_named_in(code: types.CodeType) -> frozenset[str]:
    """Without the names of attributes: `self.loss` has nothing to do with a script's global `loss`."""
    uses = (each for each in dis.get_instructions(code) if each.opname.endswith(("_GLOBAL", "_NAME")))
    names = frozenset(each.argval for each in uses)
    return names.union(names_in(code)) if "globals" in names else names


def is_own_file(file: str) -> bool:
    """Whether it is the script's, and no library's. A library may also lie in the user's or the system's packages."""
    if file.startswith((*LIBRARY_FOLDERS, "<frozen")):
        return False
    return "/site-packages/" not in file and "/dist-packages/" not in file


def is_own(code: types.CodeType | None) -> bool:
    return code is not None and is_own_file(code.co_filename)


def reader_of(value: Any) -> Callable[[], object] | None:
    """For an object whose state is not in attributes, a function that gives it in a form that `==` can compare."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, (set, collections.deque, bytearray)):
        return lambda: list(map(id, value))
    if isinstance(value, random.Random):
        return value.getstate
    if isinstance(value, torch.Generator):
        return lambda: bytes(value.get_state().tolist())
    if numpy and isinstance(value, numpy.random.Generator):
        return lambda: repr(value.bit_generator.state)
    if numpy and isinstance(value, numpy.random.RandomState):
        return lambda: (value.get_state()[1].tobytes(), value.get_state()[2:])
    if hasattr(type(value), "cache_info") and is_own(getattr(value.__wrapped__, "__code__", None)):
        return lambda: value.cache_info().misses
    if isinstance(value, contextvars.ContextVar):
        return lambda: id(value.get(None))
    with contextlib.suppress(TypeError, ValueError):
        # NumPy's arrays, and numbers in shared memory.
        if memoryview(value).nbytes <= LARGEST_COPIED_BYTES:
            return lambda: memoryview(value).tobytes()
    return None


def global_generators() -> list[object]:
    """These are no part of the state: a worker's are seeded afresh, and a graph's owner watches them itself."""
    numpy = sys.modules.get("numpy")
    return [getattr(random.random, "__self__", None), torch.default_generator, numpy and numpy.random.mtrand._rand]


def host_tensor_reader(tensor: torch.Tensor) -> Callable[[], object]:
    """Reads the values, since a tensor's version does not count a write through NumPy or `.data`."""

    def read() -> object:
        whole = tensor.contiguous()
        memory = (ctypes.c_char * whole.nbytes).from_address(whole.data_ptr())
        return whole.shape, memory.raw if whole.nbytes <= LARGEST_COPIED_BYTES else zlib.crc32(memory)

    return read if tensor.is_cpu else functools.partial(internals.version_of, tensor)


class State:
    """`ignored` holds (id of a dictionary, key) for entries that are known not to matter."""

    def __init__(
        self,
        trace: Trace,
        roots: Iterable[object],
        ignored: Iterable[tuple[int, object]] = (),
        longest_followed: int = LONGEST_FOLLOWED,
    ) -> None:
        self.ignored, self.longest_followed = set(ignored), longest_followed
        functions = [(code, space) for code, space in trace.functions.items() if package_of(space) not in OURS]
        self.names = {*CALL_PROTOCOL, *(code.co_name for code, _ in functions)}
        self.names.update(*(names_in(code) for code, _ in functions))
        own_code = (code for code, _ in functions if is_own(code))
        self.takes_any_name = any(ASKS_FOR_ANY_NAME.intersection(code.co_names) for code in own_code)

        # Three lists, so that builtins can compare them without a Python loop.
        self.tables: list[Any] = []
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.unnamed: set[int] = set()
        self.sized: list[Any] = []
        self.readers: list[Callable[[], object]] = []
        self.tensors: list[torch.Tensor] = []
        self.modules: list[torch.nn.Module] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        # Those that can be written, and are too large to compare.
        self.large_arrays: list[Any] = []
        # An iterator or an open file, whose position cannot be read.
        self.unreadable: str | None = None

        self.pending: list[Any] = [*roots, *internals.global_hook_tables()]
        for code, space in functions:
            if package_of(space) != "torch" and not code.co_filename.startswith("<frozen"):
                for name in globals_named_in(code).intersection(space):
                    self.follow(space, name)
        self.met: dict[int, object] = {id(each): each for each in global_generators()}
        while self.pending:
            value = self.pending.pop()
            if id(value) not in self.met:
                self.met[id(value)] = value
                self.visit(value)
        self.sizes, self.readings = list(map(len, self.sized)), [read() for read in self.readers]
        self.addresses, self.trained = self.addresses_now(), self.trained_now()

    def follow(self, table: Any, key: object, is_named: bool = True) -> None:
        if (id(table), key) in self.ignored:
            return
        value = table[key]
        if not is_named:
            self.unnamed.add(len(self.values))
        self.tables.append(table)
        self.keys.append(key)
        self.values.append(value)
        if type(value) not in PLAIN_TYPES:
            self.pending.append(value)

    def visit_attributes(self, table: Any, owner: object) -> None:
        is_instance = not isinstance(owner, (type, types.ModuleType))
        for name, value in list(table.items()):
            if name in self.names or (is_instance and self.takes_any_name):
                self.follow(table, name)
            elif is_instance and type(value) in PLAIN_TYPES:
                # A library may ask for a setting by a name that it puts together.
                self.follow(table, name, is_named=False)
        if is_instance:
            self.sized.append(table)

    def visit_container(self, value: Any) -> None:
        self.sized.append(value)
        if len(value) <= self.longest_followed:
            kind: Any = next(each for each in (dict, list, tuple) if isinstance(value, each))
            table = value if type(value).__getitem__ is kind.__getitem__ else Stored(value, kind)
            for key in list(dict.keys(value)) if kind is dict else range(kind.__len__(value)):
                self.follow(table, key)
        elif not isinstance(value, tuple):
            copy = value.copy()
            self.readers.append(lambda: is_equal(value, copy))

    def visit_tensor(self, tensor: torch.Tensor) -> None:
        if tensor.layout is not torch.strided or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            self.unreadable = f"a {type(tensor).__name__} that is not a plain tensor"
            return
        self.tensors.append(tensor)
        if not tensor.is_cuda:
            self.readers.append(host_tensor_reader(tensor))

    def visit(self, value: Any) -> None:
        kind = type(value)
        if kind in (Site, Detached) or package_of_type(value) == OURS[1]:
            self.pending.append(getattr(value, "plain", None) if kind is Site else getattr(value, "call", None))
        elif issubclass(kind, torch.Tensor):
            self.visit_tensor(value)
        elif issubclass(kind, (types.ModuleType, type)):
            self.visit_namespace(value)
        elif kind is types.FunctionType:
            self.visit_function(value)
        elif kind in (types.MethodType, types.BuiltinMethodType):
            self.pending += [value.__self__, getattr(value, "__func__", None)]
        elif kind is functools.partial:
            self.pending += [value.func, value.args, value.keywords]
        elif kind in (property, staticmethod, classmethod):
            self.pending.append(value.fget if kind is property else value.__func__)
        elif kind is weakref.ref:
            self.pending.append(value())
        elif kind not in PLAIN_TYPES:
            self.visit_instance(value)

    def visit_namespace(self, value: Any) -> None:
        home = value.__module__ if isinstance(value, type) else value.__name__
        file = getattr(sys.modules.get(home), "__dict__", {}).get("__file__")
        is_ours_or_torchs = str(home).split(".")[0] in ("torch", *OURS) and home != "torch.nn.functional"
        is_builtin = file is None and home in sys.builtin_module_names
        if not (is_ours_or_torchs or is_builtin):
            self.visit_attributes(vars(value), value)
            self.pending += getattr(value, "__bases__", ()) if isinstance(value, type) else ()

    def visit_function(self, function: types.FunctionType) -> None:
        self.pending += [function.__defaults__, function.__kwdefaults__, vars(function).get("__wrapped__")]
        if package_of(function.__globals__) in OURS:
            return
        self.visit_attributes({} if package_of(function.__globals__) == "torch" else vars(function), function)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                self.follow(Attributes(cell), "cell_contents")

    def visit_instance(self, value: Any) -> None:
        if isinstance(value, (dict, list, tuple)):
            self.visit_container(value)
        elif reader := reader_of(value):
            self.readers.append(reader)
        elif hasattr(type(value), "__array_interface__") and hasattr(value, "flags"):
            self.large_arrays += [value] * value.flags.writeable
        elif hasattr(type(value), "__next__"):
            self.unreadable = f"an iterator or a file ({type(value).__name__})"
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
        if isinstance(value, torch.optim.Optimizer):
            self.optimizers.append(value)
        with contextlib.suppress(AttributeError):
            self.visit_attributes(object.__getattribute__(value, "__dict__"), value)
        for base in type(value).__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(member, types.MemberDescriptorType) and name in self.names and hasattr(value, name):
                    self.follow(Attributes(value), name)
        self.pending.append(type(value))

    def addresses_now(self) -> list[int]:
        return list(map(torch.Tensor.data_ptr, self.tensors))

    def trained_now(self) -> tuple[bool, ...]:
        return tuple(map(operator.attrgetter("requires_grad"), self.tensors))

    def changed_entries(self) -> list[int]:
        with contextlib.suppress(LookupError):
            if all(map(operator.is_, map(operator.getitem, self.tables, self.keys), self.values)):
                return []
        changed = []
        for index, (table, key, value) in enumerate(zip(self.tables, self.keys, self.values)):
            try:
                now = table[key]
            except LookupError:
                now = GONE
            if now is not value and not (type(now) is type(value) and type(now) in PLAIN_TYPES and now == value):
                changed.append(index)
        return changed

    def difference(self, may_freeze: bool = False) -> str | None:
        """None while everything is as it was, and else what changed."""
        if list(map(len, self.sized)) != self.sizes:
            return "a list, a dictionary or a set of attributes"
        if changed := self.changed_entries():
            key = self.keys[changed[0]]
            return f"`{key}`" if isinstance(key, str) and key != "cell_contents" else "a variable or an element"
        if self.addresses_now() != self.addresses:
            return "a tensor's memory"
        if not may_freeze and self.trained_now() != self.trained:
            return "which weights are trained"
        return "an array or a generator" if [read() for read in self.readers] != self.readings else None

    def forget_bystanders(self) -> set[tuple[int, object]]:
        """Attributes that no function names and that have changed already, such as a count of steps."""
        found = [index for index in self.changed_entries() if index in self.unnamed]
        bystanders = {(id(self.tables[index]), self.keys[index]) for index in found}
        for index in found:
            self.tables[index], self.keys[index] = self.values, index
        return bystanders


class Attributes:
    """Lets an object's attributes be read as `table[name]`."""

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> object:
        return getattr(self.owner, name, GONE)


class Stored:
    """Reads what a subclass of dict or list holds. Its own `__getitem__` may make a new object each time."""

    def __init__(self, container: object, kind: Any) -> None:
        self.container, self.kind = container, kind

    def __getitem__(self, key: object) -> object:
        return self.kind.__getitem__(self.container, key)


def is_equal(first: object, second: object) -> bool:
    """For long lists. Python compares elements by identity first, and one that differs may refuse to be compared."""
    try:
        return first == second
    except (ValueError, RuntimeError):
        return False
