import sys

import pytest
import torch
import torch.utils.checkpoint
from torch.utils.data import DataLoader

from changes import change, internals, sites


@pytest.fixture
def install(monkeypatch):
    """Installs changes as speedups.py does, and takes them out again after the test."""
    patched = [(torch.nn.Module, "__call__"), (torch.autograd, "backward"), (DataLoader, "_get_iterator")]
    patched += [(torch.cuda, "empty_cache"), (torch.utils.checkpoint, "checkpoint"), *internals.update_functions()]
    patched += [(torch.Tensor, "data")]
    for owner, name in patched:
        monkeypatch.setattr(owner, name, getattr(owner, name))

    def with_autograd_but_no_code_generation(graph, inputs, with_cuda_graphs):
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(internals, "inductor", with_autograd_but_no_code_generation)

    def run(*changes, model="Net", with_gradients=True, training=True, **functions):
        sites.install(changes, [sites.Model(model, with_gradients, training)] if model else [], **functions)
        return changes[-1]

    yield run
    change.installed.clear()
    change.Change.is_checked = False
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
