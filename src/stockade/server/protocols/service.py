"""What a protocol is, and what it has to answer with."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from stockade.detector.verdicts import Verdicts
from stockade.server.headers import message_id
from stockade.server.judge import Judge
from stockade.server.judgement import Judgement
from stockade.server.log import log, quoted
from stockade.server.metrics import Metrics
from stockade.server.protocols.stream import Refusal, Stream

if TYPE_CHECKING:
    from stockade.server.drift import DriftReporter

PROBE_SECONDS = 1.0


class Service:
    """One version of the model and the settings, and the daemon's records of what it does with them."""

    def __init__(self, judge: Judge, metrics: Metrics) -> None:
        self.judge = judge
        self.metrics = metrics
        self._fault = ""
        self._next_probe = 0.0

    @cached_property
    def _drift(self) -> "DriftReporter":
        from stockade.server.drift import DriftReporter  # a mail server never needs the libraries for tables

        return DriftReporter(self.judge.detector, self.metrics)

    def model_fault(self) -> str:
        """Why the model cannot score a sample, if it cannot. It is tried at most once a second."""
        if time.monotonic() >= self._next_probe:
            self._fault = ""
            try:
                self.judge.probe()
            except Exception as error:
                self._fault = f"The model fails with {type(error).__name__}"
            self._next_probe = time.monotonic() + PROBE_SECONDS
        return self._fault

    def record_rows(self, batches: list[Verdicts], seconds: float) -> None:
        self._drift.add(batches)
        scores = np.concatenate([np.empty(0), *(batch.scores for batch in batches)])
        n_rows = len(scores)
        n_unreadable = int(np.isposinf(scores).sum())
        n_flagged = int((scores > 0).sum()) - n_unreadable
        self.metrics.count_scores(scores)
        self.metrics.count("verdicts", "unreadable", n_unreadable)
        self.metrics.count("verdicts", "malicious", n_flagged)
        self.metrics.count("verdicts", "benign", n_rows - n_flagged - n_unreadable)
        self.metrics.time(seconds)
        log(f"POST rows={n_rows} malicious={n_flagged} ms={1000 * seconds:.1f}")

    def record(self, verb: str, user: str, message: bytes, judgement: Judgement, seconds: float) -> None:
        self.metrics.count("verdicts", judgement.verdict)
        if judgement.verdict == "unreadable":
            self.metrics.count("unreadable")
        self.metrics.count_score(judgement.model_score)
        self.metrics.time(seconds)
        outcome = f"{'spam' if judgement.spam else 'ham'} score={judgement.score:.1f} tests={judgement.test_list}"
        if judgement.unproven_sender:
            outcome += " allow=unauthenticated"
        if judgement.warnings:
            outcome += f" warnings={','.join(judgement.warnings)}"
        log_message(f"{verb} {outcome}", user, message, seconds)


def log_message(outcome: str, user: str, message: bytes, seconds: float) -> None:
    trace = f"user={quoted(user)} id={quoted(message_id(message))}"
    log(f"{outcome} bytes={len(message)} ms={1000 * seconds:.1f} {trace}")


class Conversation(Protocol):
    """One protocol's side of one connection."""

    async def run(self) -> None:
        """Answer the client until it is done. Whatever this raises, the worker refuses the request."""

    def refusal_reply(self, refusal: Refusal) -> bytes: ...


OpenConversation = Callable[[Stream, Service], Conversation]
