import copy
import dataclasses
import io

import minds
import pytest
import torch
import torch.utils.checkpoint
from torch import nn

from changes import sites, stop_recomputing
from changes.allow_tf32 import AllowTf32
from changes.autocast import Autocast
from changes.channels_last import ChannelsLast
from changes.compile import Compile
from changes.fuse_optimizer import FuseOptimizer
from changes.keep_cache import KeepCache
from changes.no_grad import NoGrad
from changes.sites import Function


class Net(nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(4, 4)


def test_a_changed_model_keeps_its_keys_copies_and_evaluation(install):
    plain_call, model, x = nn.Module.__call__, Net(), torch.randn(8, 4)
    keys, expected = list(model.state_dict()), model(x)
    install(Autocast(torch.bfloat16))
    nn.ReLU()(x)
    lowered = model(x)
    assert nn.Module.__call__ is plain_call
    assert lowered.dtype == torch.float32 and 0 < (lowered - expected).abs().max() < 0.05
    assert list(model.state_dict()) == keys
    torch.save(model, io.BytesIO())
    assert torch.equal(copy.deepcopy(model)(x), expected)
    assert torch.equal(model.eval()(x), expected)
    with torch.no_grad():
        assert torch.equal(model.train()(x), expected)


def test_a_hook_that_comes_later_sees_the_scripts_own_types_while_it_is_there(install):
    model, seen = Net(), []
    install(Autocast(torch.bfloat16))
    lowered = model(torch.ones(4))
    handle = model.register_forward_hook(lambda _, __, out: seen.append(out.dtype))
    model(torch.ones(4))
    handle.remove()
    assert seen == [torch.float32] and torch.equal(model(torch.ones(4)), lowered)


@dataclasses.dataclass
class Features:
    values: torch.Tensor


class Storing(Net):
    def forward(self, x):
        self.last = super().forward(x)
        self.all.append(self.last * 2)
        return Features(self.last * 3)


def test_what_a_model_stores_or_wraps_has_the_scripts_type(install):
    model = Storing()
    model.all, model.own = [], torch.ones(1).half()
    change = install(Autocast(torch.bfloat16), model="Storing")
    found = [model(torch.ones(4)).values, model.last, *model.all]
    assert [x.dtype for x in found] == [torch.float32] * 3 and model.own.dtype == torch.float16 and change.uses == 1


def loss_of(model, x):
    return (model(x) @ torch.full((4,), 1.001)).sum()


def test_changes_go_around_the_function_that_is_named(install, monkeypatch):
    monkeypatch.setitem(globals(), "loss_of", loss_of)
    model = Net()
    nn.init.zeros_(model.weight), nn.init.ones_(model.bias)
    install(Autocast(torch.bfloat16), forward=Function("test_changes.py", "loss_of"))
    assert [round(loss_of(model, torch.ones(1, 4)).item(), 4) for _ in range(2)] == [4.004, 4]


class Viewing(nn.Conv2d):
    flattens = False

    def forward(self, x):
        self.layout = super().forward(x).is_contiguous(memory_format=torch.channels_last)
        return super().forward(x).view(len(x), -1) if self.flattens else super().forward(x)


def test_channels_last_stays_inside_the_model_and_gives_way_to_a_view(install):
    model, x = Viewing(3, 8, 3), torch.randn(2, 3, 8, 8)
    expected = model(x)
    change = install(ChannelsLast(), model="Viewing")
    found = model(x)
    assert model.layout and found.is_contiguous() and model.weight.is_contiguous()
    torch.testing.assert_close(found, expected)
    with pytest.raises(RuntimeError, match="channels"):
        model(torch.ones(2, 5, 8, 8))
    assert change.is_on
    model.flattens = True
    assert torch.equal(model(x), expected.flatten(1)) and not change.is_on


def test_tf32_holds_only_within_the_passes(install):
    model, seen = Net(), []
    model.register_forward_hook(lambda *_: seen.append(torch.backends.cuda.matmul.allow_tf32))
    model.weight.register_hook(lambda _: seen.append(torch.backends.cuda.matmul.allow_tf32))
    install(AllowTf32())
    model(torch.ones(4)).sum().backward()
    assert seen == [True, True] and not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("case", ["unfreezes", "new-head", "second-loss"])
def test_a_fused_optimiser_takes_on_new_weights(install, case):
    expected = minds.trained(case)
    change = install(FuseOptimizer(), model=None)
    torch.testing.assert_close(minds.trained(case), expected)
    assert change.uses >= minds.STEPS - 2


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_fused_optimiser_saves_the_same_and_leaves_sparse_gradients_alone(install, is_sparse):
    def saved():
        torch.manual_seed(0)
        model = nn.Embedding(5, 3, sparse=is_sparse)
        optimizer = (torch.optim.SGD if is_sparse else torch.optim.AdamW)(model.parameters(), 0.1)
        for word in range(4):
            model(torch.tensor(word)).square().sum().backward()
            optimizer.step()
        return (model.weight, optimizer.state_dict()["state"]), optimizer.state_dict()["param_groups"]

    expected = saved()
    change = install(FuseOptimizer(), model=None)
    found = saved()
    torch.testing.assert_close(found[0], expected[0])
    assert found[1] == expected[1] and change.uses == (0 if is_sparse else 4)


def test_gradients_that_are_wanted_after_all_are_the_true_ones(install):
    model, x, saved = nn.Sequential(Net(), nn.Dropout()), torch.randn(8, 4), []
    torch.manual_seed(1)
    expected = torch.autograd.grad(model(x).square().sum(), model.parameters())
    change = install(NoGrad(), model="Sequential")
    model(x)
    torch.manual_seed(1)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        out = model(x)
    assert saved == [] and change.is_on
    torch.testing.assert_close(torch.autograd.grad(out.square().sum(), model.parameters()), expected)
    assert not change.is_on


class Prompted(Net):
    prompt = torch.ones(4)

    def forward(self, x):
        return super().forward(x * self.prompt)


def test_so_are_those_of_a_tensor_that_is_no_weight(install):
    model, x = Prompted(), torch.randn(8, 4)
    change = install(NoGrad(), model="Prompted")
    model(x), model(x)
    model.prompt = torch.ones(4, requires_grad=True)
    model(x).sum().backward()
    torch.testing.assert_close(model.prompt.grad, x.sum(0) * model.weight.sum(0))
    torch.testing.assert_close(model.bias.grad, torch.full((4,), 8.0))
    assert change.uses == 2


class SelfTeaching(Net):
    def forward(self, x):
        with torch.no_grad():
            target = super().forward(-x)
        return super().forward(x) - target


def test_a_weight_that_is_first_used_without_gradients_still_trains(install):
    model = SelfTeaching()
    install(Autocast(torch.bfloat16), model="SelfTeaching")
    model(torch.ones(4)).sum().backward()
    assert model.bias.grad.tolist() == [1] * 4


@pytest.mark.parametrize("make", [lambda: Autocast(torch.bfloat16), NoGrad, Compile])
def test_a_hook_that_is_there_from_the_start_sees_what_it_would_have(install, make):
    model, seen = nn.Sequential(Net(), nn.Tanh()), []
    model[0].register_forward_hook(lambda _, __, out: seen.append(out))
    change = install(make(), model="Sequential")
    out = [model(torch.ones(4)) for _ in range(3)][-1]
    torch.testing.assert_close(torch.autograd.grad(out.sum(), seen[-1])[0], 1 - out.square())
    assert "hook" in change.reason


class Annotating(nn.Conv2d):
    def forward(self, batch, notes):
        batch["features"] = super().forward(batch["images"][0])
        notes.append(batch["features"].is_contiguous())
        return batch["features"]


def test_what_a_model_writes_into_its_arguments_reaches_the_script(install):
    images = (torch.randn(2, 3, 8, 8),)
    batch, notes = {"images": images}, []
    install(ChannelsLast(), Autocast(torch.bfloat16), model="Annotating")
    found = Annotating(3, 8, 3)(batch, notes=notes)
    assert notes == [False] and batch["images"] is images and batch["features"] is found
    assert found.dtype == torch.float32 and found.is_contiguous()


def test_the_cache_is_kept_only_in_a_loop_and_while_there_is_room(install, monkeypatch):
    emptied, free = [], [50]
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(step))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free[0], 100))
    install(KeepCache(), model=None)
    for step in range(5):
        free[0] = 5 if step == 3 else 50
        torch.cuda.empty_cache()
    torch.cuda.empty_cache()
    assert emptied == [0, 3, 4]


class Checkpointed(nn.Linear):
    """Each of its four blocks takes 10 bytes for a value of the batch, on a card of 1,000 beside the model."""

    held = runs = 0

    def block(self, x):
        Checkpointed.runs += 1
        Checkpointed.held += 10 * x.numel()
        return (x * self.bias).tanh()

    def forward(self, x):
        for _ in range(4):
            x = torch.utils.checkpoint.checkpoint(self.block, x, use_reentrant=False)
        return x


def test_activations_are_kept_for_as_many_blocks_as_the_batch_leaves_room(install, monkeypatch):
    memory = stop_recomputing.Memory
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(memory, "held", lambda _: Checkpointed.held)
    monkeypatch.setattr(memory, "peak", lambda _: 100)
    monkeypatch.setattr(memory, "available", lambda _: 1000)
    model, recomputed = Checkpointed(1, 1), []
    install(stop_recomputing.StopRecomputing(), model="Checkpointed")
    for rows in (4, 4, 4, 16, 40, 4):
        Checkpointed.held = Checkpointed.runs = 0
        model(torch.ones(rows, 1)).sum().backward()
        recomputed.append(Checkpointed.runs - 4)
    assert recomputed == [3, 3, 0, 2, 4, 0]


@pytest.mark.parametrize("file", ["train.py", "/home/a/.local/lib/python3.11/site-packages/library.py"])
def test_a_hook_is_the_scripts_by_where_it_was_written(install, file):
    model = Net()
    model.register_forward_hook(torch.no_grad()(eval(compile("lambda *_: None", file, "eval"), {})))
    change = install(Autocast(torch.bfloat16))
    model(torch.ones(4))
    assert change.uses == (file != "train.py")


@pytest.mark.parametrize("make", [lambda: Autocast(torch.bfloat16), NoGrad, Compile])
def test_the_changes_stay_when_transformers_is_asked_for_hidden_states(install, make):
    from transformers import BertConfig, BertModel

    config = BertConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    model, words = BertModel(config).eval(), torch.arange(6).view(2, 3)
    expected = copy.deepcopy(model)(words, output_hidden_states=True).hidden_states
    change = install(make(), model="BertModel", training=False)
    found = [model(words, output_hidden_states=True).hidden_states for _ in range(4)][-1]
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0.02)
    assert change.reason is None and change.uses >= 3


def test_a_model_that_first_acts_without_gradients_is_not_taken_for_its_target_network(install):
    online, target, x = Net(), Net(), torch.randn(8, 4)
    expected = online(x)
    sites.install([Autocast(torch.bfloat16)], [sites.Model("Net"), sites.Model("Net", with_gradients=False)])
    for _ in range(2):
        with torch.no_grad():
            acted, aimed = online(x), target(x)
        trained = online(x)
    assert [torch.equal(each, expected) for each in (acted, aimed, trained)] == [True, False, False]


class Carrying(Net):
    state = None

    def forward(self, x):
        out = self.seen["out"] = super().forward(x if self.state is None else self.state[0])
        self.state = out.detach(), self.own
        return out


def test_a_state_that_a_model_carries_still_suits_an_evaluation(install):
    model, x = Carrying(), torch.ones(4)
    model.seen, model.own = {}, torch.ones(1).half()
    install(Autocast(torch.bfloat16), model="Carrying")
    for _ in range(2):
        assert model.train()(x) is model.seen["out"]
        assert model.eval()(x).dtype == torch.float32 and model.state[1] is model.own
