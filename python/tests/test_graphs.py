"""Runs with real graphs where there is a GPU, and else with fake ones."""

import contextlib
import random
import time

import minds
import numpy as np
import pytest
import torch
from fake_graphs import fake_graphs
from minds import DEVICE
from torch import nn

from changes import results
from changes.compile import Compile
from changes.cuda_graph import CudaGraph
from changes.fuse_optimizer import FuseOptimizer
from changes.graph_step import GraphStep
from changes.pad_lengths import PadLengths, bucket_of
from changes.sites import Function

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")


@pytest.fixture(autouse=True)
def graphs():
    with fake_graphs() if DEVICE == "cpu" else contextlib.nullcontext():
        yield


@pytest.mark.parametrize("case", ["plain", *minds.CHANGES_OF_STATE, *minds.CHANGES_OF_LOSS])
def test_a_run_that_changes_its_mind_ends_as_it_would_have(install, case):
    expected = minds.trained(case)
    graph = install(CudaGraph())
    torch.testing.assert_close(minds.trained(case), expected)
    has_given_way = case in ("hook", "penalty", "retains")
    assert graph.uses >= (4 if has_given_way else 7)
    assert (graph.reason is not None) == has_given_way


@pytest.mark.parametrize("case", ["plain", *minds.CHANGES_OF_STATE])
def test_so_does_one_whose_whole_step_is_a_graph(install, monkeypatch, case):
    monkeypatch.setattr(minds, "step", minds.step)
    if DEVICE == "cpu":  # The CPU's kernels read a rate that is a tensor.
        monkeypatch.setattr("changes.graph_step.groups_in", lambda state: [])
    expected = minds.trained(case, in_a_function=True)
    graph = install(*[FuseOptimizer()] * (DEVICE == "cuda"), GraphStep(), step=Function("minds.py", "step"))
    torch.testing.assert_close(minds.trained(case, in_a_function=True), expected)
    assert graph.uses >= 3


@needs_gpu
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_a_graph_of_the_step_follows_a_schedule(install, monkeypatch, kind):
    def trained():
        vars(minds.settings).update(temperature=1.0, is_reversed=False)
        model = minds.Net().cuda()
        optimizer = kind(model.parameters(), 0.05)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        for _ in range(12):
            minds.step(model, optimizer, torch.randn(8, 4).cuda())
            schedule.step()
        return model.state_dict(), optimizer.param_groups[0]["lr"]

    monkeypatch.setattr(minds, "step", minds.step)
    expected = trained()
    graph = install(FuseOptimizer(), GraphStep(), step=Function("minds.py", "step"))
    torch.testing.assert_close(trained(), expected, atol=1e-4, rtol=1e-4)
    assert graph.uses >= 7


def decaying_step(model, optimizer):
    optimizer.param_groups[0]["lr"] *= 0.5
    model(torch.ones(4, device=DEVICE)).sum().backward()


def test_a_step_that_sets_its_own_rate_is_not_replayed(install, monkeypatch):
    monkeypatch.setitem(globals(), "decaying_step", decaying_step)
    graph = install(GraphStep(), model="Linear", step=Function("test_graphs.py", "decaying_step"))
    model = nn.Linear(4, 4, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    for _ in range(8):
        decaying_step(model, optimizer)
    assert optimizer.param_groups[0]["lr"] == 2**-8 and "learning rate" in graph.reason


def drop(weight, old):
    weight.grad = None


def read_and_drop(weight, old):
    weight.grad = None
    weight.data.sub_(old, alpha=0.1)


def halve(weight, old):
    weight.grad = old / 2


def step_after(treat, model, x):
    if model.weight.grad is not None:
        treat(model.weight, model.weight.grad)
    model(x).square().mean().backward()
    model.weight.data.sub_(model.weight.grad, alpha=0.1)


@pytest.mark.parametrize("treat", [drop, read_and_drop, halve, lambda *_: None, lambda _, old: old.zero_()])
def test_a_step_gets_the_last_gradients_unless_it_drops_them_unread(install, monkeypatch, treat):
    def trained():
        torch.manual_seed(0)
        model = nn.Linear(4, 4, bias=False, device=DEVICE)
        for _ in range(12):
            step_after(treat, model, torch.randn(8, 4).to(DEVICE))
            model.weight.grad.mul_(0.9)
        return model.weight, model.weight.grad

    monkeypatch.setitem(globals(), "step_after", step_after)
    expected = trained()
    graph = install(GraphStep(), model="Linear", step=Function("test_graphs.py", "step_after"))
    torch.testing.assert_close(trained(), expected)
    assert graph.uses >= 7 and bool(graph.replayers[0].last.incoming) == (treat is not drop)


class Net(nn.Linear):
    def __init__(self, more):
        super().__init__(4, 4, device=DEVICE)
        self.more, self.count, self.log = more, 0, []
        self.generator, self.numbers = np.random.default_rng(0), iter(range(100))

    def forward(self, x):
        return self.more(self, super().forward(x))


def counts(model, x):
    model.count += 1
    return x * model.count


def calls(model, steps=8):
    torch.manual_seed(0)
    for _ in range(steps):
        model(torch.ones(2, 4, device=DEVICE)).sum().backward()
    return torch.rand(1)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (counts, "changes `count`"),
        (lambda model, x: model.log.append(1) or x, "changes a list"),
        (lambda model, x: x * random.random(), "random numbers"),
        (lambda model, x: x * np.random.rand(), "random numbers"),
        (lambda model, x: x * float(model.generator.normal()), "a generator"),
        (lambda model, x: x if torch.rand([]) < 0.5 else -x, "random numbers"),
        (lambda model, x: x * next(model.numbers), "an iterator"),
        (lambda model, x: x * time.time(), "calls time"),
        (lambda model, x: print(end="") or x, "calls print"),
        (lambda model, x: x * x.sum().item(), "waits for the GPU"),
        (lambda model, x: x.register_hook(lambda gradient: gradient) and x, "hooks"),
    ],
)
def test_a_model_whose_python_matters_is_never_replayed(install, capsys, more, reason):
    graph = install(CudaGraph())
    calls(Net(more))
    assert graph.uses == 0 and reason in graph.reason
    assert capsys.readouterr().err.count("speedups: cuda-graph gives way") == 1
    torch.rand(2, device=DEVICE)  # A capture that failed leaves the generator usable.


def test_an_array_that_is_written_later_is_noticed(install):
    model = Net(lambda model, x: x * float(model.table[0]))
    model.table = np.ones(2)
    graph = install(CudaGraph())
    calls(model)
    model.table[0] = 0
    assert graph.uses > 0 and not model(torch.ones(2, 4, device=DEVICE)).any()


@needs_gpu
def test_draws_that_decide_nothing_are_no_obstacle_and_are_still_made(install):
    model = Net(lambda model, x: -x if torch.rand([]) < 0.0 else x)
    expected = calls(model)
    graph = install(CudaGraph())
    assert calls(model) == expected and graph.uses == 5


def test_a_tensor_that_is_passed_twice_is_still_one_in_the_capture(install):
    model, x = nn.Bilinear(4, 4, 1).to(DEVICE), torch.randn(2, 4, device=DEVICE)
    model.register_forward_hook(lambda _, inputs, out: out * (2 if inputs[0] is inputs[1] else 1))
    expected = model(x, x), model(x, x.clone())
    graph = install(CudaGraph(), model="Bilinear")
    for _ in range(6):
        torch.testing.assert_close(found := (model(x, x), model(x, x.clone())), expected)
        sum(found).sum().backward()
    assert graph.uses > 4


def test_a_recurrent_layer_goes_on_training(install):
    def trained():
        torch.manual_seed(0)
        model = nn.GRU(4, 4, 2).to(DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(10):
            optimizer.zero_grad()
            model(torch.randn(3, 2, 4).to(DEVICE))[0].square().mean().backward()
            optimizer.step()
        return model.state_dict()

    expected = trained()
    graph = install(CudaGraph(), model="GRU")
    torch.testing.assert_close(trained(), expected, atol=1e-4, rtol=1e-4)
    assert graph.uses == 7


class Texts(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(64, 64), nn.Linear(64, 64)

    def forward(self, input_ids, attention_mask, labels):
        hidden = self.embed(input_ids) * attention_mask[..., None]
        pooled = hidden.sum(1) / attention_mask.sum(1, keepdim=True)
        logits = self.head(hidden + pooled[:, None])
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()), logits, pooled


def test_varying_lengths_share_a_graph_and_get_their_own_shapes_back(install):
    def outcome():
        model, found = Texts().to(DEVICE), []
        for length in range(20, 34):
            ids = torch.randint(64, (2, length)).to(DEVICE)
            outputs = model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=ids)
            outputs[0].backward()
            found += [x.detach() for x in outputs]
        return found, model.head.weight.grad

    expected = outcome()
    graph = CudaGraph()
    install(graph, PadLengths(), model="Texts")
    torch.testing.assert_close(outcome(), expected)
    assert graph.uses >= 9
    assert [bucket_of(length) for length in (1, 65, 97, 300, 385, 1024)] == [64, 96, 128, 384, 512, 1024]


def transformer(name):
    transformers = pytest.importorskip("transformers", minversion="5", reason="there is no Transformers 5")
    torch.manual_seed(0)
    sizes = dict(vocab_size=64, hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    if name == "T5":
        config = transformers.T5Config(**sizes, d_ff=16, d_kv=8, dropout_rate=0.0, decoder_start_token_id=0)
        return transformers.T5ForConditionalGeneration(config).to(DEVICE)
    own = dict(state_size=4) if name == "Mamba" else dict(intermediate_size=16, num_key_value_heads=2)
    config = getattr(transformers, f"{name}Config")(
        **sizes, **own, **{"sliding_window": 48} if name == "Mistral" else {}
    )
    return getattr(transformers, f"{name}ForCausalLM")(config).to(DEVICE)


@pytest.mark.parametrize(("name", "is_padded"), [("Llama", True), ("T5", True), ("Mistral", False), ("Mamba", False)])
def test_a_target_and_a_cache_are_cut_too_unless_the_padding_would_stay_in_them(install, name, is_padded):
    def found():
        model, tensors = transformer(name), []
        for length in range(9, 14):
            ids, targets = (torch.randint(2, 64, (2, n)).to(DEVICE) for n in (length, 20 - length))
            labels = targets if name == "T5" else ids
            output = model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=labels, use_cache=True)
            output.loss.backward()
            tensors += [x.detach() for x in results.tensors_of(output)]
        return tensors, [weight.grad for weight in model.parameters()]

    expected = found()
    padding = install(PadLengths(), model=type(transformer(name)).__name__)
    torch.testing.assert_close(found(), expected, atol=1e-4, rtol=1e-4)
    assert (padding.uses, padding.reason is None) == (3 * is_padded, is_padded)


def test_a_table_that_makes_what_it_is_asked_for_is_watched_by_what_it_holds(install):
    class Makers(dict):
        def __getitem__(self, name):
            return super().__getitem__(name)()

    makers = Makers(activation=nn.Tanh)
    model, graph = Net(lambda model, x: makers["activation"](x)), install(CudaGraph())
    calls(model)
    makers["activation"] = nn.Sigmoid
    x = torch.ones(2, 4, device=DEVICE)
    assert graph.uses > 0
    torch.testing.assert_close(model(x), model.forward(x))


def test_a_critic_that_is_frozen_in_turn_keeps_its_graphs(install):
    def trained():
        torch.manual_seed(0)
        critic, fake = nn.Linear(4, 1).to(DEVICE), torch.randn(3, 4).to(DEVICE).requires_grad_()
        optimizer = torch.optim.SGD([fake, *critic.parameters()], 0.1)
        for turn in range(30):
            critic.requires_grad_(turn % 3 == 0)
            optimizer.zero_grad()
            score = critic(fake if turn % 3 == 1 else fake.detach()).square().mean()
            if score.requires_grad:
                score.backward()
            optimizer.step()
        return fake, critic.weight

    expected = trained()
    graph = install(CudaGraph(), model="Linear")
    torch.testing.assert_close(trained(), expected)
    assert graph.uses >= 22 and graph.reason is None


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_constant_that_is_made_in_each_call_is_no_obstacle(install, is_compiled):
    if is_compiled and DEVICE == "cpu" and torch.__version__ < "2.10":
        pytest.skip("older releases do not run compiled code within a fake graph")

    def scaled(model, x):
        return x * torch.tensor([[1, 2.5, -3, 4]], device=x.device) + torch.tensor(True, device=x.device)

    model, x = Net(scaled), torch.ones(2, 4, device=DEVICE)
    expected = model(x)
    graph = install(*[Compile()] * is_compiled, CudaGraph())
    calls(model)
    torch.testing.assert_close(model(x), expected)
    assert graph.uses >= 5 and graph.reason is None


class Scored(nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()


def test_a_global_that_only_shares_an_attributes_name_is_no_state(install, monkeypatch):
    model, graph = Scored(4, 4).to(DEVICE), install(CudaGraph(), model="Scored")
    for step in range(10):
        monkeypatch.setitem(globals(), "tanh", step)
        model(torch.ones(2, 4).to(DEVICE)).sum().backward()
    assert graph.uses >= 5 and graph.reason is None
