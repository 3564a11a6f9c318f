"""The functions for a notebook or a script. The analysis itself is the command's."""

from __future__ import annotations

import contextlib
import html
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

PAGE_HEIGHT_PX = 800


class WarpsightError(Exception):
    """The input cannot be used. The message names the cause."""


class Profiler(Protocol):
    def export_chrome_trace(self, path: str, /) -> object: ...


class Report(dict[str, Any]):
    """The report as `warpsight analyze --json` gives it."""

    def __repr__(self) -> str:
        return f"<warpsight report: {len(self['findings'])} findings, {len(self['kernels'])} kernels>"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(repr(self))


@dataclass
class Recording:
    trace: Path
    report: Report | None = None


def _run(*arguments: str) -> str:
    from .__main__ import COMMAND

    done = subprocess.run([*COMMAND, *arguments], capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise WarpsightError(done.stderr.strip().removeprefix("warpsight: "))
    return done.stdout


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))


def analyze(
    source: Profiler | str | os.PathLike[str],
    *,
    gpu: str | None = None,
    step_time: str | None = None,
    show: bool = True,
) -> Report:
    """Diagnoses a profiler that has stopped, or a file or folder, and shows the report: in a notebook, as the page.

    `gpu` and `step_time` are the command's options, such as "h100" and "190ms".
    """
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(source, (str, os.PathLike)):
            path = os.path.abspath(os.path.expanduser(source))
        elif hasattr(source, "export_chrome_trace"):
            path = os.path.join(folder, "trace.json")
            source.export_chrome_trace(path)
        else:
            raise TypeError(f"analyze takes a torch.profiler.profile or a path, not {type(source).__name__}")
        options = {"--gpu": gpu, "--step-time": step_time}
        command = ["analyze", path, *(f"{name}={value}" for name, value in options.items() if value is not None)]
        saved, page = Path(folder, "report.json"), Path(folder, "report.html")
        shows_page = show and _in_notebook()
        text = _run(*command, f"--save={saved}", *([f"--html={page}"] if shows_page else []))
        if shows_page:
            style = f"width:100%;height:{PAGE_HEIGHT_PX}px;border:0"
            frame = f'<iframe style="{style}" srcdoc="{html.escape(page.read_text("utf-8"))}"></iframe>'
            sys.modules["IPython"].display.display({"text/html": frame}, raw=True)
        elif show:
            print(text, end="")
        return Report(json.loads(saved.read_bytes()))


@contextlib.contextmanager
def record(out: str | os.PathLike[str] | None = None, *, show: bool = True) -> Iterator[Recording]:
    """Records a few steady steps of the loop inside, which runs to its end as usual, and then shows the report.

    The trace goes to the folder `out`, by default a new one. Its path and the report are on what `with` gives.
    """
    from warpsight_probe.block import Block
    from warpsight_probe.measure import trace_name

    folders = (Path(f"warpsight-{number}") for number in itertools.count(1))
    folder = Path(out) if out is not None else next(each for each in folders if not each.exists())
    recording = Recording(folder / trace_name())
    if recording.trace.exists():
        raise WarpsightError(f"{recording.trace} already exists; name another folder")
    with Block(str(recording.trace)):
        yield recording
    recording.report = analyze(recording.trace, show=show)
