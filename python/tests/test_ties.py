"""A script that asks for the gradient at one result of a model, where another result is computed from it."""

import contextlib

import pytest
import torch
from fake_graphs import fake_graphs
from minds import DEVICE
from torch import nn

from changes.autocast import Autocast
from changes.channels_last import ChannelsLast
from changes.compile import Compile
from changes.cuda_graph import CudaGraph
from changes.no_grad import NoGrad

TURN = 7


@pytest.fixture(autouse=True)
def graphs():
    with fake_graphs() if DEVICE == "cpu" else contextlib.nullcontext():
        yield


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.neck, self.head = nn.Conv2d(2, 2, 1), nn.Linear(8, 4), nn.Linear(4, 1)

    def forward(self, x):
        maps = self.body(x)
        features = self.neck(maps.flatten(1))
        return self.head(features), features, maps


def asked(case, model):
    seen = []
    for step in range(TURN + 2):
        model.zero_grad()
        x = torch.randn(3, 2, 2, 2).to(DEVICE)
        logits, features, maps = model(x) if type(model) is Net else (model(x), model.features, model.features)
        loss = logits.square().sum() + (case == "scales") * features.sum()
        if step >= TURN and case == "retains":
            features.retain_grad(), maps.retain_grad()
        if step >= TURN and case == "scales":
            features.register_hook(lambda gradient: 3 * gradient)
            maps.register_hook(seen.append)
            del features, maps
        if step >= TURN and case == "penalty":
            loss = loss + 10 * torch.autograd.grad(loss, features, create_graph=True)[0].square().sum()
        if case == "elsewhere":
            seen += torch.autograd.grad(loss, model.body.weight)
            continue
        loss.backward()
        if step >= TURN:
            seen += [weight.grad for weight in model.parameters()]
            seen += [features.grad, maps.grad] if case == "retains" else []
    return seen


CHANGES = [lambda: Autocast(torch.bfloat16), ChannelsLast, Compile, CudaGraph]


@pytest.mark.parametrize("make", CHANGES)
@pytest.mark.parametrize("case", ["retains", "scales", "penalty"])
def test_it_gets_the_whole_gradient(install, make, case):
    expected = asked(case, Net().to(DEVICE))
    change = install(make())
    slack = 0.05 if change.rounding else 1e-3
    torch.testing.assert_close(asked(case, Net().to(DEVICE)), expected, atol=slack, rtol=slack)
    assert change.uses >= 3 and not change.is_on


@pytest.mark.parametrize("make", CHANGES)
@pytest.mark.parametrize("case", ["nothing", "elsewhere"])
def test_the_changes_stay_while_it_does_not_ask(install, make, case):
    expected = asked(case, Net().to(DEVICE))
    change = install(make())
    torch.testing.assert_close(asked(case, Net().to(DEVICE)), expected, atol=0.05, rtol=0.05)
    assert change.is_on and change.reason is None and change.uses >= 5


class Storing(Net):
    def forward(self, x):
        logits, self.features, _ = super().forward(x)
        return logits


@pytest.mark.parametrize("make", [CHANGES[0], Compile])
def test_so_it_does_at_an_attribute(install, make):
    expected = asked("retains", Storing().to(DEVICE))
    install(make(), model="Storing")
    torch.testing.assert_close(asked("retains", Storing().to(DEVICE)), expected, atol=0.05, rtol=0.05)


def test_and_in_a_loop_that_had_no_use_for_gradients(install):
    model, change = Net(), install(NoGrad())
    logits, features, _ = [model(torch.ones(1, 2, 2, 2)) for _ in range(3)][-1]
    assert change.uses == 2
    torch.testing.assert_close(torch.autograd.grad(logits.sum(), features)[0], model.head.weight)


class Twins(Net):
    def forward(self, x):
        return self.head(x.tanh()).tanh(), self.head(-x).tanh()


@pytest.mark.parametrize("make", [Compile, CudaGraph])
def test_two_parts_of_one_call_may_each_have_a_backward_pass(install, make):
    def gradients():
        model = Twins().to(DEVICE)
        for step in range(TURN + 2):
            first, second = model(torch.randn(3, 4).to(DEVICE))
            for loss in [first.sum(), second.sum()] if step >= TURN else [first.sum() + second.sum()]:
                loss.backward()
        return model.head.weight.grad

    expected = gradients()
    change = install(make(), model="Twins")
    torch.testing.assert_close(gradients(), expected, atol=1e-3, rtol=1e-3)
    assert change.uses >= 3
