"""A token of the Llama family as one launch of cu/token.cu, which reads the model's weights where they lie."""

from __future__ import annotations

import ctypes
import functools
import math

import torch
from torch import Tensor

from . import cuda
from .giving_way import GiveWay
from .llama import Llama, require
from .prompt import Prompt

BATCH_SIZES = 1, 8, 16, 32, 64
THREADS = 384
SHARED_BYTES = 227 * 1024
# A third stage in flight streams 3% faster, and lengthens every wait. That pays only where layers are large.
LARGE_LAYER_WEIGHTS = 100e6
KEY_PADDING = 8
UNWRITTEN = -1
# The cache has room for this many more tokens, or for a quarter more, and grows when it is full.
LEAST_ROOM = 512

# To choose the splits of attention: how fast one SM reads keys, what a task adds, and what joining 8 splits adds.
SM_BYTES_PER_US = 60e3
TASK_US, JOIN_US = 1.5, 0.8
# Where there are splits, there are at most so many tasks for each block.
MOST_SPLIT_ROUNDS = 4
LEAST_SPLIT_KEYS = 64

POINTERS = """layers embedding final_norm head_weight head_bias norm_peaks cosines sines first_keys position_shifts
    tokens logits mail split_sums stale_mail"""


class Step(ctypes.Structure):
    """As in cu/layout.cuh."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in POINTERS.split()),
        *((name, ctypes.c_int) for name in ("stale_words", "batch", "length", "capacity", "splits")),
        *((name, ctypes.c_float) for name in ("epsilon", "attention_scale")),
    ]


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


@functools.lru_cache(1024)
def splits_for(tasks: int, keys: int, key_bytes: int, blocks: int) -> int:
    """Into how many parts to cut each head's keys, so that attention ends soonest."""

    def time_us(splits: int) -> float:
        task_us = TASK_US + keys * key_bytes / splits / SM_BYTES_PER_US + JOIN_US * math.ceil((splits - 1) / 8)
        return math.ceil(tasks * splits / blocks) * task_us

    return min(range(1, max(1, min(MOST_SPLIT_ROUNDS * blocks // tasks, keys // LEAST_SPLIT_KEYS)) + 1), key=time_us)


def mail_words(sizes: dict[str, int], batch: int) -> int:
    """Of Mail in cu/layout.cuh."""
    query_width, key_width = (sizes[heads] * sizes["HEAD_SIZE"] for heads in ("HEADS", "KV_HEADS"))
    residual_words = sizes["HIDDEN"] // 2 + sizes["HIDDEN"] // 8
    return batch * (2 * residual_words + query_width + 2 * key_width + query_width // 2 + sizes["INTERMEDIATE"] // 2)


def kernel_for(llama: Llama, batch: int) -> tuple[cuda.Kernel, int, int]:
    """With its blocks, and the words of a layer's mail."""
    card, sizes = torch.cuda.get_device_properties(llama.embedding.device), llama.sizes
    widths = sizes["HIDDEN"], sizes["INTERMEDIATE"], sizes["HEADS"] * sizes["HEAD_SIZE"]
    require(card.major == 9, "the card is not a Hopper")
    require(batch <= BATCH_SIZES[-1], f"the batch is over {BATCH_SIZES[-1]}")
    require(all(width % 32 == 0 for width in widths), "a layer's width is no multiple of 32")
    require(sizes["HEAD_SIZE"] % 16 == 0 and sizes["HEAD_SIZE"] <= 128, "a head is over 128, or no multiple of 16")
    require(sizes["HEADS"] <= 8 * sizes["KV_HEADS"], "over 8 heads share their keys")
    blocks, largest = card.multi_processor_count, next(size for size in BATCH_SIZES if size >= batch)
    words, is_bf16 = mail_words(sizes, largest), int(llama.embedding.dtype == torch.bfloat16)
    defines = {**sizes, "IS_BF16": is_bf16, "BATCH": largest, "MAIL_WORDS": words, "BLOCKS": blocks}
    is_large = sum(weight.numel() for weight in llama.layers[0].weights if weight is not None) > LARGE_LAYER_WEIGHTS
    defines.update(SHARED_BYTES=SHARED_BYTES, STAGES_IN_FLIGHT=3 if is_large else 2)
    return cuda.kernel("token.cu", "next_logits", **defines), blocks, words


class FusedDecoder:
    """Holds one call's cache and buffers, so that no memory stays taken between calls."""

    name = "kernel"

    def __init__(self, llama: Llama, prompt: Prompt, most_length: int) -> None:
        (batch, length), sizes = prompt.mask.shape, llama.sizes
        self.llama, self.most_length, self.tasks = llama, most_length, batch * sizes["KV_HEADS"]
        self.kernel, self.blocks, words = kernel_for(llama, batch)
        if prompt.next_positions is None or not prompt.is_left_padded:
            raise GiveWay("the prompts are not padded on the left, or have unusual positions")
        windows = [min(layer.window - 1, length) for layer in llama.layers]
        is_whole = len(prompt.past) == len(windows) and all(k.shape[2] >= w for (k, _), w in zip(prompt.past, windows))
        require(is_whole, "the cache drops keys that the model's mask shows")

        self.fixed_words = (sizes["LAYERS"] + 1) * words
        self.task_words = sizes["LAYERS"] * sizes["HEADS"] // sizes["KV_HEADS"] * (sizes["HEAD_SIZE"] + 2)
        most_words = self.used_words(MOST_SPLIT_ROUNDS * self.blocks)
        self.mail = list(prompt.mask.new_full((2, most_words), UNWRITTEN, dtype=torch.int32))
        # Weights over their peak are at most 1, so that the weighted residual cannot overflow fp16.
        peaks = torch.stack(llama.norms).abs().amax(1).float().clamp(2**-14)
        self.buffers = {
            "norm_peaks": peaks.log2().ceil().exp2(),
            "first_keys": (length - prompt.mask.sum(1)).int(),
            "position_shifts": (prompt.next_positions - length).int(),
            "logits": prompt.logits.new_empty((batch, sizes["VOCABULARY"])),
        }
        self.parameter = Step(batch=batch, epsilon=llama.epsilon, attention_scale=llama.attention_scale)
        self.point_at(embedding=llama.embedding, final_norm=llama.norms[-1])
        self.point_at(head_weight=llama.head[0], head_bias=llama.head[1])
        self.past, prompt.past = prompt.past, []
        self.make_room(length)

    def used_words(self, split_tasks: int) -> int:
        return math.ceil((self.fixed_words + split_tasks * self.task_words) / 32) * 32

    def point_at(self, **tensors: Tensor | None) -> None:
        for name, tensor in tensors.items():
            setattr(self.parameter, name, address(tensor))

    def make_room(self, length: int) -> None:
        """Moves the cache, which ends at `length`, a layer at a time, so that it is never held twice."""
        llama, head_size = self.llama, self.llama.sizes["HEAD_SIZE"]
        capacity = min(length + max(LEAST_ROOM, length // 4), max(self.most_length, length + 1))
        table = []
        for index, layer in enumerate(llama.layers):
            keys, values = self.past[index]
            padded = llama.embedding.new_empty((2, *keys.shape[:2], capacity, head_size + KEY_PADDING))
            self.past[index] = new_keys, new_values = padded[0, ..., :head_size], padded[1, ..., :head_size]
            new_keys[:, :, length - keys.shape[2] : length] = keys
            new_values[:, :, length - keys.shape[2] : length] = values
            table.append([*map(address, (*layer.weights, new_keys, new_values)), layer.window])
        logits = self.buffers["logits"]
        cosines, sines = llama.rotary(logits, torch.arange(capacity, device=logits.device)[None])
        layers = torch.tensor(table, device=logits.device)
        self.buffers.update(layers=layers, cosines=cosines.contiguous(), sines=sines.contiguous())
        self.point_at(**self.buffers)
        self.parameter.capacity = capacity

    def step(self, tokens: Tensor, length: int) -> Tensor:
        if length == self.parameter.capacity:
            self.make_room(length)
        keys = min(length, self.llama.layers[-1].window) // LEAST_SPLIT_KEYS * LEAST_SPLIT_KEYS
        key_bytes = 4 * (self.llama.sizes["HEAD_SIZE"] + KEY_PADDING)
        splits = splits_for(self.tasks, keys, key_bytes, self.blocks)
        self.parameter.length, self.parameter.splits = length, splits
        self.mail.reverse()
        self.point_at(tokens=tokens, mail=self.mail[0], stale_mail=self.mail[1])
        self.parameter.split_sums = self.parameter.mail + 4 * self.fixed_words
        self.kernel.launch(self.parameter, self.blocks, THREADS, cooperative=True)
        self.parameter.stale_words = self.used_words(self.tasks * splits if splits > 1 else 0)
        return self.buffers["logits"]
