"""`generate` with the decode loop against `generate` without it: on the GPU if there is one, and else on a fake."""

import contextlib
import gc
import math
import os
import shutil
import subprocess
import sys
import weakref
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

T = pytest.importorskip("transformers", "5.17")

from fake_card import CAN_EMULATE, fake_card  # noqa: E402
from warpsight_probe.errors import error_of  # noqa: E402

from changes.decode_loop import (  # noqa: E402
    DecodeLoop,
    accuracy,
    capture,
    choice,
    fused,
    giving_way,
    graphed,
    llama,
    loop,
    prompt,
)

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
GUARD_BYTE = 0x5A
OWN_LOOP = T.GenerationMixin._sample
SMALL = dict(vocab_size=203, hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=4)
needs_kernels = pytest.mark.skipif(
    torch.cuda.get_device_capability()[0] != 9 if HAS_GPU else not CAN_EMULATE, reason="needs a Hopper, or g++ on x86"
)


@pytest.fixture
def change(install, monkeypatch):
    monkeypatch.setattr(T.GenerationMixin, "_sample", OWN_LOOP)
    installed = install(DecodeLoop(), model="LlamaForCausalLM", with_gradients=False, training=False)
    yield installed
    installed.waiting.remove()


@pytest.fixture
def taken(change, request, monkeypatch):
    """The decoder of each call that the loop takes."""
    names, decode = [], loop.decode
    monkeypatch.setattr(loop, "decode", lambda *args: names.append(args[2].name) or decode(*args))
    monkeypatch.setattr(prompt, "GRAPH_TOKENS", (48,))
    monkeypatch.setattr(graphed, "LEAST_CAPACITY", 16)
    monkeypatch.setattr(fused, "LEAST_ROOM", 1)
    giving_way.say_once.cache_clear()
    has_kernels = any(mark == needs_kernels.mark for mark in request.node.iter_markers())
    with contextlib.nullcontext() if HAS_GPU else fake_card(has_kernels):
        yield names


def build(kind, dtype=torch.float32, **settings):
    torch.manual_seed(0)
    config = T.AutoConfig.for_model(kind, **{**SMALL, "eos_token_id": None, "pad_token_id": 0, **settings})
    model = T.AutoModelForCausalLM.from_config(config, dtype=dtype).to(DEVICE).eval().requires_grad_(False)
    # As it is made, a model hardly attends, has no biases, and has norms of 1.
    for name, weight in model.named_parameters():
        weight.normal_(
            float("norm" in name and "bias" not in name), 0.3 if weight.dim() == 1 else weight.shape[1] ** -0.5
        )
    return model


def padded(batch=3, length=9):
    mask = torch.arange(length) >= torch.arange(batch)[:, None] * 4 % length
    ids = torch.randint(1, 200, mask.shape, generator=torch.Generator().manual_seed(1)) * mask
    return ids.to(DEVICE), mask.long().to(DEVICE)


def own_generate(model):
    def generate(*args, **options):
        with mock.patch.object(T.GenerationMixin, "_sample", OWN_LOOP), prompt.without_cudnn_attention():
            return model.generate(*args, **options)

    return generate


def same_answer(model, inputs=None, **options):
    ids, mask = inputs or padded()
    options = {"attention_mask": mask, "max_new_tokens": 10, "return_dict_in_generate": True, **options}
    answers = []
    for generate in own_generate(model), model.generate:
        torch.manual_seed(2)
        answer = generate(ids, **options, output_logits=True)
        # Padding's keys are never read, so only the last ones count.
        cache = [(each.keys.shape, each.values[:, :, -2:]) for each in answer.past_key_values.layers]
        answers.append((answer.sequences, answer.logits, answer.scores, cache, torch.rand(1, device=DEVICE)))
    torch.testing.assert_close(answers[1], answers[0], atol=2e-4, rtol=2e-4)
    return answers[1][0]


@pytest.mark.parametrize(
    "kind, settings",
    [
        ("gpt_neox", {}),
        ("gpt2", {"n_positions": 18}),
        ("gemma2", {"num_key_value_heads": 2, "head_dim": 16, "sliding_window": 6, "attn_implementation": "eager"}),
    ],
)
def test_any_model_is_replayed_through_a_growing_cache(taken, kind, settings):
    model = build(kind, **settings)
    same_answer(model)
    same_answer(model, padded(3, 7))
    assert taken == ["graph"] * 2


@pytest.mark.parametrize("kind, settings", [("llama", {}), ("mistral", {"sliding_window": 6})])
def test_a_graph_reads_shared_keys_without_copying_them(taken, monkeypatch, capsys, kind, settings):
    attention, heads = torch.nn.functional.scaled_dot_product_attention, set()

    def watched(query, key, *args, **options):
        if key.shape[2] == 32:
            heads.add(key.shape[1])
        return attention(query, key, *args, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    same_answer(build(kind, hidden_size=96, num_attention_heads=6, num_key_value_heads=2, **settings))
    assert taken == ["graph"] and heads == {2} and "without a graph" not in capsys.readouterr().err


def test_attention_that_is_swapped_in_later_is_left_to_transformers(taken):
    model, functions = build("llama"), T.modeling_utils.ALL_ATTENTION_FUNCTIONS
    plain, sdpa = same_answer(model), functions["sdpa"]
    functions["sdpa"] = lambda module, query, *args, **options: sdpa(module, -query, *args, **options)
    try:
        assert not torch.equal(same_answer(model), plain)
    finally:
        del functions["sdpa"]
    assert taken == ["graph"]


def test_stops_processors_streamers_and_draws_behave_as_before(taken):
    model = build("llama")
    text = same_answer(model)
    stopped = same_answer(model, eos_token_id=text[:, 12].tolist())
    assert stopped.shape[1] <= 13
    same_answer(model, eos_token_id=int(text[0, 10]), pad_token_id=7, repetition_penalty=1.3, output_scores=True)
    same_answer(model, logits_processor=[lambda ids, scores: scores.roll(int(ids.sum()), -1)])
    same_answer(model, stopping_criteria=[lambda ids, scores: ids[:, -1] % 3 == 0])
    same_answer(model, do_sample=True, temperature=0.7, top_p=0.8, eos_token_id=list(range(60)))
    events = []
    same_answer(model, streamer=SimpleNamespace(put=lambda x: events.append(x.tolist()), end=lambda: events.append(0)))
    assert events[:12] == events[12:] and taken == ["graph"] * 7


def test_a_conversation_goes_on_from_the_callers_cache(taken):
    model, (ids, _) = build("mistral", num_key_value_heads=2, sliding_window=8), padded(1)
    texts = []
    for generate in own_generate(model), model.generate:
        cache = T.DynamicCache(config=model.config)
        first = generate(ids, past_key_values=cache, max_new_tokens=4)
        texts.append(
            (generate(torch.cat([first, ids], 1), past_key_values=cache, max_new_tokens=4), cache.get_seq_length())
        )
    torch.testing.assert_close(*texts)
    assert taken == ["graph"] * 2


def test_later_changes_to_the_model_are_followed(taken, capsys):
    model = build("llama")
    texts = [same_answer(model)]
    model.model.layers[0].mlp.up_proj.weight.neg_()
    texts.append(same_answer(model))
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.roll(1, 0))
    texts.append(same_answer(model))
    model.model.layers[1].self_attn.scaling = 3.0
    texts.append(same_answer(model))
    assert len(taken) == 4

    hook = model.model.norm.register_forward_hook(lambda module, inputs, output: -output)
    texts += [same_answer(model), same_answer(model)][:1]
    hook.remove()
    with mock.patch.object(llama.llama, "rotate_half", lambda x: x):
        texts.append(same_answer(model))
    assert len(taken) == 4 and len({str(text.tolist()) for text in texts}) == 6
    assert capsys.readouterr().err.count("since model.norm has a hook") == 1

    same_answer(model)
    weight = weakref.ref(model.lm_head.weight)
    del model
    gc.collect()
    assert len(taken) == 5 and (weight() is None or not HAS_GPU)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_inference_mode_and_autocast_may_come_and_go(taken):
    model, (ids, mask) = build("gpt_neox"), padded()
    with torch.inference_mode():
        same_answer(model)
    for _ in range(2):
        model.gpt_neox.layers[0].mlp.dense_h_to_4h.weight.neg_().requires_grad_()
        with torch.autocast("cuda", torch.float16):
            options = dict(attention_mask=mask, max_new_tokens=2, return_dict_in_generate=True, output_logits=True)
            logits = [generate(ids, **options).logits for generate in (own_generate(model), model.generate)]
        torch.testing.assert_close(*logits, atol=0.03, rtol=0)
        model.requires_grad_(False)
    same_answer(model)
    assert taken == ["graph"] * 4


def test_adapters_are_followed(taken):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(build("llama"), peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
    adapted = same_answer(model)
    with model.disable_adapter():
        assert not torch.equal(same_answer(model), adapted)
    assert taken == ["graph"] * 2


def test_dropout_and_special_outputs_are_left_to_transformers(taken):
    same_answer(build("llama", attention_dropout=0.5).train())
    same_answer(build("llama"), output_hidden_states=True)
    same_answer(build("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}))
    assert not taken


def test_a_path_that_computes_something_else_is_not_taken(taken, capsys):
    with mock.patch.object(graphed.TokenGraph, "take", lambda *_: None):
        same_answer(build("llama"))
    assert not taken and "differ from the model's own" in capsys.readouterr().err


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("wait", [torch.Tensor.item, torch.Tensor.cpu, lambda _: torch.cuda.synchronize()])
def test_a_failed_capture_leaves_the_card_usable(wait):
    x = torch.ones(1, device=DEVICE)
    with pytest.raises(giving_way.GiveWay):
        capture.Graph(lambda: wait(x + 1), branching=True)
    torch.cuda.empty_cache()
    assert capture.Graph(lambda: x + 1).replay().item() == 2 > torch.rand(1, device=DEVICE)


@pytest.mark.parametrize(
    "kind, settings, reason",
    [
        ("granite", {}, "does not compute"),
        ("olmo2", {}, "does not compute"),
        ("llama", {"hidden_act": "gelu"}, "not SiLU"),
    ],
)
def test_near_relatives_of_llama_are_told_apart(kind, settings, reason):
    with pytest.raises(giving_way.GiveWay, match=reason):
        llama.as_llama(build(kind, torch.bfloat16, **settings), {})


ON_CPU_TOO = [
    ("qwen3", torch.bfloat16, 3, 70, dict(num_key_value_heads=2, head_dim=128, hidden_size=1056, num_hidden_layers=1)),
    (
        "qwen2",
        torch.float16,
        19,
        9,
        dict(num_key_value_heads=1, use_sliding_window=True, sliding_window=6, max_window_layers=1),
    ),
]
WIDE = dict(hidden_size=2304, intermediate_size=9248, vocab_size=32003, num_attention_heads=24)
ON_GPU = [
    ("llama", torch.bfloat16, 1, 5, dict(intermediate_size=4160, num_hidden_layers=1, mlp_bias=True)),
    ("llama", torch.bfloat16, 1, 5000, dict(WIDE, num_key_value_heads=3, attention_bias=True, mlp_bias=True)),
    ("llama", torch.float16, 16, 300, dict(WIDE, num_key_value_heads=24, head_dim=64)),
    ("mistral", torch.bfloat16, 64, 200, dict(WIDE, num_key_value_heads=8, head_dim=128, sliding_window=150)),
    ("qwen3", torch.bfloat16, 33, 200, dict(WIDE, num_key_value_heads=8, head_dim=64)),
    ("llama", torch.bfloat16, 29, 200, dict(WIDE, num_key_value_heads=8, head_dim=128)),
]


@needs_kernels
@pytest.mark.parametrize("kind, dtype, batch, length, settings", ON_CPU_TOO + ON_GPU * HAS_GPU)
def test_the_kernel_is_as_close_to_fp32_as_pytorch(change, taken, monkeypatch, kind, dtype, batch, length, settings):
    if not HAS_GPU:
        monkeypatch.setattr(accuracy, "TOKENS", 3)
        monkeypatch.setattr(choice, "choosing_kernel", lambda: None)
    if length < 100:
        monkeypatch.setattr(fused, "MOST_SPLIT_ROUNDS", 6)
        monkeypatch.setattr(fused, "splits_for", lambda *_: 3 if batch == 3 else 1)
    model, (ids, mask) = build(kind, dtype, **settings), padded(batch, length)
    change.loop = SimpleNamespace(last_call=loop.LastCall(weakref.ref(model), ids, mask))
    (compared,), change.loop = change.compare(), None
    own, faster = (error_of(logits, compared.exact) for logits in (compared.plain, compared.changed))
    assert taken == ["kernel"] and 0 < faster < 1.5 * own < 0.05
    if HAS_GPU:
        options = dict(attention_mask=mask, max_new_tokens=40, return_dict_in_generate=True, output_logits=True)
        first = model.generate(ids, **options).logits
        for _ in range(8):
            torch.testing.assert_close(model.generate(ids, **options).logits, first, atol=0, rtol=0)


@contextlib.contextmanager
def guarded_allocations():
    """New tensors start as NaN, between guard bytes that the list holds. The sanitizer wants exact allocations."""
    guards, guard_bytes = [], 0 if "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ else 4096

    def new_empty(like, shape, dtype=None):
        end = guard_bytes + math.prod(shape) * (dtype or like.dtype).itemsize
        whole = torch.full((end + guard_bytes,), GUARD_BYTE, dtype=torch.uint8, device=DEVICE)
        guards.extend([whole[:guard_bytes], whole[end:]])
        return whole[guard_bytes:end].fill_(255).view(dtype or like.dtype).view(shape)

    def new_full(like, shape, value, dtype=None):
        return new_empty(like, shape, dtype).fill_(value)

    with mock.patch.multiple(torch.Tensor, new_empty=new_empty, new_full=new_full):
        yield guards


@needs_kernels
@pytest.mark.parametrize("kind, dtype, batch, length, settings", ON_CPU_TOO[1:] + ON_GPU * HAS_GPU)
def test_the_kernel_keeps_to_its_memory(taken, monkeypatch, kind, dtype, batch, length, settings):
    monkeypatch.setattr(fused, "LEAST_ROOM", 2)
    model = llama.as_llama(build(kind, dtype, **settings), {})
    shape = len(model.layers), 2, batch, model.sizes["KV_HEADS"], length, model.sizes["HEAD_SIZE"]
    past, mask = torch.randn(shape, dtype=dtype, device=DEVICE), padded(batch, length)[1].bool()
    read = prompt.Prompt(torch.zeros(0, device=DEVICE), [tuple(layer) for layer in past], mask, mask.sum(1), True)
    with guarded_allocations() as guards:
        decoder = fused.FusedDecoder(model, read, length + 2)
    last_words = torch.full((batch,), model.sizes["VOCABULARY"] - 1, device=DEVICE)
    first = decoder.step(last_words, length).clone()
    cache = torch.stack([torch.stack(layer) for layer in decoder.past])
    assert torch.equal(cache[..., :length, :], past) and cache[..., length + 1, :].isnan().all()
    for _ in range(2 if not guards[0].numel() or not HAS_GPU else 500):
        assert torch.equal(decoder.step(last_words, length), first)
    assert decoder.step(last_words, length + 1).isfinite().all()
    assert len(guards) > 4 and all(guard.eq(GUARD_BYTE).all() for guard in guards)


@pytest.mark.skipif(not (HAS_GPU and shutil.which("compute-sanitizer")), reason="needs a GPU and compute-sanitizer")
def test_memcheck_is_clean():
    ours = ["--kernel-name", "kne=next_logits", "--kernel-name", "kne=choose", "--error-exitcode", "1"]
    tests = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "keeps_to_its_memory or draws_the_token"]
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    subprocess.run(["compute-sanitizer", *ours, *tests], env=environment, check=True)


@needs_kernels
@pytest.mark.parametrize(
    "spread, settings",
    [
        (3, None),
        (3, {}),
        (3, {"temperature": 0.7, "top_k": 50, "top_p": 0.9}),
        (5, {"top_p": 0.6}),
        (3, {"top_p": 0.0}),
        (0.1, {"top_k": 2000, "top_p": 0.7}),
    ],
)
def test_the_kernel_draws_the_token_that_pytorch_draws(taken, spread, settings):
    kinds = {"temperature": T.TemperatureLogitsWarper, "top_k": T.TopKLogitsWarper, "top_p": T.TopPLogitsWarper}
    warpers = T.LogitsProcessorList(kinds[name](value) for name, value in (settings or {}).items())
    batch, words = (256, 50257) if HAS_GPU else (3, 17001)
    torch.manual_seed(0)
    scores = spread * torch.randn(batch, words, device=DEVICE)
    scores[0, 5:] = -torch.inf
    # PyTorch's sort keeps equal scores in their order only on a GPU.
    scores = scores.bfloat16().float() if HAS_GPU else scores
    ids = torch.zeros((batch, 1), dtype=torch.long, device=DEVICE)
    torch.manual_seed(1)
    wanted = scores.argmax(-1) if settings is None else torch.multinomial(warpers(ids, scores).softmax(-1), 1)[:, 0]

    config = T.GenerationConfig(do_sample=settings is not None)
    config._pad_token_tensor = torch.tensor(0)
    chooser = choice.Chooser(ids, warpers, [T.EosTokenCriteria(wanted[1:])], config)
    assert not chooser.processors
    torch.manual_seed(1)
    assert chooser.choose(scores).tolist() == chooser.await_choice()[0] == wanted.tolist()
    assert chooser.statuses[1:].eq(choice.FINISHED).all()
    if settings == {}:
        chooser.choose(scores * torch.nan)
        with pytest.raises(RuntimeError, match="nan"):
            chooser.await_choice()
