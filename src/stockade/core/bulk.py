"""Whether this process reads mail in bulk. Compiled loops take half a second to load, so they pay only then."""

BULK_MESSAGES = 500

_n_messages = 0


def count_messages(count: int = 1) -> None:
    global _n_messages
    _n_messages += count


def expect_bulk() -> None:
    """For a process that knows beforehand."""
    count_messages(BULK_MESSAGES)


def is_bulk() -> bool:
    return _n_messages >= BULK_MESSAGES
