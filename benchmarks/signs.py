"""What the signs of phishing stop, and what they cost wanted mail."""

import numpy as np
from corpora import archive_files, nazario, phishing_pot, spamassassin
from harness import heading, options, row

import stockade
from stockade.core.errors import Unreadable
from stockade.formats.mail.received import seconds_of
from stockade.kinds.mail.features.tokens import mail_tokens
from stockade.kinds.mail.trust.learning import learn_senders
from stockade.kinds.mail.trust.settings import SiteSettings
from stockade.kinds.mail.trust.signs import FIRES_ABOVE, SIGNS
from stockade.kinds.mail.trust.site import Site

AT_MICROSOFT = SiteSettings.parse({"way_in": "microsoft-365", "trusted_relays": ["2603:1000::/24"]})
PROTECTED = {"Dana Whitfield": ["dana@corp.example"]}


def folder_of(data, archive, folder):
    return [content for name, content in archive_files(data, archive).items() if f"{folder}/" in name]


def envelopes(messages):
    found = []
    for message in messages:
        try:
            found.append(mail_tokens(message).envelope.compact())
        except Unreadable:
            continue
    return found


def by_date(messages):
    """The envelopes of the earlier half, and of the later."""
    ordered = sorted(envelopes(messages), key=lambda envelope: np.nan_to_num(seconds_of(envelope.date)))
    return ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]


def sent_from(envelope, domain):
    """The envelope of an impostor who keeps the sender's name."""
    mailbox = f"{envelope.mailbox.partition('@')[0]}@{domain}"
    return envelope._replace(mailbox=mailbox, host=domain, domain=domain, from_fields=(mailbox,))


def site_of(ham):
    return learn_senders(Site(), ham, np.arange(len(ham)) % 2).site


def signs_alone(name, site, judged):
    shown = [site.signs(envelope) for envelope in judged]
    flagged = [sum(SIGNS[sign].flagging_weight(SIGNS[sign].weight) for sign in signs) > FIRES_ABOVE for signs in shown]
    n_warned = sum(map(bool, shown)) - sum(flagged)
    row(name, f"{len(judged):,}", sum(flagged), n_warned)


def corpora(data):
    heading("Signs alone", "Mail", "Messages", "Flagged", "Warned of")
    earlier, later = by_date(spamassassin(data, "easy", "hard"))
    old_site = site_of(earlier)
    signs_alone("SpamAssassin ham", old_site, later)
    direct = [envelope for envelope in later if not envelope.from_list and len(envelope.name.split()) > 1]
    misspelt = [sent_from(envelope, envelope.domain.replace(".", "s.", 1)) for envelope in direct]
    signs_alone("Its direct mail, resent from a domain one letter off", old_site, misspelt)
    signs_alone("The same, from webmail", old_site, [sent_from(envelope, "webmail.example") for envelope in direct])
    earlier, later = by_date(folder_of(data, "trec07_sample", "ham"))
    signs_alone("TREC ham", site_of(earlier), later)
    earlier, later = by_date(folder_of(data, "modern_ham", "list"))
    new_site = site_of(earlier + envelopes(folder_of(data, "office", "train/ham")))
    signs_alone("List mail of 2024 to 2026", new_site, later)
    signs_alone("Bounces", new_site, envelopes(folder_of(data, "modern_ham", "bounces")))
    signs_alone("Receipts and notices", new_site, envelopes(folder_of(data, "modern_ham", "templates")))
    signs_alone("The office's awkward mail", new_site, envelopes(folder_of(data, "office", "deliver")))
    signs_alone("Phishing of 2004 and 2005", old_site, envelopes(nazario(data)))
    signs_alone("Phishing of 2022 to 2026", new_site.told(AT_MICROSOFT), envelopes(phishing_pot(data)))


def office(data):
    ham = folder_of(data, "office", "train/ham") + folder_of(data, "modern_ham", "list")[:400]
    spam = folder_of(data, "office", "train/spam") + phishing_pot(data)[:200]
    trained = [
        stockade.train(malicious=spam, benign=ham + rescued, random_state=0, n_jobs=1)
        for rescued in ([], folder_of(data, "office", "rescued"))
    ]
    columns = ("Flagged", "Warned of", "Flagged after six rescues", "Warned of after them")
    heading("An office's awkward mail", "Mail", "Messages", *columns)
    cases = {
        "Ordinary but awkward": ("deliver", {}),
        "Programs, forms and a forged colleague": ("flag", {}),
        "The chief's name from webmail": ("warn", {}),
        "The same, with the name protected": ("warn", PROTECTED),
    }
    for name, (folder, protected) in cases.items():
        messages = folder_of(data, "office", folder)
        before, after = (outcome(detector.for_site(protected_names=protected), messages) for detector in trained)
        row(name, len(messages), *before, *after)


def outcome(detector, messages):
    flagged = detector.decision_function(messages) > 0
    has_signs = np.array([bool(detector.recipe.site.signs(envelope)) for envelope in envelopes(messages)])
    return flagged.sum(), (has_signs & ~flagged).sum()


if __name__ == "__main__":
    given = options(__doc__, ("corpora", "office"))
    for part in given.only:
        globals()[part](given.data)
