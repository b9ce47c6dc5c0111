"""Comparing users' text, and showing it safely."""


def fold_text(text: object) -> str:
    """The form in which names, labels and categories are compared: case and stray spaces do not count."""
    return " ".join(str(text).split()).casefold()


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a terminal cannot obey them."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
