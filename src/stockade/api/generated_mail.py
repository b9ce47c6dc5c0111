"""A small set of made-up mail for the demo. It is generated from word lists, and says nothing about real mail."""

import random

_OFFICE = """agenda meeting minutes draft review budget quarter schedule deadline project report slides notes
    lunch office team planning invoice contract release patch server backup ticket feedback summary proposal
    interview workshop training travel booking desk printer holiday calendar thursday tuesday morning
    afternoon colleague manager roadmap testing design estimate milestone spreadsheet handover""".split()
_SPAM = """winner prize lottery claim bonus casino jackpot pills discount cheap guarantee urgent million transfer
    inheritance beneficiary miracle exclusive offer limited free cash loan approved bitcoin profit unsubscribe
    congratulations selected reward luxury replica singles""".split()
_COMMON = "the and for with this that you your our please today now have will from are about more here can".split()


def generated_mail(count: int, spam: bool, seed: int) -> list[bytes]:
    """Make messages whose words come mostly from one class's list."""
    generator = random.Random(seed)
    messages = []
    for number in range(count):
        usual, other = (_SPAM, _OFFICE) if spam else (_OFFICE, _SPAM)
        words = generator.choices(usual, k=generator.randint(6, 18))
        words += generator.choices(other, k=generator.randint(0, 3))
        words += generator.choices(_COMMON, k=20)
        generator.shuffle(words)
        messages.append(
            f"From: sender{generator.randrange(99)}@example.org\nTo: you@example.com\nSubject: {' '.join(words[:2])}\n"
            f"Date: Mon, 6 Jan 2025 {number // 60 % 24:02}:{number % 60:02}:00 +0000\n\n{' '.join(words)}\n".encode()
        )
    return messages
