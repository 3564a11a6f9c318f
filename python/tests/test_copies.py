"""Runs with real copies where there is a GPU. Without one, a copy's values come only once it is waited for."""

import copy
import io
import pickle
import time
import types

import numpy as np
import pytest
import torch
from minds import DEVICE

from changes.defer_copies import MOST_PENDING, DeferCopies


class SlowLink:
    def download(self, tensor):
        values, pinned = tensor.clone(), torch.full_like(tensor, -1)
        inference = torch.inference_mode(pinned.is_inference())
        return pinned, types.SimpleNamespace(synchronize=inference(lambda: pinned.copy_(values)), query=lambda: False)

    def drain(self, device):
        pass


@pytest.fixture
def deferring(install, monkeypatch):
    for name in ("cpu", "cuda", "to", "copy_"):
        monkeypatch.setattr(torch.Tensor, name, getattr(torch.Tensor, name))
    monkeypatch.setattr(torch.cuda, "set_stream", torch.cuda.set_stream)
    change = DeferCopies()
    if DEVICE == "cpu":
        change.link = SlowLink()
        monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda x: x.dtype == torch.float64))
    yield install(change, model=None)
    change.switch(False)


def late(value):
    """On a GPU, it is not ready for some milliseconds."""
    tensor = torch.arange(6.0, dtype=torch.float64).view(2, 3).t().to(DEVICE)
    if DEVICE == "cuda":
        torch.cuda._sleep(10_000_000)
    return tensor + value


def expected(value):
    return [[value + 0.0, value + 3.0], [value + 1.0, value + 4.0], [value + 2.0, value + 5.0]]


def saved_and_loaded(tensor):
    torch.save([tensor], file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)[0]


def assigned(tensor):
    target = torch.zeros(3, 2, dtype=torch.float64)
    target[:] = tensor
    return target


class Own(list):
    pass


READS = {
    "method": lambda x: x,
    "cat": lambda x: torch.cat([x]),
    "own list": lambda x: torch.cat(Own([x])),
    "numpy": np.asarray,
    "constructor": lambda x: torch.tensor(x),
    "as_tensor": lambda x: torch.as_tensor(x, dtype=torch.float32),
    "parameter": lambda x: torch.nn.Parameter(x),
    "dlpack": torch.from_dlpack,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "save": saved_and_loaded,
    "deepcopy": copy.deepcopy,
    "assignment": assigned,
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("read", READS)
def test_a_result_is_there_however_it_is_read(deferring, read, mode):
    with mode():
        kept = [late(step).cpu() for step in range(MOST_PENDING + 3)]
        assert type(kept[-1]) is not torch.Tensor
        assert [READS[read](x).tolist() for x in reversed(kept)] == [expected(n) for n in reversed(range(len(kept)))]
    assert deferring.uses == len(kept) - 1
    assert type(kept[0]) is torch.Tensor and kept[0].stride() == (1, 3) and not kept[0].is_pinned()


def test_a_write_to_the_result_or_to_its_source_is_not_lost(deferring):
    source = late(1)
    result = source.to("cpu")
    source.zero_()
    assert result.add_(1) is result
    assert result.tolist() == expected(2)


def test_a_line_whose_result_is_read_at_once_is_left_alone(deferring):
    kinds = []
    for step in range(8):
        result = late(step).cpu()
        kinds.append(type(result))
        assert result.tolist() == expected(step)
    assert kinds[-1] is torch.Tensor and deferring.uses == 0


def test_a_loop_that_reads_a_clock_still_waits(deferring):
    started = time.perf_counter()
    assert type(late(0).cpu()) is torch.Tensor and time.perf_counter() > started
    assert "clock" in deferring.reason


def test_a_script_that_counts_on_the_wait_gets_it(deferring):
    first = late(0).cpu()
    unblocked = torch.zeros(3, 2, pin_memory=DEVICE == "cuda").copy_(late(1), non_blocking=True)
    assert type(first) is torch.Tensor and type(late(2).cpu()) is torch.Tensor
    assert unblocked.tolist() == expected(1)


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
def test_a_batch_may_be_overwritten_once_it_is_sent(deferring):
    batch, kept = torch.zeros(4).pin_memory(), []
    for step in range(6):
        sent = batch.fill_(step).cuda()
        batch.fill_(-1)
        kept.append((sent + late(0)[0, 0]).cpu())
    assert [x[0].item() for x in kept] == list(range(6))
