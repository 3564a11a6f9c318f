"""The errors that the probe reports for a change. src/trial/numbers.test.ts tests the limits."""

import collections
import dataclasses
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.distributions import Independent, Normal
from torch.utils.checkpoint import checkpoint
from warpsight_probe import exact
from warpsight_probe.checker import Checker

from changes.autocast import Autocast
from changes.change import Change
from changes.fuse_optimizer import FuseOptimizer
from changes.sites import Site


class Block(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(rate))
        self.types = []

    def forward(self, x):
        self.types.append(x.dtype)
        return self.layers(x)


class Net(nn.Module):
    def __init__(self, offset=0, rate=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.blocks, self.offset = nn.Sequential(Block(rate), Block(rate)), offset

    def forward(self, x):
        return self.blocks(x.float().to(next(self.parameters()).dtype)) + self.offset


class Altering(Change):
    def __init__(self, alter):
        super().__init__()
        self.alter = alter

    def wrap(self, site, call):
        def run(x):
            self.uses += self.is_on
            return self.alter(site.models[0], call, x) if self.is_on else call(x)

        return run


def checked(monkeypatch, model, how="check_numbers"):
    checker, optimizer = Checker("changes"), torch.optim.AdamW(model.parameters())
    monkeypatch.setattr(Site, "observer", checker.call)
    for _ in checker.note_a_step():
        loss = (model(torch.randn(64, 16)).float() - model.offset - 1).square().mean()
        checker.backward(loss)
        loss.backward()
        optimizer.step()
    getattr(checker, how)()
    return {each["quantity"]: each for each in checker.errors}, checker.report()["changes"]


def test_rounding_is_measured_against_higher_precision(install, monkeypatch):
    install(FuseOptimizer(), Autocast(torch.bfloat16))
    errors, changes = checked(monkeypatch, Net())
    # bf16 keeps 8 bits and fp32 24.
    assert 2**-10 < errors["outputs"]["fromExact"] < 2**-6 and 0 < errors["outputs"]["ownError"] < 2**-20
    assert 2**-11 < errors["outputs"]["roundingError"] < errors["outputs"]["fromExact"]
    assert errors["losses"]["fromExact"] < 0.01 and errors["updates"]["fromExact"] < 0.01
    assert [change["isChecked"] for change in changes] == [True, True]


def test_an_offset_that_bf16_cannot_hold_shows_though_the_outputs_are_near(install, monkeypatch):
    install(Autocast(torch.bfloat16))
    errors, _ = checked(monkeypatch, Net(offset=1000))
    assert errors["outputs"]["fromExact"] > 0.9 and errors["outputs"]["roundingError"] < 0.01


def test_block_by_block_gives_the_same_yardstick(install, monkeypatch):
    install(Altering(lambda model, call, x: call(x) * 1.25))
    monkeypatch.setattr(exact, "fits_whole", lambda *_: False)
    errors, _ = checked(monkeypatch, model := Net().bfloat16())
    assert model.blocks[1].types.count(torch.float32) == 2  # Once more in the backward pass.
    assert 2**-10 < errors["outputs"]["ownError"] < 2**-6
    assert errors["gradients"]["fromPlain"] == pytest.approx(0.25, abs=0.02)


class KeyCache:
    def __init__(self):
        self.keys = []


class Attending(nn.Linear):
    def forward(self, x, cache):
        cache.keys.append(super().forward(x))
        return torch.stack(cache.keys).tanh().mean(0)


class Caching(nn.Module):
    offset = 0

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Attending(16, 16) for _ in range(2))

    def forward(self, x):
        cache = KeyCache()
        return self.blocks[1](self.blocks[0](x, cache), cache=cache)


def test_and_so_it_does_where_the_blocks_write_a_cache(install, monkeypatch):
    install(Altering(lambda model, call, x: call(x)), model="Caching")
    monkeypatch.setattr(exact, "fits_whole", lambda *_: False)
    errors, _ = checked(monkeypatch, Caching())
    assert 0 < errors["gradients"]["ownError"] < 2**-20


class Wrapped(Net):
    """As Accelerate and Transformers run a model: autocast within the call, and a checkpoint around each block."""

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            for block in self.blocks:
                x = checkpoint(block, x, use_reentrant=False)
        return x.float()


def test_the_scripts_own_autocast_and_checkpoints_are_widened_too(install, monkeypatch):
    install(Altering(lambda model, call, x: call(x)), model="Wrapped")
    errors, _ = checked(monkeypatch, Wrapped().bfloat16())
    assert 2**-10 < errors["gradients"]["ownError"] < 2**-4 and errors["gradients"]["fromPlain"] == 0


def test_a_gradient_that_is_lost_has_no_finite_error(install, monkeypatch):
    install(Altering(lambda model, call, x: model.blocks[1](model.blocks[0](x).detach())))
    errors, _ = checked(monkeypatch, Net())
    assert errors["outputs"]["fromPlain"] == 0 and errors["gradients"]["fromPlain"] is None


def test_so_has_one_small_gradient_that_vanishes(install, monkeypatch):
    change, model = install(Altering(lambda model, call, x: call(x))), Net()
    model.blocks[0].layers[1].bias.register_hook(lambda gradient: gradient * (not change.is_on))
    errors, _ = checked(monkeypatch, model)
    assert errors["gradient-norms"]["fromPlain"] is None


def same_mask(model, call, x):
    torch.manual_seed(0)
    return call(x)


def other_masks(model, call, x):
    torch.rand(3)
    return call(x)


@pytest.mark.parametrize(("alter", "is_kept"), [(same_mask, False), (other_masks, True)])
def test_dropout_may_draw_other_masks_but_not_always_one(install, monkeypatch, alter, is_kept):
    install(Altering(alter))
    errors, _ = checked(monkeypatch, Net(rate=0.2), "check_draws")
    assert errors["dropout"]["fromPlain"] < 0.2 if is_kept else errors["dropout"]["fromPlain"] > 0.9


def test_a_trial_goes_on_without_the_one_change_that_makes_a_call_fail(install, monkeypatch):
    innocent, guilty = Autocast(torch.bfloat16), Altering(lambda model, call, x: call(x).view(7))
    install(innocent, guilty)
    monkeypatch.setattr(Site, "find_culprits", Checker("changes").find_culprits)
    _, states = checked(monkeypatch, Net())
    assert [(each["isUsed"], each["hasFailed"]) for each in states] == [(True, False), (False, False)]
    assert "RuntimeError" in guilty.reason


WITHOUT_DROPOUT = """
import sys, torch
from warpsight_probe.dropout import turn_dropout_off
turn_dropout_off()
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=0, world_size=1)
show = lambda graph, _: print(*(node.op for node in graph.graph.nodes)) or graph
torch.compile(lambda x: torch.nn.functional.dropout(x).sin(), backend=show)(torch.ones(2))
"""


def test_a_dropout_that_is_off_leaves_no_op_for_a_rewrite_to_stumble_on(tmp_path):
    run = subprocess.run([sys.executable, "-c", WITHOUT_DROPOUT, tmp_path], cwd="probe", capture_output=True, text=True)
    assert run.stdout.splitlines()[-1] == "placeholder call_method output"


def test_gradients_are_checked_where_a_step_begins_with_calls_that_get_none(install, monkeypatch):
    install(Altering(lambda model, call, x: (out := call(x)) + (out - out.detach()) / 4))
    checker, model = Checker("changes"), Net()
    monkeypatch.setattr(Site, "observer", checker.call)
    for _ in checker.note_a_step():
        outputs = [model(torch.randn(8, 16)) for _ in range(9)]
        outputs[-2].square().mean().backward()
    checker.check_numbers()
    assert [each["fromPlain"] for each in checker.errors if each["quantity"] == "gradients"] == [pytest.approx(0.25)]


class Table(dict):
    __getattr__ = dict.__getitem__


WRAPPERS = {
    "dataclass": (dataclasses.make_dataclass("Output", ["values"]), lambda result: result.values),
    "own-dictionary": (lambda x: Table(logits=x), lambda result: result.logits),
    "user-dictionary": (lambda x: collections.UserDict(logits=x), lambda result: result["logits"]),
    "distribution": (lambda x: Independent(Normal(x, 1.0), 1), lambda result: result.mean),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapped_result_has_the_scripts_type_and_is_checked(install, monkeypatch, name):
    class Wrapping(Net):
        def forward(self, x):
            return wrap(super().forward(x))

    (wrap, unwrap), model = WRAPPERS[name], Wrapping()
    install(Autocast(torch.bfloat16), model="Wrapping")
    checker = Checker("changes")
    monkeypatch.setattr(Site, "observer", checker.call)
    for _ in checker.note_a_step():
        values = unwrap(model(torch.randn(64, 16)))
        (values - 1).square().mean().backward()
    checker.check_numbers()
    errors = {each["quantity"] for each in checker.errors if 2**-12 < each["fromPlain"] < 0.1}
    assert values.dtype == torch.float32 and errors >= {"outputs", "gradients"}


IN_TWO_LAYOUTS = """
import torch
from warpsight_probe.dropout import turn_dropout_off
x = torch.ones(2, 3, 4, 4)
torch.manual_seed(0)
expected = torch.randn_like(x)
turn_dropout_off()
noisy = lambda x: torch.nn.functional.dropout(torch.randn_like(x))
for draw in (noisy, torch.compile(noisy, backend="eager", fullgraph=True)):
    torch.manual_seed(0)
    print(torch.equal(draw(x.to(memory_format=torch.channels_last)), expected))
"""


def test_noise_is_the_same_in_either_layout_while_numbers_are_compared():
    run = subprocess.run([sys.executable, "-c", IN_TWO_LAYOUTS], cwd="probe", capture_output=True, text=True)
    assert run.stdout.split() == ["True", "True"], run.stderr
