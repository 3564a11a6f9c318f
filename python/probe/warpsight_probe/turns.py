"""Keeps runs that share a card from being timed at once. While one is timed, the others wait between their steps."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable
from typing import IO, Any

import torch

from .devices import is_distributed, used_cards
from .supervised import card_lock_path

POLL_S = 0.05


class Turns:
    def __init__(self, plan: dict[str, Any], tell: Callable[[str], None]) -> None:
        self.plan, self.tell = plan, tell
        self.lock: IO[str] | None = None
        self.waited_s = 0.0

    def let_others_be_timed(self, stage: str = "warming") -> None:
        self.lock_card()
        self.end()
        self.tell(stage)

    def take(self) -> None:
        """A gated run also waits for warpsight's word, which comes when the run beside it has ended."""
        if self.plan["gated"]:
            self.tell("waiting")
            while "go" not in os.listdir(self.plan["mailbox"]):
                time.sleep(POLL_S)
        self.lock_card()

    def lock_card(self) -> None:
        cards = used_cards()
        if not cards or is_distributed():
            return
        if not self.lock:
            uuid = getattr(torch.cuda.get_device_properties(cards[0]), "uuid", cards[0])
            self.lock = open(card_lock_path(self.plan, str(uuid)), "a")  # noqa: SIM115
        started_s = time.perf_counter()
        self.tell("waiting")
        # Unlike flock, this kind of lock does not pass to a loader's workers.
        fcntl.lockf(self.lock, fcntl.LOCK_EX)
        self.waited_s += time.perf_counter() - started_s

    def end(self) -> None:
        if self.lock:
            fcntl.lockf(self.lock, fcntl.LOCK_UN)
