"""Made-up mail as one site would receive it, with the overlaps that make real mail hard.

Words follow Zipf's law and are shared between the classes. Shops write like spammers, spam comes through the mailing
list too, some of each class passes a backup MX, and headers, encodings and layouts vary by the sender's software.
"""

import base64
import email
import email.policy
import quopri
import random
import re
from email.utils import formatdate, getaddresses
from itertools import accumulate, product

RELAY = "198.51.100.7"
LIST_HOST = "192.0.2.40"
START = 1_750_000_000

_SYLLABLES = ["".join(pair) for pair in product("bdfgklmnprstvz", "aeiou")]
_WORDS = random.Random(0).sample(["".join(parts) for parts in product(_SYLLABLES, repeat=3)], 2600)
COMMON = "the and for you your with this that have from please today here our more".split() + _WORDS[:1200]
WORK = "meeting agenda draft review budget patch wrote thanks".split() + _WORDS[1200:1800]
TRADE = "order offer price account click payment free unsubscribe shipping save".split() + _WORDS[1800:2200]
SPAM = "winner prize lottery pills million urgent casino guarantee".split() + _WORDS[2200:]
COLLEAGUES = ["Pat Example", "Alice Sample", "Omar Placeholder", "Mei Specimen", "Jon Dummy"]
SHOPS = ["Ledgerly", "Bookwharf", "Cloudmeter", "Trainline", "Petalpost", *(word.title() for word in _WORDS[:20])]
_ENCODERS = {"base64": base64.encodebytes, "quoted-printable": quopri.encodestring}
_MAILERS = ["Thunderbird 128", "Apple Mail 16", "Microsoft Outlook 16", "mutt 2"]


def received(client, name="unknown", greeting=None, by="mx.corp.example", when=START):
    return (
        f"Received: from {greeting or name} ({name} [{client}])\n\tby {by} (Postfix) with ESMTPS id 4F1A2\n"
        f"\tfor <alex@corp.example>; {formatdate(when)}\n"
    )


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self._ranks = list(accumulate(1 / rank for rank in range(3, 1300)))

    def chance(self, share):
        return self.random.random() < share

    def words(self, count, *mix):
        """`mix` holds (list, share) pairs; the rest are common words."""
        found = []
        for words, share in (*mix, (COMMON, 1 - sum(share for _, share in mix))):
            found += self.random.choices(words, cum_weights=self._ranks[: len(words)], k=round(count * share))
        self.random.shuffle(found)
        return " ".join(found)

    def text(self, *mix):
        count = int(self.random.lognormvariate(4, 0.6)) + 10
        strength = self.random.uniform(0.4, 1.3)
        return self.words(count, *((words, share * strength) for words, share in mix))

    def address(self):
        return ".".join(map(str, [self.random.choice([23, 45, 77, 91, 185]), *self.random.sample(range(1, 255), 3)]))

    def message(self, when, hop, fields, text, link=None, html=False):
        """`hop` holds the arguments of `received` for the outside client."""
        route = received(*hop, when=when)
        if self.chance(0.15):
            route = received(RELAY, "backup.hosting.example", when=when) + received(
                *hop, "backup.hosting.example", when
            )
        domain = fields["From"].rpartition("@")[2].strip(">")
        encoding = self.random.choice(["8bit", "8bit", "quoted-printable", "base64"])
        fields = {
            "Date": formatdate(when),
            "To": self.random.choice(["alex@corp.example", "Alex <alex@corp.example>"]),
            "Message-ID": f"<{self.random.getrandbits(60):x}@{domain}>",
            "Content-Type": f"text/{'html' if html else 'plain'}; charset=utf-8",
            "Content-Transfer-Encoding": encoding,
        } | fields
        if html:
            anchor = f'<a href="{link}">click here</a>' if link else ""
            text = f"<html><body><p>{text}</p>{anchor}</body></html>"
        elif link:
            text += f"\n{link}"
        bounces = "lists.example" if "List-Post" in fields else domain
        head = f"Return-Path: <bounce@{bounces}>\n{route}" + "".join(
            f"{name}: {value}\n" for name, value in fields.items()
        )
        return f"{head}\n".encode() + _ENCODERS.get(encoding, bytes)(f"{text}\n".encode())

    def through_list(self, when, fields, text):
        fields |= {"List-Id": "<dev.lists.example>", "List-Post": "<mailto:dev@lists.example>", "Precedence": "list"}
        hop = (LIST_HOST, "mail.lists.example", None)
        return self.message(when, hop, fields, text, "https://lists.example/listinfo/dev")

    def ham(self, when):
        pick = self.random
        if self.chance(0.2):
            number = min(int(pick.expovariate(0.15)), len(SHOPS) - 1)
            shop = SHOPS[number]
            domain = f"{shop.lower()}.example"
            fields = {
                "From": f"{shop} <service@{domain}>",
                "Subject": self.words(4, (TRADE, 0.5)) + "!" * self.chance(0.3),
            }
            hop = (f"203.0.113.{number + 1}", f"mail.{domain}", None)
            text = self.text((TRADE, 0.3), (SPAM, 0.03))
            return self.message(
                when, hop, fields, text, f"https://www.{domain}/orders/{pick.randrange(999)}", html=True
            )
        fields = {"Subject": self.words(4, (WORK, 0.5)), "X-Mailer": pick.choice(_MAILERS)}
        if self.chance(0.5):
            fields["In-Reply-To"] = "<earlier@corp.example>"
        text = self.text((WORK, 0.3), (TRADE, 0.03), (SPAM, 0.01))
        if self.chance(0.3):
            name = pick.choice(COLLEAGUES)
            fields["From"] = f"{name} <{name.split()[0].lower()}@corp.example>"
            return self.message(when, ("10.0.0.9", "desk.corp.example", None), fields, text)
        number = int(pick.expovariate(0.03))
        domain = f"{_WORDS[300 + number]}.example"
        fields["From"] = f"{_WORDS[600 + number].title()} {_WORDS[900 + number].title()} <me@{domain}>"
        if self.chance(0.5):
            return self.through_list(when, fields, text)
        name = "unknown" if number % 9 == 0 else f"smtp.{domain}"
        return self.message(
            when, (f"45.{number % 250}.3.4", name, f"smtp.{domain}"), fields, text, html=self.chance(0.2)
        )

    def spam(self, when):
        pick = self.random
        domain = f"{pick.choice(_WORDS)}{pick.randrange(99)}.{pick.choice(['example', 'test', 'invalid'])}"
        mailbox = f"{pick.choice(_WORDS)}{pick.randrange(9999)}@{domain}"
        subject = self.words(5, (SPAM, 0.4), (TRADE, 0.2))
        fields = {
            "From": pick.choice(
                [mailbox, f'"{pick.choice(SPAM)}" <{mailbox}>', f"{pick.choice(SPAM).title()} <{mailbox}>"]
            ),
            "Subject": pick.choice(
                [
                    subject,
                    subject,
                    subject.upper() + "!",
                    f"{subject}      {pick.randrange(999)}",
                    f"[{subject[:16]}] now",
                ]
            ),
        }
        habits = {
            "To": "undisclosed-recipients:;" if self.chance(0.3) else "friend",
            "Reply-To": "claims@freemail.example",
            "X-Priority": "1",
            "X-Mailer": pick.choice([*_MAILERS, "MassSender 5"]),
            "Message-ID": f"<{pick.randrange(10**9)}$ab$cd@localhost>",
        }
        fields |= {name: value for name, value in habits.items() if self.chance(0.35)}
        text = self.text((SPAM, 0.25), (TRADE, 0.2), (WORK, 0.02)) + " $100 !!" * self.chance(0.3)
        if self.chance(0.08):
            return self.through_list(when, fields, text)
        client = self.address()
        name = pick.choice(["unknown", f"dsl-{client.replace('.', '-')}.isp.example", f"mail.{domain}"])
        link = pick.choice([f"http://{domain}/win/{pick.choice(SPAM)}?id=7", f"http://{self.address()}/claim", None])
        return self.message(
            when, (client, name, pick.choice([None, "pc", domain])), fields, text, link, self.chance(0.5)
        )


def site_mail(count, spam, seed):
    writer = _Writer(seed)
    write = writer.spam if spam else writer.ham
    return [write(START + 3600 * number) for number in range(count)]


def _texts(mail):
    return [part for part in mail.walk() if part.get_content_maintype() == "text"]


def cloned(receipt):
    """Copies of a receipt with its sender and its links swapped, in the ways that phishers choose a domain."""
    clones = []
    original = email.message_from_bytes(receipt, policy=email.policy.default)["From"].addresses[0]
    label, _, ending = original.domain.partition(".")
    senders = {
        f"notices-7.{ending}": original.display_name,
        f"{label}-billing.{ending}": f"{original.display_name} Support",
        f"{label[:-2]}{label[-1]}{label[-2]}.{ending}": "Customer Service",
        f"{label}.test": original.display_name,
    }
    for domain, name in senders.items():
        clone = email.message_from_bytes(
            receipt.replace(original.domain.encode(), domain.encode()), policy=email.policy.default
        )
        clone.replace_header("From", f"{name} <{original.username}@{domain}>")
        for part in _texts(clone):
            text = re.sub(r"(?<=://)[\w.-]+", domain, part.get_content())
            part.set_content(text, subtype=part.get_content_subtype())
        clones.append(clone.as_bytes())
    return clones


def reformatted(message):
    """One message in each transfer encoding, and with its To in each form."""
    forms = []
    for encoding, recipient in product(["8bit", "quoted-printable", "base64"], ["{}", "<{}>", "Alex Example <{}>"]):
        mail = email.message_from_bytes(message)
        for part in _texts(mail):
            content = part.get_payload(decode=True)
            part.set_payload(_ENCODERS.get(encoding, bytes)(content).decode("ascii", "surrogateescape"))
            del part["Content-Transfer-Encoding"]
            part["Content-Transfer-Encoding"] = encoding
        if "To" in mail:
            mail.replace_header("To", ", ".join(recipient.format(own) for _, own in getaddresses([str(mail["To"])])))
        forms.append(mail.as_bytes())
    return forms
