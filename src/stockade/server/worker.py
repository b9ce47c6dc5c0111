"""One process's share of the connections."""

import asyncio
import signal
import socket
from collections.abc import Mapping

from stockade.server.log import log
from stockade.server.protocols import stream as limits
from stockade.server.protocols.service import Conversation, OpenConversation, Service
from stockade.server.protocols.stream import Capacity, Fault, Refusal, Stream

MAX_CONNECTIONS = 500  # further ones wait in the listening queue
HEARTBEAT_SECONDS = 0.5

Listeners = Mapping[socket.socket, OpenConversation]


class Worker:
    """Accepts connections, and hands each to the protocol of the socket that it came in on."""

    def __init__(self, listeners: Listeners, service: Service, loop: asyncio.AbstractEventLoop) -> None:
        self.listeners = listeners
        self.service = service
        self.loop = loop
        self.capacity = Capacity()
        self.conversations: dict[Stream, asyncio.Task] = {}

    async def serve(self, lifeline: int) -> None:
        """Until told to stop, or until `lifeline` closes because the supervisor has died."""
        stopping = self.capacity.stopping
        self.loop.add_signal_handler(signal.SIGTERM, stopping.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        self.loop.add_reader(lifeline, stopping.set)
        self._beat()
        self._listen()
        await stopping.wait()
        self.loop.remove_reader(lifeline)
        self._pause()
        for listener in self.listeners:
            while not self.capacity.stuck and self._accept(listener):  # these clients are already waiting
                pass
            listener.close()
        for stream in self.conversations:
            stream.hurry()
        await asyncio.gather(*self.conversations.values())

    def _beat(self) -> None:
        """The kernel ends a worker that computes for too long between two beats, wherever it is stuck."""
        signal.setitimer(signal.ITIMER_PROF, limits.REQUEST_SECONDS + 4 * HEARTBEAT_SECONDS)
        self.loop.call_later(HEARTBEAT_SECONDS, self._beat)

    def _listen(self) -> None:
        if not self.capacity.stopping.is_set():
            for listener in self.listeners:
                self.loop.add_reader(listener, self._accept, listener)

    def _pause(self) -> None:
        for listener in self.listeners:
            self.loop.remove_reader(listener)

    def _accept(self, listener: socket.socket) -> bool:
        """One connection for each wake-up, which leaves the rest to idle workers."""
        if len(self.conversations) >= MAX_CONNECTIONS:
            self._pause()
            return False
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return False
        except OSError:  # out of file descriptors
            self._pause()
            self.loop.call_later(0.1, self._listen)
            return False
        connection.setblocking(False)
        stream = Stream(connection, self.capacity, self.loop)
        conversation = self.listeners[listener](stream, self.service)
        self.conversations[stream] = self.loop.create_task(self._converse(stream, conversation))
        return True

    async def _converse(self, stream: Stream, conversation: Conversation) -> None:
        try:
            if refusal := await _refusal_in(conversation):
                log(f"refused: {refusal}")
                self.service.metrics.count("refusals")
                await stream.refuse(conversation.refusal_reply(refusal))
        except OSError:
            pass  # the client has gone
        finally:
            stream.close()
            if len(self.conversations) == MAX_CONNECTIONS:
                self._listen()
            del self.conversations[stream]


async def _refusal_in(conversation: Conversation) -> Refusal | None:
    try:
        await conversation.run()
    except Refusal as refusal:
        return Refusal(refusal.fault, str(refusal))  # without its traceback, which holds the message
    except TimeoutError:
        return Refusal(Fault.TIMED_OUT, "Timed out")
    except ConnectionError:
        raise
    except Exception as error:  # its text could quote the message
        return Refusal(Fault.INTERNAL, f"Internal error: {type(error).__name__}")
    return None
