"""One client's connection, with the limits and timers that every protocol shares."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import TypeVar

from stockade.formats.documents.finding import MAX_BYTES

HEAD_SECONDS = 10  # to send the request's header
REQUEST_SECONDS = 30  # each: to send the message, to judge it, and to take the reply
PARTING_SECONDS = 1  # to take an error, or to send a last request to a worker that is stopping
MAX_HEAD_BYTES = 8192
MAX_BUFFERED_BYTES = 256 << 20
QUICK_BYTES = 128 << 10  # a larger message is judged on a thread, so that small ones can overtake it
READ_BYTES = 1 << 16

Result = TypeVar("Result")


class Fault(Enum):
    """Why a request is refused. Each protocol has its own status for each."""

    BAD_REQUEST = auto()
    LONG_HEAD = auto()
    BAD_DATA = auto()
    TOO_LARGE = auto()
    NOT_OFFERED = auto()
    BUSY = auto()
    TIMED_OUT = auto()
    DISK = auto()
    INTERNAL = auto()


class Refusal(Exception):
    """An error to reply with. Its text goes into the log, so it never quotes a message."""

    def __init__(self, fault: Fault, text: str) -> None:
        super().__init__(text)
        self.fault = fault


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Refusal(Fault.TOO_LARGE, f"Message over {MAX_BYTES >> 20} MB")


class Capacity:
    """What the connections of one worker share: its memory, and one thread for slow work."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self.slow_lane = asyncio.Lock()
        self.stopping = asyncio.Event()
        self.stuck = False


class Stream:
    """A socket whose reads and writes end at a deadline. A timer is set only when one must wait, which is rare."""

    def __init__(self, connection: socket.socket, capacity: Capacity, loop: asyncio.AbstractEventLoop) -> None:
        self.connection = connection
        self.capacity = capacity
        self.loop = loop
        self.idle = False  # between two requests
        self._held_bytes = 0
        self._timer: asyncio.Timeout | None = None
        self._deadline = loop.time() + HEAD_SECONDS

    def expect_another_request(self) -> None:
        self.idle = True
        self.hold(0)
        self._allow(PARTING_SECONDS if self.capacity.stopping.is_set() else HEAD_SECONDS)

    def expect_body(self) -> None:
        self._allow(REQUEST_SECONDS)

    def hurry(self) -> None:
        """The worker is stopping, and will not wait long for a request that has not begun."""
        if self.idle and self._timer and not self._timer.expired():
            self._timer.reschedule(min(self._deadline, self.loop.time() + PARTING_SECONDS))

    def hold(self, size: int) -> None:
        """Account for the bytes that this connection now keeps in memory."""
        self.capacity.held_bytes += size - self._held_bytes
        self._held_bytes = size
        if size > QUICK_BYTES and self.capacity.held_bytes > MAX_BUFFERED_BYTES:
            raise Refusal(Fault.BUSY, "Too much mail at once")

    async def read(self) -> bytes:
        """The next bytes, or none once the client has closed its side."""
        if self.loop.time() > self._deadline:
            raise TimeoutError
        try:
            piece = self.connection.recv(READ_BYTES)
        except BlockingIOError:
            try:
                async with asyncio.timeout_at(self._deadline) as self._timer:
                    piece = await self.loop.sock_recv(self.connection, READ_BYTES)
            finally:
                self._timer = None
        self.idle = False
        if len(piece) == READ_BYTES:
            await asyncio.sleep(0)  # a fast sender must not shut out the others
        return piece

    def read_waiting(self) -> bytes:
        try:
            return self.connection.recv(READ_BYTES)
        except BlockingIOError:
            return b""

    async def write(self, reply: bytes, seconds: float | None = None) -> None:
        try:
            sent = self.connection.send(reply)
        except BlockingIOError:
            sent = 0
        if sent < len(reply):
            async with asyncio.timeout(seconds or REQUEST_SECONDS):
                await self.loop.sock_sendall(self.connection, memoryview(reply)[sent:])

    async def refuse(self, reply: bytes) -> None:
        """Send a last reply. Closing with bytes unread would reset the connection, and could destroy it."""
        self.hold(0)
        self._allow(PARTING_SECONDS)
        await self.write(reply, PARTING_SECONDS)
        self.connection.shutdown(socket.SHUT_WR)
        while await self.read():
            pass

    async def run(self, work: Callable[[], Result], size: int, *, slow: bool = False) -> Result:
        """Do the work on `size` bytes: at once if it is quick, and otherwise on the thread, which bounds memory."""
        if size <= QUICK_BYTES and not slow:
            return work()
        async with self.capacity.slow_lane:
            if self.capacity.stuck:
                raise Refusal(Fault.BUSY, "Restarting")
            try:
                return await asyncio.wait_for(asyncio.to_thread(work), REQUEST_SECONDS)
            except TimeoutError:  # a thread cannot be stopped, so this worker makes way for a new one
                self.capacity.stuck = True
                self.capacity.stopping.set()
                raise

    def close(self) -> None:
        self.hold(0)
        with suppress(OSError):
            self.read_waiting()  # such as a line end after the message
        self.connection.close()

    def _allow(self, seconds: float) -> None:
        self._deadline = self.loop.time() + seconds
