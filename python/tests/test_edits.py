"""What the probe finds between a script and an edit of it. src/trial/prove.test.ts tests the verdicts."""

import copy
import gc
import multiprocessing
import traceback

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from warpsight_probe.edits.check import EditCheck
from warpsight_probe.edits.record import Incomparable
from warpsight_probe.patches import Patches
from warpsight_probe.steps import StepFinder

# Those of src/trial/numbers.ts, before any widening.
LIMITS = {"losses": 0.01, "outputs": 0.03, "gradients": 0.1, "gradient-norms": 0.1, "updates": 0.1}


class Done(BaseException):
    pass


class Listener:
    def __init__(self, folder, is_edited, trains):
        self.finder = StepFinder(self, trains=trains)
        self.check = EditCheck(Patches(), folder, is_edited, trains)
        self.outermost_call = self.check.outermost_call
        self.restart()

    def restart(self):
        self.rounds = self.check.rounds(0, self.finder.stop_counting)

    def backward(self, roots):
        pass

    def boundary(self):
        try:
            next(self.rounds)
        except StopIteration as end:
            raise Done(end.value) from None


def run(sender, script, edit, folder, is_edited):
    gc.freeze()  # The check then searches fewer objects.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    try:
        Listener(str(folder), is_edited, script is not infer)
        script(edit)
    except Done as done:
        sender.send(done.args[0])
    except Incomparable as cause:
        sender.send({"errors": [], "edit": {"differences": [], "obstacles": [str(cause)]}})
    except Exception:
        sender.send(traceback.format_exc())


def in_own_process(*args):
    """The check patches PyTorch for good, and finds every model in its process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "torch._dynamo", "torch._inductor.config"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run, args=(sender, *args))
    process.start()
    sender.close()
    result = receiver.recv()
    process.join()
    assert isinstance(result, dict), result
    return result


@pytest.fixture(scope="module")
def complaints(tmp_path_factory):
    folders = {}

    def find(script, edit, base=""):
        if (script, base) not in folders:
            folders[script, base] = tmp_path_factory.mktemp("record")
            in_own_process(script, base.split(), folders[script, base], False)
        found = in_own_process(script, f"{base} {edit}".split(), folders[script, base], True)
        spoiled = [x for x in found["errors"] if x["fromPlain"] is None or x["fromPlain"] > LIMITS[x["quantity"]]]
        texts = [f"{x['quantity']} {x['subject']}: {x['fromPlain']}" for x in spoiled]
        return "\n".join([*found["edit"]["differences"], *texts, *(f"? {x}" for x in found["edit"]["obstacles"])])

    return find


class Texts(torch.utils.data.Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        return (torch.arange(8) * index + torch.randint(3, (8,))) % 30


class Language(nn.Module):
    def __init__(self, edit):
        super().__init__()
        self.edit, words = edit, 32 if "pad" in edit else 30
        self.embed, self.qkv = nn.Embedding(words, 32, sparse="sparse" in edit), nn.Linear(32, 96)
        self.norm, self.drop = nn.LayerNorm(32), nn.Dropout(0.15 if "rate" in edit else 0.1)
        self.add_module("renamed" if "rename" in edit else "head", nn.Linear(32, words))
        if "sdpa" not in edit:
            self.register_buffer("mask", torch.ones(8, 8).tril())
        if "init" in edit:
            nn.init.normal_(self.qkv.weight, std=1)
        if "checkpoint-file" in edit:
            self.qkv.reset_parameters()

    def attend(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        if "sdpa" in self.edit:
            rate = 0.0 if "forgotten" in self.edit else 0.1
            return functional.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        scores = (q @ k.mT / 32**0.5).masked_fill(self.mask == 0, -torch.inf)
        return functional.dropout(scores.softmax(-1), 0.1, self.training) @ v

    def forward(self, ids):
        x = self.embed(ids)
        x = x + (checkpoint(self.attend, x, use_reentrant=True) if "recompute" in self.edit else self.attend(x))
        head = self.renamed if "rename" in self.edit else self.head
        return head(self.drop(self.norm(x)))[..., :30]


def optimizer_for(weights, edit):
    if "sgd" in edit:
        return torch.optim.SGD(weights, 0.01)
    kind = torch.optim.Adam if "adam" in edit else torch.optim.AdamW
    rate, decay = 1.05e-3 if "lr" in edit else 1e-3, 0 if "decay" in edit else 0.01
    return kind(weights, rate, weight_decay=decay, maximize="maximize" in edit, fused="fused" in edit or None)


def train(edit):
    model = Language(edit)
    average, weights = copy.deepcopy(model), list(model.parameters())
    if "loose" in edit:
        average = nn.Module()
    loose = [weight.detach().clone() for weight in weights] if "loose" in edit else []
    optimizer = None if "by-hand" in edit else optimizer_for(weights, edit)
    scaler = torch.amp.GradScaler("cpu", enabled="scaler" in edit)
    call = torch.compile(model, backend="aot_eager", fullgraph=True) if "compile" in edit else model

    def passes(ids):
        if "kept-gradients" not in edit:
            model.zero_grad()
        with torch.autocast("cpu", enabled="autocast" in edit):
            loss = functional.cross_entropy(call(ids).flatten(0, 1), ids.roll(1, 1).flatten())
        scaler.scale(loss).backward()
        if "no-unscale" not in edit:
            scaler.unscale_(optimizer)
        if "own-clipping" in edit:
            norm = torch.stack([weight.grad.norm() for weight in weights]).norm()
            for weight in weights:
                weight.grad /= max(1, norm / 50)
        elif "no-clipping" not in edit:
            nn.utils.clip_grad_norm_(weights, 50)  # More than any true gradient here.

    def step(ids):
        if "closure" in edit:
            return optimizer.step(lambda: passes(ids))
        passes(ids)
        if optimizer:
            scaler.step(optimizer)
            return scaler.update()
        for weight in weights:
            weight.data -= 0.01 * (weight.grad + (0 if "decay" in edit else 1e-3) * weight.data)

    step = torch.compile(step, backend="eager") if "compile-step" in edit else step
    workers = {"num_workers": 2, "multiprocessing_context": "fork"} if "workers" in edit else {}
    for ids in DataLoader(Texts(), 16, shuffle=True, **workers):
        step(ids)
        with torch.no_grad():
            share = 0 if "no-average" in edit else 2e-4 if "faster-average" in edit else 1e-4
            loose = [each + share * (weight - each) for each, weight in zip(loose, weights)]
            for each, weight in zip(average.parameters(), weights):
                each.lerp_(weight, share) if "lerp" in edit else each.mul_(1 - share).add_(weight, alpha=share)


@pytest.mark.parametrize(
    ("base", "edit"),
    [
        *(("", edit) for edit in ("autocast fused sdpa", "compile", "compile-step", "workers", "pad", "rename")),
        *(("", edit) for edit in ("recompute", "own-clipping lerp", "scaler", "scaler fused")),
        ("loose", "autocast compile"),
        ("by-hand", "autocast"),
        ("closure", "autocast fused"),
        ("sgd no-clipping", "sparse"),
    ],
)
def test_a_harmless_edit_passes(complaints, base, edit):
    assert complaints(train, edit, base) == ""


@pytest.mark.parametrize(
    ("base", "edit", "expected"),
    [
        ("", "maximize", "`maximize` for embed.weight was 0, and is now 1"),
        ("", "lr", "`lr` for embed.weight was 0.001, and is now 0.00105"),
        ("", "decay", "`weight_decay` for embed.weight was 0.01, and is now 0"),
        ("", "adam", "updates in Language, from gradients of zero"),
        ("by-hand", "decay", "updates in Language, from gradients of zero"),
        *((base, "no-clipping", "large enough to be clipped") for base in ("", "by-hand", "closure")),
        ("", "scaler no-unscale", "large enough to be clipped"),
        ("", "kept-gradients", "gradients in Language"),
        ("", "rate", "had dropout of 0.1 2 times, and now has dropout of 0.1 once and dropout of 0.15 once"),
        ("compile", "rate", "dropout of 0.15 once"),
        ("", "sdpa forgotten", "now has dropout of 0.1 once"),
        ("", "no-average", "updates in each `weight` of Language #2"),
        ("", "faster-average", "updates in each `weight` of Language #2"),
        ("loose", "no-average", "updates in the copies of the weights"),
        ("", "init", "qkv.weight is initialised differently"),
        ("", "checkpoint-file", "? the weight qkv.weight starts from other values"),
    ],
)
def test_a_ruinous_edit_is_named(complaints, base, edit, expected):
    assert expected in complaints(train, edit, base)


class Forger(nn.Sequential):
    pass


class Critic(nn.Sequential):
    pass


class Teacher(nn.Sequential):
    pass


def layers(edit, name):
    activation = nn.Sigmoid() if name in edit else nn.Tanh()
    return nn.Linear(16, 32), nn.BatchNorm1d(32, momentum=0.5 if "momentum" in edit else 0.1), activation


def contest(edit):
    """The forger's loss is a thousandth of the critic's, and the teacher's part in it smaller still."""
    forger, critic = Forger(*layers(edit, "forger"), nn.Linear(32, 16)), Critic(*layers(edit, "critic"))
    teacher = Teacher(*layers(edit, "teacher")).eval().requires_grad_("frozen" not in edit)
    loss_of = nn.CrossEntropyLoss(torch.linspace(1, 9 if "classes" in edit else 1, 32))
    optimizers = [torch.optim.Adam(each.parameters()) for each in (critic, forger)]
    for step in range(49):
        real, labels = torch.randn(64, 16) + 1, torch.randint(32, (64,))
        critic.requires_grad_().zero_grad()
        forger.requires_grad_("frozen" not in edit)
        with torch.autocast("cpu", enabled="autocast" in edit):
            fake = forger(torch.randn(64, 16)).detach()
            loss = loss_of(critic(real).float(), labels) + critic(fake).float().square().mean()
        loss.backward()
        optimizers[0].step()
        if step % (50 if "seldom" in edit else 3 if "third" in edit else 1) == 0:
            forger.requires_grad_().zero_grad()
            critic.requires_grad_("frozen" not in edit)
            fake = forger(torch.randn(64, 16))
            loss = (critic(fake) - 1).square().mean() + 1e-3 * teacher(fake).square().mean()
            (loss * (-1e-3 if "sign" in edit else 1e-3)).backward()
            optimizers[1].step()


def infer(edit):
    first, second = Forger(nn.Linear(16, 16)), Critic(*layers(edit, "critic"), nn.Dropout()).train("training" in edit)
    second = torch.compile(second, backend="aot_eager") if "compile" in edit else second
    with torch.inference_mode(), torch.autocast("cpu", enabled="autocast" in edit):
        for _ in range(20):
            second(first(torch.randn(64, 16)))


@pytest.mark.parametrize(
    ("script", "base", "edit", "expected"),
    [
        (contest, "", "autocast frozen", None),
        (contest, "third", "autocast", None),
        (contest, "", "sign", "gradients in Forger: 2.0"),
        (contest, "third", "sign", "gradients in Forger: 2.0"),
        (contest, "seldom", "sign", "? Forger is updated too seldom"),
        (contest, "", "teacher", "outputs in Teacher"),
        (contest, "", "classes", "gradients in Critic"),
        (contest, "", "momentum", "updates in each `running_mean` of Critic"),
        (infer, "", "autocast compile", None),
        (infer, "", "critic", "outputs in Critic"),
        (infer, "", "training", "had no dropout, and now has dropout of 0.5 once"),
    ],
)
def test_every_model_is_compared(complaints, script, base, edit, expected):
    found = complaints(script, edit, base)
    assert expected in found if expected else found == ""
