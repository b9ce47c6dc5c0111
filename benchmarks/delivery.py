"""Real mail through real Postfix, while workers are killed, the model is reloaded and the daemon is restarted.

Postfix runs from the files in deploy/, as in the tests: as root, on loopback, with local delivery only.
"""

import os
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from corpora import spamassassin
from harness import heading, options, row

import stockade

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from mail_servers import free_port, postfix_with_content_filter
from serving import serving

BACKLOG = 200  # the sender waits while this many messages are on their way


def sendable(message):
    """SMTP itself changes bare carriage returns, overlong lines and a missing last line end."""
    longest = max(map(len, message.split(b"\n")))
    return b"\r" not in message and b"\0" not in message and longest < 990 and message.endswith(b"\n")


def numbered(message, number):
    """Without the headers of its first delivery, which Postfix would take for a loop."""
    head, _, body = message.partition(b"\n\n")
    head = re.sub(rb"(?im)^(From |Delivered-To:).*\n", b"", head)
    return b"X-Number: %d\n%s\n\n%s" % (number, head, body)


def send(postfix, messages, deadline):
    for start in range(0, len(messages), 50):
        while start - len(postfix.files()) > BACKLOG and time.monotonic() < deadline:
            time.sleep(0.2)
        if time.monotonic() > deadline:
            return start
        with postfix.connect() as client:
            for message in messages[start : start + 50]:
                client.sendmail("ann@mx.test", "you@mx.test", message.replace(b"\n", b"\r\n"))
    return len(messages)


def disturb(server, detector, model, events):
    """About ten seconds of one daemon's life."""
    for turn in range(20):
        time.sleep(0.5)
        if turn % 5 == 4:
            stockade.save(detector, model)
            events["Models replaced"] += 1
        elif workers := server.workers():
            with suppress(ProcessLookupError):
                os.kill(workers[turn % len(workers)], signal.SIGKILL)
                events["Workers killed"] += 1


def main(folder, n_messages, seconds):
    spam = spamassassin(folder, "spam")
    ham = spamassassin(folder, "easy", "hard")
    detector = stockade.train(malicious=spam[::4], benign=ham[::4])
    corpus = list(filter(sendable, spam + ham))
    messages = [numbered(corpus[number % len(corpus)], number) for number in range(n_messages)]
    port = free_port()
    events = Counter()
    with (
        tempfile.TemporaryDirectory() as scratch,
        postfix_with_content_filter(port) as postfix,
        ThreadPoolExecutor(1) as sender,
    ):
        model = Path(scratch, "model")
        stockade.save(detector, model)
        deadline = time.monotonic() + seconds
        sending = sender.submit(send, postfix, messages, deadline)
        while not (sending.done() and not postfix.n_queued()) and time.monotonic() < deadline + 60:
            with serving(scratch, model, "--port", port) as server:
                postfix.retry()
                disturb(server, detector, model, events)
            events["Daemon stopped and started"] += 1
            time.sleep(3)  # longer than spamc tries for
        delivered = postfix.mail()
        log = postfix.log()
        n_queued = postfix.n_queued()
    numbers = [int(re.search(rb"^X-Number: (\d+)", message, re.MULTILINE)[1]) for message in delivered]
    changed = sum(
        message.partition(b"\n\n")[2] != messages[number].partition(b"\n\n")[2]
        for number, message in zip(numbers, delivered, strict=True)
    )
    heading("Through Postfix's content filter", "Measure", "Count")
    results = {
        "Sent": sending.result(),
        **events,
        "Deliveries deferred": log.count("status=deferred"),
        "Delivered exactly once": sum(count == 1 for count in Counter(numbers).values()),
        "Delivered more than once": sum(count > 1 for count in Counter(numbers).values()),
        "Still queued": n_queued,
        "Bounced": log.count("status=bounced"),
        "Body changed": changed,
        "Without a verdict": sum(b"\nX-Spam-Status: " not in message.partition(b"\n\n")[0] for message in delivered),
    }
    for name, count in results.items():
        row(name, f"{count:,}")


if __name__ == "__main__":
    arguments = options(__doc__, messages=10_000, seconds=900)
    main(arguments.data, arguments.messages, arguments.seconds)
