"""From logits to tokens. Usual settings take one kernel, and any other processor or criterion is called as it is."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import torch
import transformers
from torch import Tensor

from . import cuda
from .giving_way import GiveWay, say_once

THREADS = 1024
FINISHED, UNFINISHED, NO_DISTRIBUTION = range(3)


class Choice(ctypes.Structure):
    """As in cu/choose.cu."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("scores", "noise", "stop_tokens", "tokens", "statuses", "report")),
        ("pad_token", ctypes.c_int64),
        *((name, ctypes.c_int) for name in ("words", "stop_count", "top_k")),
        *((name, ctypes.c_float) for name in ("temperature", "top_p")),
    ]


def choosing_kernel() -> cuda.Kernel | None:
    try:
        return cuda.kernel("choose.cu", "choose")
    except GiveWay as reason:
        say_once(f"PyTorch chooses the tokens, since {reason}")
        return None


def take_last_warpers(processors: list[Any]) -> dict[str, float]:
    """Removes from the list's end what the kernel does, and returns those settings."""
    settings = {}
    for kind, name in (
        (transformers.TopPLogitsWarper, "top_p"),
        (transformers.TopKLogitsWarper, "top_k"),
        (transformers.TemperatureLogitsWarper, "temperature"),
    ):
        if processors and type(processors[-1]) is kind:
            last = vars(processors[-1])
            if last.get("filter_value", -math.inf) == -math.inf and last.get("min_tokens_to_keep", 1) == 1:
                settings[name] = getattr(processors.pop(), name)
    return settings


class Chooser:
    """One call's text. `choose` only queues work, so the next token's pass can be queued before anyone waits."""

    def __init__(self, ids: Tensor, processors: list[Any], criteria: list[Any], config: Any) -> None:
        self.ids, self.unjoined, self.length, self.draws = ids, list[Tensor](), ids.shape[1], config.do_sample
        self.scores: tuple[Tensor, ...] | None = () if config.return_dict_in_generate and config.output_scores else None
        self.logits: tuple[Tensor, ...] | None = () if config.return_dict_in_generate and config.output_logits else None
        self.kernel = choosing_kernel()
        self.processors: Any = transformers.LogitsProcessorList(processors)
        self.warping = take_last_warpers(self.processors) if self.kernel and self.draws and self.scores is None else {}

        self.limits = [each for each in criteria if type(each) is transformers.MaxLengthCriteria]
        self.most_length = min((each.max_length for each in self.limits), default=2**30)
        stops = [each for each in criteria if type(each) is transformers.EosTokenCriteria]
        others = [each for each in criteria if not any(each is known for known in self.limits + stops)]
        self.criteria = transformers.StoppingCriteriaList(others)
        # As in Transformers, ended sequences are padded only if some criterion has stop tokens. No token is -1.
        never = [ids.new_full((1,), -1)] if any(hasattr(each, "eos_token_id") for each in others) else []
        self.stop_tokens = torch.cat(
            [ids.new_empty(0), *never, *(each.eos_token_id.to(ids).flatten() for each in stops)]
        )
        if len(self.stop_tokens) and config._pad_token_tensor is None:
            raise GiveWay("there are stop tokens but no pad token")
        self.pad_token = int(config._pad_token_tensor) if len(self.stop_tokens) else 0

        self.statuses = ids.new_full((len(ids),), UNFINISHED)
        self.report = torch.empty((2, len(ids)), dtype=torch.long, pin_memory=ids.device.type == "cuda")
        self.reported = torch.cuda.Event()

    def text(self) -> Tensor:
        if self.unjoined:
            self.ids, self.unjoined = torch.cat([self.ids, torch.stack(self.unjoined, 1)], 1), []
        return self.ids

    def choose(self, logits: Tensor) -> Tensor:
        """`logits` is overwritten by the next pass, so whoever else sees it gets a copy."""
        is_seen = self.processors or self.scores is not None or self.logits is not None
        logits = logits.clone() if is_seen else logits
        scores = self.processors(self.text(), logits) if self.processors else logits
        if self.scores is not None:
            self.scores += (scores,)
        if self.logits is not None:
            self.logits += (logits,)
        tokens = self.by_kernel(self.kernel, scores) if self.kernel else self.by_pytorch(scores)
        self.unjoined.append(tokens)
        self.length += 1
        if self.criteria:
            self.statuses.masked_fill_(
                self.criteria(self.text(), self.scores) & (self.statuses == UNFINISHED), FINISHED
            )
            self.report[1].copy_(self.statuses, non_blocking=True)
            tokens = self.ids[:, -1].contiguous()
        self.reported.record()
        return tokens

    def by_kernel(self, kernel: cuda.Kernel, scores: Tensor) -> Tensor:
        batch = len(self.statuses)
        if scores.dim() != 2 or len(scores) != batch or scores.device != self.ids.device:
            raise RuntimeError(f"a logits processor returned scores of {list(scores.shape)} on {scores.device}")
        scores, tokens, words = scores.float().contiguous(), torch.empty_like(self.statuses), scores.shape[1]
        noise = torch.empty_like(scores).exponential_() if self.draws else None
        tensors = scores, noise, self.stop_tokens, tokens, self.statuses, self.report
        parameter = Choice(
            *(None if tensor is None else tensor.data_ptr() for tensor in tensors),
            pad_token=self.pad_token,
            words=words,
            stop_count=len(self.stop_tokens),
            top_k=min(self.warping.get("top_k", words), words),
            temperature=self.warping.get("temperature", 1),
            top_p=self.warping.get("top_p", 1),
        )
        kernel.launch(parameter, batch, THREADS)
        return tokens

    def by_pytorch(self, scores: Tensor) -> Tensor:
        tokens = torch.multinomial(scores.softmax(-1), 1)[:, 0] if self.draws else scores.argmax(-1)
        if len(self.stop_tokens):
            tokens = tokens.masked_fill(self.statuses == FINISHED, self.pad_token)
            self.statuses.masked_fill_((tokens[:, None] == self.stop_tokens).any(1), FINISHED)
        self.report.copy_(torch.stack([tokens, self.statuses]), non_blocking=True)
        return tokens

    def await_choice(self) -> tuple[list[int], bool]:
        """The last tokens, and whether the text goes on."""
        self.reported.synchronize()
        tokens, statuses = self.report.tolist()
        if NO_DISTRIBUTION in statuses:
            raise RuntimeError("probability tensor contains either `inf`, `nan` or element < 0")
        return tokens, UNFINISHED in statuses and self.length < self.most_length
