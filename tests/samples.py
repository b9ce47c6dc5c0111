"""Generated data and slow, literal references that the tests share."""

import io
from itertools import product

import numpy as np
import pandas as pd


def words(seed, rows=300, features=10, contrast=0.3):
    """0/1 features, each of which leans towards one class."""
    random = np.random.default_rng(seed)
    y = (random.random(rows) < 0.45).astype(int)
    lean = random.uniform(0.3, 1, features) * contrast * random.choice([-1, 1], features)
    return (random.random((rows, features)) < 0.45 + np.outer(2 * y - 1, lean)).astype(float), y


def blobs(seed, rows=200, features=6):
    """Overlapping classes with continuous features in [0, 1]."""
    random = np.random.default_rng(seed)
    y = (random.random(rows) < 0.5).astype(int)
    shift = np.outer(2 * y - 1, random.uniform(-0.15, 0.15, features))
    return np.clip(0.5 + shift + random.normal(0, 0.17, (rows, features)), 0, 1), y


def traffic(seed, rows=400):
    """A table with heavy-tailed counts, a fraction, a flag and a category."""
    random = np.random.default_rng(seed)
    bad = random.random(rows) < 0.4
    protocol = np.where(
        bad,
        random.choice(["udp", "icmp", "tcp"], rows, p=[0.5, 0.4, 0.1]),
        random.choice(["tcp", "udp", "icmp"], rows, p=[0.75, 0.2, 0.05]),
    )
    return pd.DataFrame(
        {
            "bytes": np.exp(random.normal(5 + 2 * bad, 1.5)).astype(int),
            "logins": random.poisson(1 + 2 * bad),
            "error rate": random.beta(1 + 2 * bad, 4).round(2),
            "signed": (random.random(rows) < 0.7 - 0.5 * bad).astype(int),
            "protocol": protocol,
            "class": np.where(bad, "malicious", "benign"),
        }
    )


def brute_force(evades, rows, values, cost=None, direction=None):
    """The least cost of evasion for each row, trying every combination of `values` (a list for each feature)."""
    cost = np.ones(len(values)) if cost is None else np.asarray(cost, float)
    least = []
    for row in rows:
        options = []
        for index, (own, others) in enumerate(zip(row, values, strict=True)):
            way = "both" if direction is None else direction[index]
            options.append(
                [
                    own,
                    *(
                        v
                        for v in others
                        if v != own and (way == "both" or (way == "add" and v > own) or (way == "remove" and v < own))
                    ),
                ]
            )
        grid = np.array(list(product(*options)), row.dtype)
        least.append(((grid != row) @ cost)[evades(grid)].min(initial=np.inf))
    return np.array(least)


def message(body="Hello there", kind="text/plain; charset=utf-8", **headers):
    fields = {
        "From": "Ann <ann@example.org>",
        "To": "you@example.com",
        "Subject": "Note",
        "Content-Type": kind,
    } | headers
    head = "".join(f"{name.replace('_', '-')}: {value}\n" for name, value in fields.items())
    return f"{head}\n".encode() + (body if isinstance(body, bytes) else body.encode())


def multipart(subtype, *parts):
    """Each part is its header lines, a blank line, and its body."""
    return message("".join(f"--cut\n{part}\n" for part in parts) + "--cut--\n", f"multipart/{subtype}; boundary=cut")


def mbox(messages):
    return b"".join(b"From ann@example.org Mon Jan  6 09:00:00 2025\n" + own + b"\n" for own in messages)


def pdf(pages=1, script=False, **saving):
    """A harmless PDF, with a script that does nothing if one is asked for."""
    import pikepdf

    document, file = pikepdf.new(), io.BytesIO()
    for _ in range(pages):
        document.add_blank_page().obj.Contents = document.make_stream(b"BT (%s) Tj ET" % (b"text " * 30 * (not script)))
    if script:
        action = pikepdf.Dictionary(S=pikepdf.Name.JavaScript, JS=pikepdf.String("1;"))
        document.Root.OpenAction = document.make_indirect(action)
    document.save(file, **saving)
    return file.getvalue()


SPAM = message("winner prize lottery claim bonus casino jackpot pills cheap urgent million\n", Subject="winner prize")
HAM = message("agenda meeting minutes draft review budget quarter schedule deadline\n", Subject="agenda")
