"""What a protocol is, and what it has to answer with."""

import time
from collections.abc import Callable
from typing import Protocol

from stockade.server.headers import message_id
from stockade.server.judge import Judge, Judgement
from stockade.server.log import log, quoted
from stockade.server.metrics import Metrics
from stockade.server.protocols.stream import Refusal, Stream

PROBE_SECONDS = 1.0


class Service:
    """One version of the model and the settings, and the daemon's records of what it does with them."""

    def __init__(self, judge: Judge, metrics: Metrics) -> None:
        self.judge = judge
        self.metrics = metrics
        self._fault = ""
        self._next_probe = 0.0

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

    def record_rows(self, n_rows: int, n_flagged: int, seconds: float) -> None:
        self.metrics.count("verdicts", "malicious", n_flagged)
        self.metrics.count("verdicts", "benign", n_rows - n_flagged)
        self.metrics.time(seconds)
        log(f"POST rows={n_rows} malicious={n_flagged} ms={1000 * seconds:.1f}")

    def record(self, verb: str, user: str, message: bytes, judgement: Judgement, seconds: float) -> None:
        self.metrics.count("verdicts", judgement.verdict)
        if judgement.verdict == "unreadable":
            self.metrics.count("unreadable")
        self.metrics.time(seconds)
        outcome = f"{'spam' if judgement.spam else 'ham'} score={judgement.score:.1f} tests={judgement.test_list}"
        if judgement.unproven_sender:
            outcome += " allow=unauthenticated"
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
