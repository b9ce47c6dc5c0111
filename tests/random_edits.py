"""The edits that the guarantee covers, made at random and in any number, by other code than the audit's editors.

Few random edits would get a sample past the real threshold. So each edited sample is also judged under the
threshold that it only just passes, which is the hardest test of a proof.
"""

import html
import re
from dataclasses import dataclass, field, replace

import numpy as np
from mail_forms import CARRIERS, FORMS, HTML, part

import stockade
from stockade import ThreatModel
from stockade.core.errors import Unreadable
from stockade.formats.mail.mime.message import parse_mail
from stockade.formats.mail.mime.writing import with_texts
from stockade.formats.text.words import word_list
from stockade.kinds.mail.edits import EditRules
from stockade.kinds.mail.evasion.bounds import Proof
from stockade.kinds.mail.evasion.editor import with_forged_header
from stockade.kinds.mail.evasion.side_effects import SideEffects
from stockade.kinds.mail.features.tokens import mail_tokens, sender_fields
from stockade.kinds.mail.weights import summed_parts, token_weights

SIZES = [1, 1, 1, 2, 3, 12, 100, 1000, 4000]  # of one burst of additions
ATTACKERS = ("padding", "rewording", "forging")  # each may also do what those before it do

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
_UNTOUCHED = r"<style.*?</style>|<script.*?</script>|<!--.*?-->|<[^<>]*>|&#?\w+;|(?:https?:|www\.)\S*"
_ODD_WORDS = ["spam", "café", "会议", "x" * 5000]
_ODD_PAGES = [
    '<p>Hello</p><img src="cid:1" alt="{}">',
    "<style>p:first-child {{display: none}}</style><p>{}</p><p>Hello</p>",
    "<style>a + p {{font-size: 0}}</style> <p>{}</p>",
    '<a href="http://23.1.2.3/claim"> www.bank.example </a> <a href="http://a.example/"> click here </a> {}',
]


@dataclass
class Tally:
    n_edited: int = 0  # samples
    n_covered: int = 0  # of those, how many had fewer edits than are proven necessary at the real threshold
    beaten: list = field(default_factory=list)  # samples before and after edits that cost less than the bound
    unforeseen: list = field(default_factory=list)  # tokens that edits moved, although the proof says they cannot


def odd_messages(message):
    """A plain message's text under its own header, in each form that some client shows and in a few odd pages."""
    text = parse_mail(message).parts[0].text()
    header = re.sub(rb"(?im)^(?:content-|mime-version).*\n(?:[ \t].*\n)*", b"", message.partition(b"\n\n")[0] + b"\n")
    pages = [part(page.format(html.escape(text)), HTML) for page in _ODD_PAGES]
    return [header + body for body in [*(form(text) for form in (FORMS | CARRIERS).values()), *pages]]


def _header_end(message):
    return re.search(rb"\n\r?\n|\Z", message).start()


def _field(message, name):
    return re.compile(rb"(?im)^%s:[ \t]*(.*(?:\n[ \t].*)*)" % name.encode()).search(message, 0, _header_end(message))


def _with_field(message, name, change, random):
    """`change` maps the value, or an empty one, to the new value. A new field goes after any of the sender's."""
    found = _field(message, name)
    if found:
        value = change(found[1].decode("latin-1").rstrip("\r")).encode("latin-1")
        return message[: found.start(1)] + value + message[found.end(1) :]
    neighbour = _field(message, random.choice(["From", "To", "Subject", "Date"]))
    end = neighbour.end() if neighbour else _header_end(message)
    return message[:end] + f"\n{name}: {change('')}".encode() + message[end:]


def _inserted(text, words, random):
    """With half of the words at one gap and half at another."""
    gaps = [found.start() for found in re.finditer(rf"(?is){_UNTOUCHED}|( )", text) if found[1]]
    places = sorted(random.choice([0, len(text), random.choice(gaps or [0])]) for _ in range(2))
    half = len(words) // 2
    pieces = [text[: places[0]], *words[:half], text[places[0] : places[1]], *words[half:], text[places[1] :]]
    return " ".join(pieces)


def _reworded(text, word):
    pattern = rf"(?is){_UNTOUCHED}|(?<![\w$%])({re.escape(word)})(?![\w$%])"
    return re.sub(pattern, lambda found: f"zq{word}qz" if found[1] else found[0], text)


def _with_name(sender, words):
    if "<" not in sender:
        sender = re.sub(r"\S+@\S+", r"<\g<0>>", sender, count=1)
    name, bracket, address = sender.rpartition("<")
    half = len(words) // 2
    return " ".join([*words[half:], name, *words[:half], bracket + address])


def _in_body(message, change, random=None):
    """Changes the text of every part, or with `random` of one that is shown."""
    mail = parse_mail(message)
    parts = [part for part in mail.parts if part.media_type in ("text/plain", "text/html") and not part.extra]
    if random:
        shown = [part for part in parts if part.shown]
        parts = random.sample(shown, min(len(shown), 1))
    return with_texts(mail, [(part, change(part.text(), part.media_type == "text/html")) for part in parts])


def _padded(message, padding, size, random):
    """The message after one burst of additions, and their number. `padding` holds the most useful words first."""
    words = (padding[:size] if random.random() < 0.5 else random.choices(padding, k=size))[:size]
    words += [f"word{number}" for number in range(size - len(words))]
    place = random.choice(["body", "body", "body", "links", "subject", "name", "mailer", "header"])
    if place == "body":
        words[0] = random.choice([words[0], words[0], random.choice(_ODD_WORDS)])
        return _in_body(message, lambda text, _: _inserted(text, words, random), random), size
    if place == "links":
        links = [f"http://{word}.example/" for word in words]
        anchors = [f'<a href="{link}"></a>' for link in links]
        counts = [0]

        def with_links(text, is_html):
            counts.append(size if is_html else 2 * size + 2)  # in plain text they show words too
            return _inserted(text, anchors if is_html else links, random)

        return _in_body(message, with_links, random), counts[-1]
    if place == "subject":
        words[0] = random.choice([words[0], "spam"])
        return _with_field(message, "Subject", lambda old: _inserted(old, words, random).strip(), random), size
    if place == "name":
        return _with_field(message, "From", lambda old: _with_name(old, words), random), size
    if place == "mailer":
        return _with_field(message, "X-Mailer", lambda old: _inserted(old, words, random).strip(), random), size
    lacking = [name for name in _VALUES if not _field(message, name)]
    header = random.choice(lacking or [None])
    return (_with_field(message, header, lambda _: _VALUES[header], random), 1) if header else (message, 0)


def _words(message):
    tokens = mail_tokens(message)
    return {token for token in tokens.shown | tokens.hidden if ":" not in token.removeprefix("subject:")}


def _with_rewording(message, token, random):
    """In odd HTML a replacement can spoil several words, and each is an edit."""
    prefix, _, word = token.rpartition(":")
    if prefix:
        edited = _with_field(message, "Subject", lambda old: _reworded(old, word), random)
    else:
        edited = _in_body(message, lambda text, _: _reworded(text, word))
    return edited, max(1, len(_words(message) - _words(edited)))


def random_mail_edits(message, random, padding, telling=(), benign=(), sizes=SIZES):
    """The message after some edits, and their number. It may reword `telling` tokens, and forge a `benign` header."""
    n_edits = 0
    if benign and random.random() < 0.7:
        message = with_forged_header(message, sender_fields(parse_mail(random.choice(benign)).fields))
        n_edits += 1
    for token in random.sample(telling, min(len(telling), random.choice([0, 1, 2, 8]))):
        message, count = _with_rewording(message, token, random)
        n_edits += count
    for _ in range(random.choice([1, 1, 2, 5])):
        message, count = _padded(message, padding, random.choice(sizes), random)
        n_edits += count
    return message, n_edits


def _unforeseen(side_effects, tokens, rows, now_hidden):
    """The tokens that went from the first row to the second, or came, by neither an edit nor a known side effect."""
    rules = side_effects.rules
    reach = side_effects.on(tokens, side_effects.recipe.encode_samples([tokens]), rules.may_forge)
    before, after = rows.toarray()[:, : len(rules.vocabulary)] != 0
    went = before & ~after & ~reach.taken & ~rules.removals
    came = after & ~before & ~reach.brought & ~rules.adds
    lost = {rules.vocabulary[column] for column in np.flatnonzero(went)} - now_hidden  # which still count against it
    return [*sorted(lost), *(rules.vocabulary[column] for column in np.flatnonzero(came))]


def check_mail(detector, messages, benign, attacker, random, sizes=SIZES):
    """Edit each message once, as one of the `ATTACKERS`, and test the bound of each tier whose score fell."""
    recipe = detector.recipe
    weight = dict(zip(recipe.vocabulary, token_weights(detector.scorer), strict=False))
    padding = sorted((token for token in weight if token.isalpha() and token.isascii()), key=weight.get)
    padding = [word for word in padding if weight[word] < 0]
    rules = EditRules.of(recipe.vocabulary, ThreatModel(direction="add" if attacker == "padding" else "both"))
    rules = rules.allowing(forging=attacker == "forging")
    side_effects = SideEffects(recipe, rules)
    proof = Proof(detector.scorer, recipe, rules)
    tally = Tally()
    for message in messages:
        try:
            tokens = mail_tokens(message)
            known = sorted(sorted(word for word in _words(message) if word in weight), key=weight.get)
            telling = [] if attacker == "padding" else known[-8:]
            headers = benign if attacker == "forging" else ()
            edited, n_edits = random_mail_edits(message, random, padding, telling, headers, sizes)
            after_edits = mail_tokens(edited)
            rows = recipe.encode_samples([tokens, after_edits])
        except Unreadable:  # which is no verdict of "benign"
            continue
        tally.n_edited += 1
        tally.unforeseen += _unforeseen(side_effects, tokens, rows, after_edits.hidden)
        if proof.cost(tokens) > max(n_edits, 1):
            tally.n_covered += 1
            tally.beaten += [(message, edited)] * int(detector.scorer.scores(rows)[1] <= 0)
        for tier in summed_parts(detector.scorer):
            before, after = tier.scores(rows)
            if before > after + 1e-5:
                bound = Proof(tier.with_threshold(max(after, -1e3) + 1e-5), recipe, rules).cost(tokens)
                tally.beaten += [(message, edited)] * (bound > n_edits)
    return tally


def random_text_edits(text, random, padding, is_url, removes):
    """The text after some edits, and their number. A word is as docs/tables.md defines it."""
    unspaced = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
    blanks = r"\s\u2800\u3164"
    pieces = re.split(rf"([^{blanks}/.?&=#]+)" if is_url else rf"([{unspaced}]|[^{blanks}{unspaced}]+)", text)
    distinct = sorted({word.lower() for word in pieces[1::2]})
    removed = random.sample(distinct, min(len(distinct), random.choice([0, 1, 2, 4]))) if removes else []
    joiner = "/" if is_url else " "
    pieces[1::2] = [joiner if word.lower() in removed else word for word in pieces[1::2]]
    n_added = random.choice(SIZES[:-1])
    for _ in range(n_added):
        word = f"{joiner}{random.choice(padding)}{joiner}"
        gap = 2 * random.randrange(len(pieces) // 2 + 1)
        pieces[gap] = (word if is_url or random.random() < 0.7 else "好") + pieces[gap]
    return "".join(pieces), len(removed) + n_added


def odd_texts(text):
    """The text with scripts mixed, and with blanks that may or may not part words."""
    return [text.replace(" ", filler) for filler in ("好", " 中奖", "\u2800", "\u200a", "\u3164")] + [
        re.sub(r"\b(\w\w)(?=\w)", "\\1\u200a", text)
    ]


def check_texts(detector, rows, column, benign, removes, random):
    """Edit the text in one column of each row once, and test the bound that `explain` gives. Rows are dicts."""
    is_url = detector.recipe.texts[0].model.is_url
    padding = sorted({word for text in benign for word in word_list(text) if word.isascii()})
    threat = ThreatModel({column: {"direction": "both" if removes else "add", "fixed": False}}, fixed=True)
    edits = [random_text_edits(row[column], random, padding, is_url, removes) for row in rows]
    edited = [row | {column: text} for row, (text, _) in zip(rows, edits, strict=True)]
    before, after = detector.decision_function(rows), detector.decision_function(edited)
    n_edits = np.array([count for _, count in edits])

    def bounds(threshold, rows):
        verdicts = stockade.scan(replace(detector.with_threshold(threshold), threat=threat), rows, explain=True)
        return np.array([verdict.explanation.edits_needed or 0 for verdict in verdicts])

    covered = bounds(0, rows) > n_edits
    beaten = covered & (after <= 0)
    for place in np.flatnonzero(before > after + 1e-5):
        beaten[place] |= bounds(after[place] + 1e-5, [rows[place]])[0] > n_edits[place]
    return Tally(len(rows), int(covered.sum()), [(rows[place], edited[place]) for place in np.flatnonzero(beaten)])
