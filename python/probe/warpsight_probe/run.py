"""One run of a script under `record` or `optimize`: it is measured, reports back, and waits to be ended."""

from __future__ import annotations

import dataclasses
import os
import runpy
import statistics
import sys
import threading
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from . import internals
from .checker import Checker
from .devices import agree, is_capturing, is_distributed, synchronize, used_cards
from .dropout import turn_dropout_off
from .edits.check import EditCheck
from .edits.record import Incomparable
from .functions import may_train_later
from .imports import after_import
from .measure import WARM_STEPS, Measurement, Schedule, Stage, schedule_for, trace_name
from .one_offs import OneOffs
from .patches import Patches
from .steps import StepFinder
from .supervised import exit_when_abandoned, ranks_here, send
from .survey import Survey
from .tracing import card, save_trace
from .turns import Turns

if TYPE_CHECKING:
    from changes.sites import Site

RUNTIME = "speedups_runtime"
# Eight workers hold 16 batches ready. Until those are used up, a slow loader does not show.
PREFETCHED_STEPS = 16
LOADER_SHARE = 0.05
# Where shapes vary, the usual ones have come by then, and with them most captures.
SETTLING_STEPS = 10
MOST_COMPILING_STEPS = 6
# How long a script that speaks of training may go on evaluating, before its evaluation is taken for its work.
WAIT_FOR_TRAINING_S = 120


class Run:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.require_release("torch")
        if plan.get("compare"):
            after_import("transformers", lambda _: self.require_release("transformers"))
            torch.manual_seed(self.rank)
        self.patches, self.turns = Patches(), Turns(plan, self.tell)
        self.first_call_s: float | None = None
        self.captured = 0
        # A measured loop of calls, while the script is watched for a training that follows it.
        self.provisional: dict[str, Any] | None = None
        self.counted_site: Site | None = None
        self.checker: Checker | None = None

        known = plan["known"]
        is_trial = bool(plan["changes"]) and known["source"] != "replays"
        self.finder = StepFinder(self, plan["steps"], trains=bool(known and known["trains"]), calls=not is_trial)
        self.survey, self.one_offs = Survey(self.patches), OneOffs(self.patches, lambda: self.finder.captures)
        self.restart()
        if plan["captures"]:
            self.patches.wrap(torch.cuda.CUDAGraph, "capture_begin", self.capture_begin)
            self.patches.wrap(torch.cuda.CUDAGraph, "capture_end", self.capture_end)
        self.edit_check = None
        if plan["check"] in ("unedited", "edited"):
            is_edited = plan["check"] == "edited"
            folder = plan["reference" if is_edited else "traces"]
            self.edit_check = EditCheck(self.patches, folder, is_edited, known["trains"])
        if plan["check"] == "numbers-only":
            turn_dropout_off()
            internals.draw_as_uncompiled()
        if plan["changes"]:
            self.load_changes(plan["changes"])

    def require_release(self, name: str) -> None:
        if cause := internals.too_old(name):
            send(self.plan, "result-0", {"failure": "too-old", "cause": cause})
            exit_when_abandoned(self.plan)

    def load_changes(self, path: str) -> None:
        # The script's own folder may hold the machinery of an earlier result.
        sys.path.insert(0, os.path.dirname(path))
        self.speedups = runpy.run_path(path, run_name="speedups")
        sys.path.append(sys.path.pop(sys.path.index(os.path.dirname(path))))
        self.checker = Checker(RUNTIME, lambda: self.turns.let_others_be_timed("checking"))
        self.checker.runtime.Change.is_on_trial = True
        sites = sys.modules[f"{RUNTIME}.sites"]
        sites.Site.observer, sites.Site.find_culprits = self.site_called, self.checker.find_culprits
        if self.plan["known"]["source"] == "calls":
            self.finder.stop_counting()
            self.checker.runtime.Change.on_replaced_call = self.call_replaced

    @property
    def rank(self) -> int:
        return torch.distributed.get_rank() if is_distributed() else int(os.environ.get("RANK", 0))

    def restart(self) -> None:
        if self.provisional:  # A profiler has run, after which launches may stay slower.
            self.finish({"failure": "trains-later"})
        self.steps = -1
        self.survey.restart()
        self.measurement = Measurement(self.one_offs)
        self.stages = self.all_stages()

    def boundary(self) -> None:
        self.steps += 1
        self.one_offs.note()
        self.survey.boundary()
        if self.steps == 0 and self.plan["needsGpu"] and not torch.cuda.is_initialized():
            self.finish({"failure": "gpu-unused" if torch.cuda.is_available() else "no-gpu"})
        next(self.stages)

    def backward(self, roots: Any) -> None:
        self.survey.backward()
        if self.checker and not is_capturing():
            self.checker.backward(roots)

    def outermost_call(self, model: torch.nn.Module, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.first_call_s = self.first_call_s or time.perf_counter()
        return (self.edit_check or self.survey).outermost_call(model, call, args, kwargs)

    def site_called(self, site: Site, args: Any, kwargs: Any) -> Any:
        """In a trial a graph may hide the models and the optimiser, so steps are counted where the changes begin."""
        assert self.checker
        self.first_call_s = self.first_call_s or time.perf_counter()
        known = self.plan["known"]
        is_source = known["source"] == "calls" and any(about.name == known["model"] for _, about in site.described)
        if (self.counted_site is None and is_source) or site.holds_step:
            self.counted_site = site
            self.finder.stop_counting()
        if site is self.counted_site:
            self.boundary()
        return self.checker.call(site, args, kwargs)

    def call_replaced(self) -> None:
        self.first_call_s = self.first_call_s or time.perf_counter()
        self.boundary()

    def capture_begin(self, plain: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self.capture_profiler = torch.profiler.profile(record_shapes=True, with_stack=True)
        self.finder.start_profiler(self.capture_profiler)
        plain(*args, **kwargs)

    def capture_end(self, plain: Callable[..., None], graph: object) -> None:
        plain(graph)
        self.capture_profiler.stop()
        name = f"graph_capture_rank_{self.rank}.{self.captured}.json.gz"
        save_trace(self.capture_profiler, os.path.join(self.plan["traces"], "capture_traces", name))
        self.captured += 1

    def tell(self, stage: str) -> None:
        send(self.plan, f"status-{self.rank}", {"stage": stage, "steps": self.steps})

    def between_warm_steps(self) -> None:
        if self.checker and len(self.one_offs.compiling()) > MOST_COMPILING_STEPS + self.finder.captures:
            self.finish({"failure": "recompiles"})
        self.turns.let_others_be_timed()

    def first_schedule(self, times_s: list[float]) -> Schedule:
        shapes_vary = bool(agree(self.survey.shapes_vary))
        loader_matters = self.survey.has_workers or self.survey.fetch_s > LOADER_SHARE * sum(times_s[1:])
        lead = PREFETCHED_STEPS if agree(loader_matters) else SETTLING_STEPS if shapes_vary else 1
        step_s = agree(statistics.median(times_s[-3:]))
        return schedule_for(len(times_s), lead, step_s, shapes_vary)

    def all_stages(self) -> Stage:
        plan, measurement = self.plan, self.measurement
        threading.Thread(target=exit_when_abandoned, args=(plan,), daemon=True).start()
        if self.edit_check:
            yield from self.compare_edit(self.edit_check)
        given = Schedule(**plan["schedule"]) if plan["schedule"] else None
        warm = max(given.warm, WARM_STEPS if plan["check"] == "numbers-only" else 0) if given else None
        self.survey.fetch_s = 0
        times_s = yield from measurement.warm_up(warm, self.between_warm_steps)
        warming_s = time.perf_counter() - (self.first_call_s or time.perf_counter()) - self.turns.waited_s
        schedule, facts = given or self.first_schedule(times_s), self.survey.facts(self.finder.source, sum(times_s))
        self.finder.watching_calls = False

        is_timed = not plan["captures"] and plan["check"] != "numbers-only"
        if is_timed:
            self.turns.take()
            self.tell("timing")
            yield from measurement.time_steps(schedule, may_extend=not given)
        cards = used_cards()
        peak_bytes = torch.cuda.max_memory_reserved(cards[0]) if cards else None
        if plan["trace"]:
            yield from () if self.checker else measurement.time_host(schedule)
            self.tell("profiling")
            profiler = yield from measurement.profile(schedule, with_stack=plan["trace"] == "full")
            self.turns.end()
            measurement.save(profiler, schedule, os.path.join(plan["traces"], trace_name()))
        self.turns.end()
        result = self.result(schedule, facts, warming_s, peak_bytes)
        if self.checker:
            result.update((yield from self.check(self.checker)))
        if self.finder.kind == "calls" and plan["steps"] == "auto" and not (result["trains"] or plan["known"]):
            yield from self.wait_for_training(result)
        self.finish(result)

    def result(self, schedule: Schedule, facts: object, warming_s: float, peak_bytes: int | None) -> dict[str, Any]:
        source, measurement = self.finder.source, self.measurement
        return {
            "source": self.finder.kind,
            "model": type(getattr(source, "module", source)).__name__ if self.finder.kind == "calls" else None,
            "trains": self.finder.backward_passes > 0,
            "schedule": dataclasses.asdict(schedule),
            "stepsUs": measurement.steps_us,
            "compilingSteps": measurement.compiling_steps,
            "pausingSteps": measurement.pausing_steps,
            "pausesRepeat": measurement.pauses_repeat,
            "hostUs": measurement.host_us,
            "warmingUs": 1e6 * warming_s,
            "peakBytes": peak_bytes,
            "captures": self.finder.captures,
            "card": card(),
            "facts": facts,
            "changes": [],
            "errors": [],
        }

    def check(self, checker: Checker) -> Generator[None, None, dict[str, object]]:
        if self.plan["check"]:
            self.tell("checking")
            yield from checker.note_a_step()
            self.finder.stop_counting()
            self.counted_site, sys.modules[f"{RUNTIME}.sites"].Site.observer = None, None
            checker.runtime.Change.on_replaced_call = None
            with torch.enable_grad(), torch.inference_mode(False):
                checker.check_draws() if self.plan["check"] == "draws" else checker.check_numbers()
        return checker.report()

    def compare_edit(self, check: EditCheck) -> Stage:
        self.tell("checking")
        try:
            findings = yield from check.rounds(self.rank, self.finder.stop_counting)
        except Incomparable as cause:
            self.finish({"failure": "incomparable", "cause": str(cause)})
        self.finish({**self.result(Schedule(0, 0, 0, 0, 0), self.survey.facts(None, 1), 0, None), **findings})

    def wait_for_training(self, result: dict[str, Any]) -> Stage:
        if agree(may_train_later()):
            self.provisional, started_s = result, time.perf_counter()
            self.tell("looking")
            while time.perf_counter() - started_s < WAIT_FOR_TRAINING_S:
                yield

    def finish(self, result: dict[str, Any]) -> NoReturn:
        """Does not return or raise: a script's `finally` would save a model that has had a few dozen steps."""
        synchronize()
        self.turns.end()
        ranks = torch.distributed.get_world_size() if is_distributed() else 1
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        send(self.plan, f"result-{self.rank}", {**result, "ranks": ranks, "ranksHere": ranks_here(ranks)})
        exit_when_abandoned(self.plan)

    def at_exit(self) -> dict[str, Any]:
        if self.provisional:
            self.finish(self.provisional)
        self.stages.close()
        facts = {"steps": max(0, self.steps), "calls": self.finder.calls}
        return {"hasTorch": True, "hasGpu": torch.cuda.is_available(), **facts}
