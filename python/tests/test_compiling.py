"""The compiler's code generation is left out, as it takes minutes. Dynamo and its autograd are the real ones."""

import copy
import gc
import io
import math
import types
import weakref

import minds
import pytest
import torch
from torch import nn
from torch.fx.passes.shape_prop import ShapeProp
from torch.utils.checkpoint import checkpoint

from changes.compile import Compile
from changes.compile_blocks import CompileBlocks
from changes.fuse_attention import FuseAttention
from changes.pad_vocabulary import PadVocabulary


@pytest.mark.parametrize("case", ["setting", "hook", "gradient-hook", "new-head", "second-loss", "penalty", "retains"])
def test_a_run_that_changes_its_mind_ends_as_it_would_have(install, monkeypatch, case):
    monkeypatch.setattr("changes.compiler.LARGE_OUTPUT_VALUES", 0)
    expected = minds.trained(case)
    compiler = install(Compile())
    torch.testing.assert_close(minds.trained(case), expected)
    assert compiler.uses >= minds.TURN - 1 and not compiler.has_failed


class Net(nn.Module):
    def __init__(self, attend):
        super().__init__()
        torch.manual_seed(0)
        self.attend, self.qkv = attend, nn.Linear(8, 24)
        self.register_buffer("later", torch.ones(6, 6).triu(1))

    def forward(self, x, padding):
        return self.attend(self, *(4 * self.qkv(x)).view(2, 6, 3, 2, 4).permute(2, 0, 3, 1, 4), padding)


def causal(model, q, k, v, padding):
    return (q @ k.transpose(-2, -1) / math.sqrt(4)).masked_fill(model.later[:6, :6] == 1, -math.inf).softmax(-1) @ v


def in_place(model, q, k, v, padding):
    scores = torch.matmul(q, k.transpose(2, 3))
    scores.masked_fill_(model.later.bool(), -torch.inf)
    return torch.softmax(scores / 2, dim=3) @ v


def padded(model, q, k, v, padding):
    scores = torch.einsum("bhid,bhjd->bhij", q, k).masked_fill(padding[:, None, None], -1e9)
    return torch.einsum("bhij,bhjd->bihd", nn.functional.softmax(scores * 0.3, -1), v)


def biased(model, q, k, v, padding):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    return torch.bmm(((torch.bmm(q, k.mT) + model.qkv.bias[:6] * 9) * 0.5).softmax(-1).type_as(v), v)


def strided_mask(model, q, k, v, padding):
    table = (model.qkv.bias[:12].view(6, 1, 2) * model.qkv.bias[12:18].view(6, 1) * 99).permute(2, 0, 1)
    return nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=table[None])


def with_maps(model, q, k, v, padding):
    maps = (q @ k.mT).softmax(-1)
    return maps @ v + maps[..., :4]


def capped(model, q, k, v, padding):
    return (q @ k.mT).tanh().softmax(-1) @ v


def passes(model):
    """The second text is all padding. Before the last pass, the script lets the first token see the second."""
    padding, found = torch.tensor([[False] * 4 + [True] * 2, [True] * 6]), []
    for is_last in (False, False, True):
        if is_last:
            model.later.data[0, 1] = 0
        out = model(torch.randn(2, 6, 8), padding)
        found += [out, *torch.autograd.grad(out.square().sum(), model.parameters())]
    return found


@pytest.mark.parametrize(
    ("attend", "is_fused", "is_causal"),
    [
        (causal, 1, 1),
        (in_place, 1, 1),
        (padded, 1, 0),
        (biased, 1, 0),
        (strided_mask, 1, 0),
        (with_maps, 0, 0),
        (capped, 0, 0),
    ],
)
def test_attention_is_fused_only_where_it_is_the_same(install, attend, is_fused, is_causal):
    expected = passes(Net(attend))
    change = install(FuseAttention())
    torch.testing.assert_close(passes(Net(attend)), expected, atol=1e-3, rtol=1e-3)
    assert (change.uses > 0, change.reason) == (is_fused, "a mask is no longer what it was" if is_causal else None)


def test_fused_attention_keeps_its_dropout(install):
    def dropping(model, q, k, v, padding):
        return nn.functional.dropout((q @ k.mT * 1e-9).softmax(-1), 0.25) @ torch.eye(6).expand(2, 2, 6, 6)

    change, model = install(FuseAttention()), Net(dropping)
    weights = torch.stack([model(torch.randn(2, 6, 8), None) for _ in range(20)])
    assert change.uses > 0 and (weights == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)


def test_transformers_keeps_its_causal_mask(install):
    transformers = pytest.importorskip("transformers")
    sizes = dict(vocab_size=50, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, attn_implementation="eager"))
    ids = torch.randint(50, (2, 8))
    expected = model(ids, use_cache=False).logits
    change = install(FuseAttention(), model="LlamaForCausalLM")
    for _ in range(2):
        torch.testing.assert_close(model(ids, use_cache=False).logits, expected)
    assert change.uses > 0 and len(model(ids, output_attentions=True, use_cache=False).attentions) == 1


def test_what_a_model_does_only_in_its_first_call_is_not_compiled(install):
    class Lazy(nn.Linear):
        scale = None

        def forward(self, x):
            if self.scale is None:
                self.scale = 2
            return super().forward(x) * self.scale

    install(Compile(), model="Lazy")
    model, graphs = Lazy(4, 4), torch._dynamo.utils.counters["stats"]["unique_graphs"]
    for _ in range(3):
        model(torch.ones(2, 4))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs + 1


def test_a_padded_vocabulary_keeps_its_shapes(install):
    model, x = nn.Sequential(nn.Linear(4, 1027)), torch.randn(3, 4)
    expected = model(x), *torch.autograd.grad(model(x).logsumexp(1).sum(), model.parameters())
    padding = PadVocabulary()
    install(padding, Compile(), model="Sequential")
    model(x)
    found = model(x), *torch.autograd.grad(model(x).logsumexp(1).sum(), model.parameters())
    torch.testing.assert_close(found, expected)
    assert padding.uses > 0 and found[0].is_contiguous()


def with_a_ban(logits, ids):
    logits[..., 5] = -9.0
    return nn.functional.cross_entropy(logits.flatten(0, 1), ids)


def with_a_cap(logits, ids):
    nn.functional.hardtanh(logits, -0.1, 0.1, inplace=True)
    return nn.functional.cross_entropy(logits.flatten(0, 1), ids)


LOSSES = {
    "capped": with_a_cap,
    "plain": lambda logits, ids: nn.functional.cross_entropy(logits.float().view(-1, 1027), ids, ignore_index=2),
    "smoothed": lambda logits, ids: nn.functional.cross_entropy(logits.flatten(0, 1), ids, label_smoothing=0.3),
    "soft": lambda logits, ids: nn.functional.cross_entropy(logits.flatten(0, 1), torch.ones(6, 1027) / 1027),
    "banned": with_a_ban,
}


class Scoring(nn.Linear):
    def forward(self, x, name):
        return LOSSES[name](super().forward(x), torch.arange(6))


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_reads_the_padded_logits_only_where_that_changes_nothing(install, monkeypatch, name):
    def found():
        return (loss := model(x, name)), *torch.autograd.grad(loss, model.parameters())

    def compiled(graph, inputs, _):
        ShapeProp(graph).propagate(*inputs)
        losses = [node for node in graph.graph.nodes if node.target is nn.functional.cross_entropy]
        widths.extend(loss.args[0].meta["tensor_meta"].shape[1] for loss in losses)
        return graph

    model, x, widths = Scoring(4, 1027), torch.randn(2, 3, 4), []
    expected = found()
    install(PadVocabulary(), Compile(), model="Scoring")
    monkeypatch.setattr("changes.internals.inductor", compiled)
    torch.testing.assert_close([found(), found()], [expected] * 2)
    assert widths == [1088 if name == "plain" else 1027]


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 4), nn.Tanh())


class Stack(nn.ModuleList):
    def __init__(self, reentrant):
        torch.manual_seed(0)
        super().__init__([nn.Linear(4, 4), *(Block() for _ in range(3))])
        self.reentrant = reentrant

    def forward(self, x):
        first, *blocks = self
        x = first(x)
        for block in blocks:
            x = block(x) if self.reentrant is None else checkpoint(block, x, use_reentrant=self.reentrant)
        return x


@pytest.mark.parametrize(("reentrant", "uses"), [(None, 3), (False, 6), (True, 0)])
def test_one_graph_serves_all_blocks_and_a_checkpoint_runs_the_same_code_again(install, reentrant, uses):
    if reentrant is False and torch.__version__ < "2.5":
        pytest.skip("PyTorch 2.4 cannot compile within such a checkpoint, so a trial of it fails at once")

    def gradients(model):
        # The first call is not compiled, and is differentiated together with the second.
        (model(torch.ones(2, 4)) * model(torch.full((2, 4), 2.0))).sum().backward()
        return [weight.grad for weight in model.parameters()]

    expected = gradients(Stack(reentrant))
    compiler, model = install(CompileBlocks(["Block"]), model="Stack"), Stack(reentrant)
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    torch.testing.assert_close(gradients(model), expected)
    assert compiler.uses >= uses and (compiler.uses > 0) == (uses > 0)
    if torch.__version__ >= "2.5":  # Before, the compiler tells the blocks apart.
        assert torch._dynamo.utils.counters["stats"]["unique_graphs"] - graphs == (uses > 0)
    torch.save(model, io.BytesIO())
    assert copy.deepcopy(model)[1]._compiled_call_impl is None


def test_a_block_stays_one_graph_under_ddp(install, monkeypatch, tmp_path):
    graphs = []
    install(CompileBlocks(["Wide"]), model="Sequential")
    monkeypatch.setattr("changes.internals.inductor", lambda graph, *_: graphs.append(graph) or graph)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        block = type("Wide", (nn.Sequential,), {})(*(nn.Linear(600, 600) for _ in range(3)))
        model = nn.parallel.DistributedDataParallel(nn.Sequential(block), bucket_cap_mb=1)
        for _ in range(2):
            model(torch.ones(600)).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert len(graphs) == 1


def test_blocks_that_fill_a_cache_share_one_graph(install):
    transformers = pytest.importorskip("transformers", minversion="5", reason="there is no Transformers 5")
    sizes = dict(vocab_size=50, hidden_size=16, intermediate_size=16, num_hidden_layers=3, num_attention_heads=2)
    model, ids = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)), torch.randint(50, (2, 8))

    def found():
        output = model(ids)
        keys = [layer.keys for layer in output.past_key_values.layers]
        return output.logits, keys, torch.autograd.grad(output.logits.sum() + keys[1].sum(), model.parameters())

    expected = found()
    compiler = install(CompileBlocks(["LlamaDecoderLayer"]), model="LlamaForCausalLM")
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    for _ in range(2):
        torch.testing.assert_close(found(), expected)
    assert (compiler.uses, torch._dynamo.utils.counters["stats"]["unique_graphs"] - graphs) == (3, 1)


def test_a_norm_may_run_compiled_and_not_within_one_step(install):
    def trained():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        sum(model(x).pow(3).sum() for x in torch.randn(3, 5, 4)).backward()
        return model.state_dict(), model[0].weight.grad

    expected = trained()
    compiler = install(Compile(), model="Sequential")
    torch.testing.assert_close(trained(), expected, atol=1e-4, rtol=1e-4)
    assert compiler.uses == 2


def test_a_rewrite_that_fails_leaves_the_compiler_its_gain(install, monkeypatch):
    model, x = nn.Linear(4, 1027), torch.randn(3, 4)
    expected, padding = model(x), PadVocabulary()
    monkeypatch.setattr("changes.pad_vocabulary.PADDED_TO", 0)
    compiler = install(padding, Compile(), model="Linear")
    for _ in range(3):
        torch.testing.assert_close(model(x), expected)
    assert "ZeroDivisionError" in padding.reason and (compiler.uses, compiler.reason) == (1, None)


class Deep(nn.Sequential):
    def __init__(self, count):
        super().__init__(*(Block().append(nn.Dropout(depth / 100)) for depth in range(count)))


def test_blocks_whose_rates_differ_are_all_compiled(install):
    model, change = Deep(10), install(CompileBlocks(["Block"], dynamic=True), model="Deep")
    model(torch.ones(2, 4)), model(torch.ones(2, 4))
    assert change.uses == 10


@pytest.mark.parametrize("make", [Compile, lambda: CompileBlocks(["Block"])])
def test_a_model_that_the_script_deletes_is_freed(install, make):
    model, change = Deep(2), install(make(), model="Deep")
    for _ in range(3):
        model(torch.ones(2, 4)).sum().backward()
    weight = weakref.ref(model[0][0].weight)
    del model
    gc.collect()
    assert change.uses >= 2 and weight() is None


def test_what_compiling_leaves_is_collected_in_the_next_step_and_in_no_later_one(install, monkeypatch):
    compiler, model, uses = install(Compile(), model="Linear"), nn.Linear(4, 4), []
    monkeypatch.setattr("changes.sites.gc", types.SimpleNamespace(collect=lambda: uses.append(compiler.uses)))
    for _ in range(6):
        model(torch.ones(2, 4)).sum().backward()
    assert (uses, compiler.uses) == ([1], 5)
