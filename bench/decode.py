"""The decode loop's time for a token by batch and context, and its error. Needs a GPU and Transformers.

Usage: PYTHONPATH=python python bench/decode.py
"""

import statistics

import torch
import transformers

from changes.change import Change
from changes.decode_loop import DecodeLoop

# Llama 3.2 1B's shape, with random weights.
CONFIG = transformers.LlamaConfig(
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=131072,
    tie_word_embeddings=True,
    eos_token_id=None,
)
CASES = (1, 256), (1, 4096), (1, 32000), (8, 256), (16, 256), (32, 256), (64, 256), (16, 4096)
TOKENS = 32


def token_us(model: torch.nn.Module, batch: int, context: int) -> float:
    """The median time from one pass to the next, so without the prompt."""
    marks: list[torch.cuda.Event] = []
    Change.on_replaced_call = lambda: marks.append(torch.cuda.current_stream().record_event(torch.cuda.Event(True)))
    ids = torch.randint(5, 30000, (batch, context), device="cuda")
    model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=TOKENS, do_sample=False)
    torch.cuda.synchronize()
    return 1e3 * statistics.median(start.elapsed_time(end) for start, end in zip(marks, marks[1:]))


def main(change: DecodeLoop) -> None:
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(CONFIG, dtype=torch.bfloat16).eval()
    for batch, context in CASES:
        line = f"batch {batch}, context {context}: {token_us(model, batch, context):.0f} us"
        if context == 256 and batch in (1, 64):
            (found,) = change.compare()
            own, ours = ((each[0] - found.exact[0]).norm() for each in (found.plain, found.changed))
            line += f", {ours / own:.2f} of PyTorch's error"
        print(line, flush=True)


if __name__ == "__main__":
    installed = DecodeLoop()
    installed.install()
    main(installed)
