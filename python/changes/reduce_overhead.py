"""torch.compile with its own CUDA graphs, one for each piece between the places where the model waits for the GPU."""

from __future__ import annotations

from .compile import Compile


class ReduceOverhead(Compile):
    kind = "reduce-overhead"
    with_cuda_graphs = True
