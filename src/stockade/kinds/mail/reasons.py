"""Why a message got its verdict, in words that an admin can act on. They tell only of the message itself."""

from functools import lru_cache, singledispatch

import numpy as np

from stockade.core.arrays import Array
from stockade.core.sparse_rows import SparseRows
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.token_sources import TokenSource, token_source
from stockade.kinds.mail.trust.signs import SIGNS
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Tiers
from stockade.models.tokens.sums import SumScorer

LEAST_SHARE = 0.15  # of the evidence, for a group to be named

_GROUPS = {
    **dict.fromkeys([TokenSource.WORD, TokenSource.PAIR, TokenSource.ECHO], "WORDING"),
    **dict.fromkeys([TokenSource.DOMAIN, TokenSource.NAME, TokenSource.CLAIM], "SENDER"),
    **dict.fromkeys([TokenSource.LINK, TokenSource.URL], "LINKS"),
    TokenSource.SUBJECT: "SUBJECT",
    TokenSource.ATTACHMENT: "ATTACHMENTS",
    TokenSource.ROUTE: "ROUTE",
}
_GROUP_NAMES = sorted({*_GROUPS.values(), *(sign.group for sign in SIGNS.values()), "STRUCTURE"})
# By a token's start. "{}" stands for the rest of it.
_SENTENCES = {
    "subject:": 'the word "{}" in the subject',
    "pair:": 'the phrase "{}"',
    "name:": '"{}" in the sender\'s name',
    "mailer:": '"{}" in the name of the mail program',
    "from:.": "a sender's address that ends in .{}",
    "from:": "a sender at {}",
    "link:": "a link to {}",
    "url:.address": "a link to a bare IP address",
    "url:.": "a link to a site under .{}",
    "url:shape=": "the shape of a link's address",
    "url:": '"{}" in a link\'s address',
    "attachment:.": "an attachment whose name ends in .{}",
    "attachment:": "an attachment of type {}",
    "header:": "a header named {}",
    "field:": "a header named {}",
    "order:": "the order of its headers",
    "language:": "it is written in {}",
    "route:outside": "it came from outside",
    "route:network=": "it was sent from the network {}",
    "route:domain=": "it was sent from a host at {}",
    "route:tld=": "it was sent from a host under .{}",
    "route:name=missing": "the sending host has no name in the DNS",
    "route:name=unconfirmed": "the sending host's name does not lead back to its address",
    "route:name=numeric": "the sending host's name is made of its address",
    "route:name=dynamic": "the sending host is named like a home connection",
    "route:name=mail": "the sending host is named like a mail server",
    "claim:greeting=address": "the sending host gave an address for its name",
    "claim:greeting=bare": "the sending host gave a name without a domain",
    "claim:greeting=ours": "the sending host claimed to be one of yours",
    "claim:greeting=other": "the sending host gave a name that the DNS does not confirm",
    "claim:greeting=": "the sending host gave its true name or domain",
    "claim:from=True": "it was sent from the sender's own domain",
    "claim:from=": "it was not sent from the sender's own domain",
    "claim:bounce=True": "its bounces go to the domain that sent it",
    "claim:bounce=": "its bounces go to another domain than the one that sent it",
    "claim:daemon": "it says that a mail server wrote it, as a bounce does",
    "claim:skew=none": "its date agrees with its arrival",
    "claim:skew=": "its date is missing or far from its arrival",
    "form:date=": "the way its date is written",
    "form:zone=": "its time zone",
    "form:mailbox=": "the pattern of letters and digits in the sender's address",
    "form:to=": "the way its recipient is written",
    "form:id=": "the pattern of its Message-ID",
    "form:own_id=True": "a Message-ID from the sender's domain",
    "form:own_id=": "a Message-ID that is not from the sender's domain",
    "form:boundary=": "the way its parts are separated",
    "form:charset=": "its character set",
    "form:": "the way a part is encoded",
    "has:from=": "the way the sender's name is written",
    "has:ip_link": "a link to a bare IP address",
    "has:misleading_link": "a link that shows one address and leads to another",
    "has:here_link": 'a "click here" link to another site than most of its links',
    "has:disguised_link": "a link disguised by a user name, a port or escapes",
    "has:foreign_link": "a link outside the sender's domain",
    "has:most_dots>=": "a link to a host with {} or more dots",
    "has:links>=": "{} or more links",
    "has:linked_domains>=": "links to {} or more domains",
    "has:javascript": "a script",
    "has:html_only": "HTML without a plain-text version",
    "has:html": "HTML",
    "has:hidden_text": "text that is hidden from the reader",
    "has:other_reply_domain": "replies go to another domain than the sender's",
    "has:many_recipients": "many recipients",
    "has:undisclosed_recipients": "no recipient is named",
    "has:high_priority": "it is marked as urgent",
    "has:shouting_subject": "capitals in the subject",
    "has:exclaiming_subject": "an exclamation mark in the subject",
    "has:spaced_subject": "a run of spaces in the subject",
    "has:8bit_subject": "a subject in an undeclared character set",
    "has:broken_mime": "a broken structure",
    "has:exclamations": "several exclamation marks in a row",
    "has:exclamation": "an exclamation mark",
    "has:dollars": "several dollar signs in a row",
    "has:stars": "a row of stars",
    "has:percent": "a percent sign",
    "has:price": "a price in dollars",
    "has:phone_number": "a telephone number",
}


def plain_reason(token: str) -> str:
    prefix, colon, rest = token.partition(":")
    if not colon:
        return f'the word "{token}"'
    if prefix in ("sign", "has") and rest in SIGNS:
        return SIGNS[rest].reason
    for start, sentence in _SENTENCES.items():
        if token.startswith(start):
            return sentence.format(token.removeprefix(start))
    if rest.endswith("_tag"):
        return f"an HTML <{rest.removesuffix('_tag')}> element"
    return f'words like "{rest.removesuffix("_words")}"'


@singledispatch
def cell_effects(scorer: Scorer, row: SparseRows) -> Array:
    """What each cell of one message adds to its score."""
    from stockade.kinds.mail.weights import token_weights  # the default model needs none of what it imports

    return token_weights(scorer)[row.indices]


@cell_effects.register
def _summed(scorer: SumScorer, row: SparseRows) -> Array:
    return scorer.effects(row)


@cell_effects.register
def _of_deciding_tier(scorer: Tiers, row: SparseRows) -> Array:
    """The tier that scores a flagged message highest; for any other message, the first, which reads everything."""
    levels = np.concatenate(scorer.tier_levels(row))
    return cell_effects(scorer.tiers[levels.argmax() if levels.max() > 0 else 0].scorer, row)


def reason_groups(scorer: Scorer, recipe: MailRecipe, row: SparseRows) -> set[str]:
    """Broad names for the bulk of the evidence against one message."""
    effects = cell_effects(scorer, row)
    against = effects > 0
    evidence = np.bincount(_groups_at(recipe, row.indices[against]), effects[against]).tolist()
    least = LEAST_SHARE * sum(evidence)
    return {_GROUP_NAMES[group] for group, amount in enumerate(evidence) if amount and amount >= least}


def _groups_at(recipe: MailRecipe, columns: Array) -> Array:
    """Places in `_GROUP_NAMES`. Each is worked out when first needed, since a filter needs few."""
    known = _known_groups(recipe)
    for column in columns[known[columns] < 0].tolist():
        name = _group_of(recipe.vocabulary[column]) if column < len(recipe.vocabulary) else "WORDING"
        known[column] = _GROUP_NAMES.index(name)
    return known[columns]


@lru_cache(maxsize=1)
def _known_groups(recipe: MailRecipe) -> Array:
    return np.full(recipe.n_columns, -1, np.int8)


def _group_of(token: str) -> str:
    source = token_source(token)
    if source == TokenSource.SIGN:
        return SIGNS[token.removeprefix("sign:")].group
    if source == TokenSource.MARK and "link" in token:
        return "LINKS"
    return _GROUPS.get(source, "STRUCTURE")
