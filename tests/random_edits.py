"""The edits that the guarantee covers, made at random in a message's own text and not by the audit's editor."""

import re

from stockade.formats.mail.mime.message import parse_mail
from stockade.formats.mail.mime.writing import with_texts

_VALUES = {
    "Cc": "Bo <bo@example.net>",
    "List-Id": "<news.example.net>",
    "List-Unsubscribe": "<mailto:stop@example.net>",
    "In-Reply-To": "<1@example.net>",
    "References": "<1@example.net>",
    "Organization": "Example",
    "Precedence": "bulk",
    "Reply-To": "bo@example.net",
}
_UNTOUCHED = r"<style.*?</style>|<[^<>]*>|&#?\w+;|(?:https?:|www\.)\S*"


def _field(message, name):
    end = re.search(rb"\n\r?\n|\Z", message).start()
    return re.compile(rb"(?im)^%s:[ \t]*(.*(?:\n[ \t].*)*)" % name.encode()).search(message, 0, end)


def _with_field(message, name, change):
    """`change` maps the value, or an empty one, to the new value."""
    found = _field(message, name)
    if found:
        value = change(found[1].decode("latin-1").rstrip("\r")).encode("latin-1")
        return message[: found.start(1)] + value + message[found.end(1) :]
    end = re.search(rb"\n\r?\n|\Z", message).start()
    return message[:end] + f"\n{name}: {change('')}".encode() + message[end:]


def _inserted(text, word, random):
    gaps = [found.start() for found in re.finditer(rf"(?is){_UNTOUCHED}|( )", text) if found[1]]
    place = random.choice([0, len(text), *gaps])
    return f"{text[:place]} {word} {text[place:]}"


def _reworded(text, word):
    pattern = rf"(?is){_UNTOUCHED}|(?<![\w$%])({re.escape(word)})(?![\w$%])"
    return re.sub(pattern, lambda found: f"zq{word}qz" if found[1] else found[0], text)


def _with_name(sender, word):
    return f"{word} {sender}" if "<" in sender else re.sub(r"\S+@\S+", rf"{word} <\g<0>>", sender, count=1)


def _in_body(message, change, everywhere=False):
    mail = parse_mail(message)
    parts = [part for part in mail.parts if part.media_type in ("text/plain", "text/html") and not part.extra]
    chosen = parts if everywhere else [part for part in parts if part.shown][:1]
    return with_texts(mail, [(part, change(part.text(), part.media_type == "text/html")) for part in chosen])


def one_edit(message, random, padding, telling):
    """`padding` holds words to add. `telling` holds this message's own words, and is empty if none may be reworded."""
    word = random.choice(padding)
    header = random.choice([name for name in _VALUES if not _field(message, name)] or [None])
    anchor = f'<a href="http://{word}.example/{random.choice(padding)}"></a>'
    edits = [
        lambda: _in_body(message, lambda text, _: _inserted(text, word, random)),
        lambda: _in_body(message, lambda text, is_html: anchor + text if is_html else text),
        lambda: _with_field(
            message, "Subject", lambda old: _inserted(old, random.choice([word, "spam"]), random).strip()
        ),
        lambda: _with_field(message, "From", lambda old: _with_name(old, word)),
        lambda: _with_field(message, "X-Mailer", lambda old: f"{old} {word}".strip()),
        lambda: _with_field(message, header, lambda _: _VALUES[header]) if header else message,
    ]
    if telling:
        prefix, _, gone = random.choice(telling).rpartition(":")
        if prefix:
            edits += [lambda: _with_field(message, "Subject", lambda old: _reworded(old, gone))] * 4
        else:
            edits += [lambda: _in_body(message, lambda text, _: _reworded(text, gone), everywhere=True)] * 4
    return random.choice(edits)()


def beaten_bounds(detector, messages, random, rewording):
    """Count the edited messages, and list those that pass with fewer edits than are proven necessary.

    Few random edits would get a message past the real threshold. So each is judged under the threshold that it only
    just passes, which is the hardest test of the proof.
    """
    from stockade import ThreatModel
    from stockade.kinds.mail.evasion.bounds import Proof
    from stockade.kinds.mail.evasion.edits import EditRules
    from stockade.kinds.mail.features.tokens import mail_tokens
    from stockade.kinds.mail.weights import summed_parts, token_weights

    recipe = detector.recipe
    weight = dict(zip(recipe.vocabulary, token_weights(detector.scorer), strict=False))
    padding = sorted((token for token in weight if token.isalpha() and token.isascii()), key=weight.get)[:100]
    rules = EditRules.of(recipe.vocabulary, ThreatModel(direction="both" if rewording else "add")).allowing(
        forging=False
    )
    count = 0
    beaten = []
    for message in messages:
        tokens = mail_tokens(message)
        row = recipe.encode_samples([tokens])
        words = [token for token in tokens.shown if token in weight and token.removeprefix("subject:").isalnum()]
        telling = sorted(sorted(words), key=weight.get)[-8:] if rewording else []
        n_edits = random.choice([1, 1, 2, 3, 5, 12])
        edited = message
        for _ in range(n_edits):
            edited = one_edit(edited, random, padding, telling)
        after = recipe.encode_samples([mail_tokens(edited)])
        for tier in summed_parts(detector.scorer):
            score = float(tier.scores(after)[0])
            if tier.scores(row)[0] > score + 1e-6:
                count += 1
                if Proof(tier.with_threshold(score + 1e-6), recipe, rules).cost(tokens) > n_edits:
                    beaten.append((message, edited))
    return count, beaten
