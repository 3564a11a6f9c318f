import gzip
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from warpsight_probe.block import Block
from warpsight_probe.functions import FunctionFinder, keeps_a_copy
from warpsight_probe.internals import OLDEST_RELEASES, too_old
from warpsight_probe.measure import is_steady, steps_to_whole_periods
from warpsight_probe.one_offs import OneOffs
from warpsight_probe.patches import Patches
from warpsight_probe.steps import StepFinder
from warpsight_probe.survey import Survey

from changes import internals

X = torch.ones(2, 4)


class Count:
    def __init__(self):
        self.boundaries = 0

    def restart(self):
        self.boundaries = 0

    def boundary(self):
        self.boundaries += 1

    def backward(self, roots):
        pass

    def outermost_call(self, model, call, args, kwargs):
        return call(*args, **kwargs)


@pytest.fixture
def finder():
    plain = nn.Module.__call__
    found = StepFinder(Count())
    yield found
    found.close()
    assert nn.Module.__call__ is plain


def test_accumulation_a_schedule_and_a_second_optimiser_make_one_step(finder):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    optimizers = [torch.optim.Adam(model[0].parameters()), torch.optim.AdamW(model[1].parameters())]
    schedule = torch.optim.lr_scheduler.StepLR(optimizers[0], 1)
    for batch in range(30):
        model(X).sum().backward()
        if batch % 3 == 2:
            for optimizer in optimizers:
                optimizer.step()
            schedule.step()
    assert (finder.kind, finder.listener.boundaries) == ("optimizer", 10)


def test_without_an_optimiser_the_outermost_module_counts_also_when_timed(finder):
    encoder, model = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    encoder(X)
    for call in range(20):
        finder.watching_calls = call < 12
        nn.MSELoss()(model(X), X[:, :1])
    # The model takes over from the encoder at its eighth call, and one call passes while the watch is swapped.
    assert finder.source is model and finder.listener.boundaries == 12


def test_steps_that_still_get_faster_are_not_steady():
    assert not is_steady([0.8**step for step in range(12)])
    assert is_steady([5, 1] + [0.1] * 8)
    assert is_steady([20, 9, 9, 9, 9])


@pytest.mark.parametrize(("are_made_ahead", "steps"), [(False, 12), (True, 10)])
def test_an_optimiser_for_each_client_continues_the_loop(finder, are_made_ahead, steps):
    model = nn.Linear(4, 1)
    optimizers = (torch.optim.SGD(model.parameters(), 0.01) for _ in range(3))
    for optimizer in list(optimizers) if are_made_ahead else optimizers:
        for _ in range(4):
            model(X).sum().backward()
            optimizer.step()
            optimizer.step()
    assert steps <= finder.listener.boundaries <= 12


def test_an_evaluation_before_a_hand_written_training_is_no_step(finder):
    model = nn.Linear(4, 1)
    for call in range(30):
        with torch.set_grad_enabled(call >= 20 and call != 25):
            if (loss := model(X).sum()).requires_grad:
                loss.backward()
    # The first call with gradients passes before the backward pass shows that the script trains.
    assert finder.listener.boundaries == 8


def test_a_block_that_runs_again_in_the_backward_pass_is_no_model(finder):
    class Net(nn.Sequential):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False)

    Net(nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh())(X).sum().backward()
    assert finder.calls == 1


def test_timing_goes_on_until_checkpoints_have_their_true_share():
    assert steps_to_whole_periods([], 20, 1) == 0
    assert steps_to_whole_periods([24], 20, 1) == 20
    assert steps_to_whole_periods([24, 49], 40, 2) == 10
    assert steps_to_whole_periods([24], 20, 25) == 0


def test_a_checkpoint_is_noticed_however_it_is_written(tmp_path):
    with Patches() as patches:
        one_offs = OneOffs(patches)
        acts = {2: lambda: torch.save(1, tmp_path / "a"), 4: lambda: (tmp_path / "b").write_bytes(bytes(10**6))}
        for step in range(8):
            one_offs.note()
            {**acts, 5: nn.ReLU().eval}.get(step, lambda: (tmp_path / "log").write_text("loss 1"))()
    assert one_offs.pausing() == [2, 4, 5]


def loss_of(finder):
    finder.model_called()


def train_step(finder):
    loss_of(finder)
    finder.backward()


def logged_step(finder):
    train_step(finder)
    print(end="")


def test_the_largest_functions_that_do_no_work_on_the_host_are_found():
    found = FunctionFinder()
    for _ in range(3):
        logged_step(found)
    assert found.found(3) == {
        "forwardFunction": {"file": "test_steps.py", "name": "loss_of"},
        "stepFunction": {"file": "test_steps.py", "name": "train_step"},
        "keepsCopies": False,
    }


def test_a_copy_to_the_host_counts_unless_it_is_read_at_once():
    lines = ["kept.append(y.cpu())", "y = y.to('cpu')", "kept.append(y.cpu().numpy())", "y.to('cpu').tolist()"]
    assert [keeps_a_copy(compile(line, "", "exec")) for line in lines] == [True, True, False, False]


def test_an_old_release_is_refused_by_name(monkeypatch):
    assert too_old("torch") is None
    monkeypatch.setattr(torch, "__version__", "2.3.1+cu121")
    assert too_old("torch") == "the script runs on torch 2.3.1+cu121, and warpsight needs 2.4 or later"
    with pytest.raises(RuntimeError, match="needs torch 2.4 or later, and this is 2.3.1"):
        internals.require_supported_releases()


def test_the_probe_and_the_changes_support_the_same_releases():
    """Each has its own table, since speedups.py runs without the probe."""
    assert internals.OLDEST_RELEASES == OLDEST_RELEASES


@pytest.mark.parametrize(("steps", "marks", "is_timed"), [(0, 0, False), (3, 2, False), (140, 3, True)])
def test_a_block_of_any_length_leaves_a_trace(tmp_path, steps, marks, is_timed):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    with Block(str(tmp_path / "trace.json.gz")):
        X @ X.T
        for _ in range(steps):
            model(X).sum().backward()
            time.sleep(0.015)
            optimizer.step()
    trace = json.loads(gzip.decompress((tmp_path / "trace.json.gz").read_bytes()))
    names = [event.get("name", "") for event in trace["traceEvents"]]
    assert marks <= sum(name.startswith("ProfilerStep#") for name in names) <= marks + 1
    assert ("aten::mm" in names) or steps
    assert ("warpsight" in trace) == is_timed
    if is_timed:
        assert trace["warpsight"]["stepUs"] >= 15_000 and any(name.startswith("nn.Module: Linear") for name in names)


def test_a_profiler_with_stacks_that_starts_under_our_patches_does_not_abort():
    # In a process of its own, since PyTorch looks at Module.__call__ only when its first profiler starts.
    script = """
import torch
from unittest import mock
from warpsight_probe.steps import StepFinder
StepFinder(mock.Mock())
with torch.profiler.profile(with_stack=True):
    torch.nn.ReLU()(torch.ones(1))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1] / "probe", capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_a_teacher_belongs_to_the_step_and_an_average_that_is_sampled_now_and_then_does_not():
    student, teacher, average = nn.Linear(4, 4), nn.LayerNorm(4), nn.PReLU()
    with Patches() as patches:
        survey = Survey(patches)
    for step in range(6):
        survey.boundary()
        survey.outermost_call(student, student, (X,), {})
        with torch.no_grad():
            for model in [teacher] * (step % 2) + [average] * (50 if step == 1 else 0):
                survey.outermost_call(model, model, (X,), {})
    assert [how["name"] for how in survey.facts(None, 1)["models"]] == ["Linear", "LayerNorm"]
