"""One process's share of the connections."""

import asyncio
import os
import signal
import socket
import time
from contextlib import suppress

from stockade.server import protocol
from stockade.server.corrections import Corrections
from stockade.server.judge import Judge
from stockade.server.protocol import Refusal, Request

HEAD_SECONDS = 10  # to send the request's header
REQUEST_SECONDS = 30  # each: to send the message, to judge it, and to take the reply
MAX_CONNECTIONS = 500  # further ones wait in the listening queue
MAX_BUFFERED_BYTES = 256 << 20
QUICK_BYTES = 128 << 10  # a larger message is judged on a thread, so that small ones can overtake it
READ_BYTES = 1 << 16


def log(text: str) -> None:
    """One write, so that lines from different workers never mix. A full log must not stop the mail."""
    with suppress(OSError):
        os.write(2, f"stockade[{os.getpid()}]: {text}\n".encode(errors="backslashreplace"))


class Worker:
    def __init__(self, listener: socket.socket, judge: Judge, corrections: Corrections | None) -> None:
        self.listener, self.judge, self.corrections = listener, judge, corrections
        self.held: dict[socket.socket, int] = {}  # bytes in memory for each open connection
        self.tasks: set[asyncio.Task] = set()
        self.stuck = False

    async def serve(self, lifeline: int) -> None:
        """Until told to stop, or until `lifeline` closes because the supervisor has died."""
        self.loop, self.stopping, self.large = asyncio.get_running_loop(), asyncio.Event(), asyncio.Lock()
        self.loop.add_signal_handler(signal.SIGTERM, self.stopping.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        self.loop.add_reader(lifeline, self.stopping.set)
        self._listen()
        await self.stopping.wait()
        self.loop.remove_reader(lifeline)
        self.loop.remove_reader(self.listener)
        while len(self.tasks) < MAX_CONNECTIONS and self._accept():  # these clients are already waiting
            pass
        self.listener.close()
        await asyncio.gather(*self.tasks)

    def _listen(self) -> None:
        if not self.stopping.is_set():
            self.loop.add_reader(self.listener, self._accept)

    def _accept(self) -> bool:
        """One connection for each wake-up, which leaves the rest to idle workers."""
        try:
            connection, _ = self.listener.accept()
        except (BlockingIOError, ConnectionError):
            return False
        except OSError:  # out of file descriptors
            self.loop.remove_reader(self.listener)
            self.loop.call_later(0.1, self._listen)
            return False
        connection.setblocking(False)
        task = self.loop.create_task(self._converse(connection))
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        if len(self.tasks) == MAX_CONNECTIONS:
            self.loop.remove_reader(self.listener)
        return True

    def _finished(self, task: asyncio.Task) -> None:
        self.tasks.remove(task)
        if len(self.tasks) == MAX_CONNECTIONS - 1:
            self._listen()

    async def _converse(self, connection: socket.socket) -> None:
        refusal = None
        try:
            try:
                reply = await self._answer(connection)
            except Refusal as error:
                refusal = error
            except TimeoutError:
                refusal = Refusal(protocol.TIMEOUT, "Timed out")
            except ConnectionError:
                raise
            except Exception as error:  # its text could quote the message
                refusal = Refusal(protocol.SOFTWARE, f"Internal error: {type(error).__name__}")
            if refusal:
                reply, self.held[connection] = refusal.reply, 0
                log(f"refused: {refusal}")
            async with asyncio.timeout(1 if refusal else REQUEST_SECONDS):
                await self.loop.sock_sendall(connection, reply)
                connection.shutdown(socket.SHUT_WR)
                # Closing with bytes unread would reset the connection and could destroy the reply.
                while await self.loop.sock_recv(connection, READ_BYTES) if refusal else self._waiting(connection):
                    await asyncio.sleep(0)
        except OSError:
            pass  # the client has gone
        finally:
            self.held.pop(connection, None)
            connection.close()

    @staticmethod
    def _waiting(connection: socket.socket) -> bytes:
        with suppress(BlockingIOError):
            return connection.recv(READ_BYTES)
        return b""

    def _hold(self, connection: socket.socket, size: int) -> None:
        protocol.check_size(size - 2)  # a line end may follow the message
        self.held[connection] = size
        if size > QUICK_BYTES and sum(self.held.values()) > MAX_BUFFERED_BYTES:
            raise Refusal(protocol.TRY_LATER, "Too much mail at once")

    async def _receive(self, connection: socket.socket) -> tuple[Request, bytes] | None:
        received = b""
        async with asyncio.timeout(HEAD_SECONDS) as deadline:
            while not (head := protocol.parse_head(received)):
                if not (piece := await self.loop.sock_recv(connection, READ_BYTES)):
                    if not received:
                        return None
                    raise Refusal(protocol.PROTOCOL, "Incomplete request")
                received += piece
            request, body = head[0], bytearray(received[head[1] :])
            deadline.reschedule(self.loop.time() + REQUEST_SECONDS)
            while (request.length is None or len(body) < request.length) and (
                piece := await self.loop.sock_recv(connection, READ_BYTES)
            ):
                body += piece
                self._hold(connection, len(body))
        return request, bytes(body + self._waiting(connection) if request.length is not None else body)

    async def _answer(self, connection: socket.socket) -> bytes:
        received = await self._receive(connection)
        if received is None or received[0].verb in protocol.BODILESS_VERBS:
            return protocol.PONG if received and received[0].verb == "PING" else b""
        request, body = received
        if request.verb == "TELL" and not self.corrections:
            raise Refusal(protocol.UNAVAILABLE, "TELL is off; start the server with --learn")
        if len(body) <= QUICK_BYTES and request.verb != "TELL" and "compress" not in request.headers:
            return self._reply(request, body)
        async with self.large:  # one at a time, which bounds memory
            if self.stuck:
                raise Refusal(protocol.TRY_LATER, "Restarting")
            try:
                reply = await asyncio.wait_for(asyncio.to_thread(self._reply, request, body), REQUEST_SECONDS)
            except TimeoutError:  # a thread cannot be stopped, so this worker makes way for a new one
                self.stuck = True
                self.stopping.set()
                raise
        self._hold(connection, min(len(reply), protocol.MAX_BYTES))
        return reply

    def _reply(self, request: Request, body: bytes) -> bytes:
        start, message = time.monotonic(), protocol.message_of(request, body)
        if request.verb == "TELL" and self.corrections:
            reply, outcome = self.corrections.tell(request, message), "stored"
        else:
            judgement = self.judge(message)
            reply = protocol.scan_reply(request, message, judgement)
            outcome = (
                f"{'spam' if judgement.spam else 'ham'} score={judgement.score:.1f} "
                f"tests={','.join(judgement.tests) or 'NONE'}"
            )
        log(f"{request.verb} {outcome} bytes={len(message)} ms={1000 * (time.monotonic() - start):.1f}")
        return reply
