"""Records the models of sample_models.py, and times each under every change that warpsight may advise.

    python scripts/record_changes.py FOLDER SECONDS resnet +gpt2 ...

Each model gets a process. All build, warm up and compile side by side for at most SECONDS, and then take turns on the
GPU. Timing comes before profiling, since launches stay slower once a profiler has run. FOLDER gets times.csv and, for
each model, MODEL.plain.json.gz (with shapes), MODEL.bare.json.gz (without) and MODEL.changed.json.gz (a step of each case).
A plus sign adds MODEL.cold.json.gz, from a fresh process.
"""

import contextlib
import fcntl
import os
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

DEVICE = os.environ.get("DEVICE", "cuda")
NEW_TOKENS = 8
Step = Callable[[], None]


class OutOfTime(BaseException):
    """Not an Exception, which the compiler would catch."""


def wait_for_gpu() -> None:
    import torch

    if DEVICE == "cuda":
        torch.cuda.synchronize()


def make_step(name: str, case: str) -> Step:
    import torch
    from sample_models import SAMPLES

    sample = SAMPLES[name]
    has = {case, *sample.correction.split()}
    batch = max(1, int(sample.batch * {"batch-x2": 2, "batch-half": 0.5}.get(case, 1))) if DEVICE == "cuda" else 2
    with torch.device(DEVICE):
        model, inputs = sample.build("sdpa" if "fuse-attention" in has else "eager"), sample.inputs(batch)
    model.train(sample.optimizer is not None)
    if "bf16" in has:
        model.bfloat16()
    if "channels-last" in has:
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        inputs["pixel_values"] = inputs["pixel_values"].to(memory_format=torch.channels_last)
    settings: dict[str, object] = {"momentum": 0.9} if sample.optimizer == "SGD" else {"capturable": case == "cuda-graph"}
    if case == "fuse-optimizer":
        settings["fused"] = True
    optimizer = sample.optimizer and getattr(torch.optim, sample.optimizer)(model.parameters(), lr=1e-6, **settings)
    call = torch.compile(model) if case == "fuse-elementwise" else model

    def generate() -> None:
        torch.backends.cuda.enable_cudnn_sdp(case != "choose-attention")
        # Each call goes on from the last, so that every length is new, as in a conversation.
        inputs["input_ids"] = model.generate(**inputs, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS)  # type: ignore[operator]

    def step() -> None:
        torch.set_float32_matmul_precision("high" if "enable-tf32" in has else "highest")
        with torch.autocast(DEVICE, torch.bfloat16, "mixed-precision" in has, False if case == "cuda-graph" else None):
            with torch.set_grad_enabled("no-grad" not in has):
                output = call(**inputs)
        if optimizer:
            output["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
        if "reads-loss" in has and case not in ("remove-sync", "cuda-graph"):
            output["loss"].item()
        if "empties-cache" in has and case not in ("keep-cache", "cuda-graph"):
            torch.cuda.empty_cache()

    return generate if "generates" in has else step


def captured(step: Step) -> Step:
    import torch

    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        step()
    return graph.replay


def step_us(step: Step, steps: int) -> int:
    """The median of three runs, each of which waits for the GPU only at its end."""
    step()
    seconds = []
    for _ in range(3):
        wait_for_gpu()
        started = time.perf_counter()
        for _ in range(steps):
            step()
        wait_for_gpu()
        seconds.append((time.perf_counter() - started) / steps)
    return round(1e6 * statistics.median(seconds))


class Recorder:
    def __init__(self, folder: Path, name: str, everyone: list[str]) -> None:
        self.folder, self.name, self.everyone = folder, name, everyone

    def meet(self, stage: str, until: float, arrives: bool = True) -> None:
        if arrives:
            (self.folder / f".{stage}.{self.name}").touch()
        while time.time() < until and not all((self.folder / f".{stage}.{name}").exists() for name in self.everyone):
            time.sleep(0.05)
        print(self.name, stage, time.strftime("%X"), flush=True)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with (self.folder / ".turn").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
            wait_for_gpu()

    @contextlib.contextmanager
    def attempt(self, case: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            print(self.name, case, traceback.format_exc()[-400:], flush=True)

    def time(self, case: str, step: Step) -> None:
        from sample_models import SAMPLES

        sample = SAMPLES[self.name]
        us = step_us(step, 1) // NEW_TOKENS if "generates" in sample.correction else step_us(step, 3)
        with (self.folder / "times.csv").open("a") as times:
            print(self.name, sample.batch, case, us, sep=",", file=times)

    def record_cold(self, until: float) -> None:
        from sample_models import SAMPLES
        from torch.profiler import profile

        step = make_step(self.name, "none")
        self.meet("timed", until + 45, arrives=False)
        with profile() as recording, self.turn():
            for _ in range(SAMPLES[self.name].cold_steps):
                step()
        recording.export_chrome_trace(str(self.folder / f"{self.name}.cold.json.gz"))

    def record(self, until: float) -> None:
        import torch
        from sample_models import SAMPLES
        from torch.profiler import profile, record_function, schedule

        def give_up(*_: object) -> None:
            raise OutOfTime

        sample, steps = SAMPLES[self.name], {}
        cases = ["none", *sample.changes.split(), *(["batch-x2", "batch-half"] if sample.batch > 1 else [])]
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, max(1, until - time.time()))
        with contextlib.suppress(OutOfTime):
            for case in sorted(cases, key=lambda case: case == "fuse-elementwise"):
                with self.attempt(case):
                    step = make_step(self.name, case)
                    step()
                    step()
                    steps[case] = step
                torch.cuda.empty_cache()
        signal.setitimer(signal.ITIMER_REAL, 0)
        graphed = steps.pop("cuda-graph", None)
        self.meet("warm", until + 2)

        with self.turn():
            for case, step in steps.items():
                with self.attempt(case):
                    self.time(case, step)
            torch.cuda.empty_cache()
        self.meet("timed", until + 45)

        with profile():
            pass
        plan = schedule(wait=0, warmup=1, active=2, repeat=1)
        recordings = {"plain": profile(record_shapes=True, schedule=plan), "bare": profile(schedule=plan), "changed": profile()}
        for kind, recording in list(recordings.items())[: 0 if "generates" in sample.correction else 3]:
            with self.turn(), recording:
                for case in list(steps) if kind == "changed" else ["none"] * 3:
                    with record_function(case) if kind == "changed" else contextlib.nullcontext():
                        steps[case]()
                        wait_for_gpu()
                    recording.step()
                if kind == "changed":
                    torch.cuda.empty_cache()
            recording.export_chrome_trace(str(self.folder / f"{self.name}.{kind}.json.gz"))
        # A capture that fails can spoil the process, so it comes last.
        if graphed:
            with self.attempt("cuda-graph"), self.turn():
                self.time("cuda-graph", captured(graphed))


def main(folder: str, seconds: str, *names: str) -> None:
    until = float(os.environ.setdefault("WARM_BY", str(time.time() + float(seconds))))
    if "ROLE" in os.environ:
        role, name = os.environ["ROLE"].split()
        recorder = Recorder(Path(folder), name, list(names))
        if role == "cold":
            recorder.record_cold(until)
        else:
            recorder.record(until)
        os._exit(0)
    Path(folder).mkdir(exist_ok=True)
    command = [sys.executable, __file__, folder, seconds, *(name.removeprefix("+") for name in names)]
    roles = [f"warm {name.removeprefix('+')}" for name in names] + [f"cold {name[1:]}" for name in names if name[0] == "+"]
    threads = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    for process in [subprocess.Popen(command, env={**os.environ, **threads, "ROLE": role}) for role in roles]:
        process.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
