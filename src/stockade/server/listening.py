"""The sockets that the daemon listens on."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stockade.core.errors import StockadeError
from stockade.core.text import printable

BACKLOG = 4096


def tcp_listener(host: str, port: int, options: str) -> socket.socket:
    """`options` names those that choose the address."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        raise StockadeError(f"Cannot listen on {host}:{port} ({error}); choose another with {options}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@contextmanager
def unix_listener(name: str) -> Iterator[socket.socket]:
    """Takes the place of a socket that a dead server left, and removes its own at the end."""
    path = Path(name)
    with socket.socket(socket.AF_UNIX) as probe:
        if path.exists() and (not path.is_socket() or probe.connect_ex(name) == 0):
            raise StockadeError(f"{name} is in use; stop the other server or choose another path.")
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(name)
        try:
            path.chmod(0o660)
            listener.listen(BACKLOG)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def address_of(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return printable(listener.getsockname())
    host, port, *_ = listener.getsockname()
    return f"[{host}]:{port}" if listener.family == socket.AF_INET6 else f"{host}:{port}"
