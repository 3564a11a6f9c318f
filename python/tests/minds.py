"""A small training run that changes its mind half-way, in each of the ways that scripts do."""

import types

import numpy as np
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS, TURN = 16, 8
settings = types.SimpleNamespace()
SCALE = 1.0


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * settings.reversal


class Net(nn.Module):
    bias = 0.0

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.norm = nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4)
        self.head, self.extra = nn.Linear(4, 2), nn.Linear(4, 1)
        self.weights, self.table, self.steps_seen = {"body": [1.0]}, np.ones(2), 0
        self.factor = factor = [1.0]
        self.scaled = lambda x: x * factor[0]

    def forward(self, x):
        hidden = (self.norm(self.body(x)) / settings.temperature).tanh() * SCALE * self.weights["body"][0]
        hidden = (
            Reversed.apply(self.scaled(hidden) + self.bias) if settings.is_reversed else self.scaled(hidden) + self.bias
        )
        return {"out": self.head(hidden), "extra": self.extra(hidden), "best": hidden.argmax(1), "cache": None}


def change_mind(case, model, optimizer):
    global SCALE
    if case == "setting":
        settings.temperature = 0.2
    if case == "global":
        SCALE = 0.1
    if case == "element":
        model.weights["body"][0] = 0.1
    if case == "closure":
        model.factor[0] = 0.1
    if case == "class":
        Net.bias = 1.0
    if case == "backward":
        settings.reversal = -1.0
    if case == "hook":
        model.head.register_forward_pre_hook(lambda _, inputs: (inputs[0] * 0.1,))
    if case == "gradient-hook":
        model.head.weight.register_hook(lambda gradient: gradient * 0.1)
    if case == "unfreezes":
        model.body.requires_grad_(True)
    if case == "frozen-norm":
        model.norm.eval()
    if case == "reloads":
        model.head.bias.data = torch.ones(2, device=DEVICE)
    if case == "new-head":
        model.head = nn.Linear(4, 2).to(DEVICE)
        optimizer.add_param_group({"params": model.head.parameters()})


CHANGES_OF_STATE = ["setting", "global", "element", "closure", "class", "backward", "hook", "gradient-hook"]
CHANGES_OF_STATE += ["unfreezes", "frozen-norm", "reloads", "new-head"]
CHANGES_OF_LOSS = ["second-loss", "penalty", "retains", "twice", "short-batch"]


def loss_of(case, model, x, is_later):
    result = model(x)
    loss = result["out"].square().mean()
    if is_later and case == "second-loss":
        loss = loss + (result["extra"] - 1).square().mean()
    if is_later and case == "penalty":
        real = x.clone().requires_grad_()
        loss = loss + torch.autograd.grad(model(real)["out"].pow(3).sum(), real, create_graph=True)[0].square().mean()
    if is_later and case == "retains":
        result["out"].abs().mean().backward(retain_graph=True)
    if case == "twice":
        loss = loss + (model(-x)["out"] - result["out"]).square().mean()
    return loss, result["out"].detach()


def step(model, optimizer, x):
    optimizer.zero_grad()
    loss = model(x)["out"].square().mean()
    loss.backward()
    optimizer.step()
    return loss


def trained(case, in_a_function=False):
    """All the outputs, which the script keeps, and the weights at the end."""
    global SCALE
    SCALE, Net.bias = 1.0, 0.0
    vars(settings).update(temperature=1.0, reversal=1.0, is_reversed=case == "backward")
    model, kept = Net().to(DEVICE), []
    model.body.requires_grad_(case != "unfreezes")
    # With the decay, a gradient of zero moves a weight, and none does not.
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.5, weight_decay=0.1)
    for count in range(STEPS):
        model.steps_seen = count
        if count == TURN:
            change_mind(case, model, optimizer)
        x = torch.randn(3 if case == "short-batch" and count == TURN else 8, 4).to(DEVICE)
        if in_a_function:
            kept += [step(model, optimizer, x).detach(), model.head.weight.grad]
            continue
        optimizer.zero_grad()
        loss, out = loss_of(case, model, x, count >= TURN)
        loss.backward()
        optimizer.step()
        kept.append(out)
    return kept, model.state_dict()
