"""Which language a text is in, told by its script or by its commonest words.

A word of a language that only spam was written in looks like evidence, and is none. Knowing the language lets a model
allow for that. Saved models depend on these lists, so a language is only ever added.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, filterfalse

LEAST_WORDS = 3  # of a language's list
LEAST_SHARE = 0.04  # of the text's distinct words, counted up to `MOST_WORDS`
MOST_WORDS = 150
SCRIPT_SHARE = 0.25  # of the distinct words. Many Greek and Cyrillic ones are read as the Latin that they look like
SAMPLED_WORDS = 20

# Without accents, as the reader gives them, and without those that are everyday English words too.
_COMMONEST = {
    "English": "the and you that this with have are your from not be it of to",
    "German": """der die das und ist nicht ich sie wir ihr ein eine einen mit fur auf den dem des zu von im auch noch
        wenn wie sich es bitte haben habe wird sind bei nach aus oder aber uns ihnen mir dir bis zum zur dass kann""",
    "Dutch": """de het een en van ik je jij wij we niet dat die op te voor met zijn er aan ook als maar bij naar uw om
        nog wel heb hebben wordt kan kunnen deze dit graag ons mij zo uit""",
    "Swedish": """och att det som ar pa jag vi du en ett inte har med av den till om kan ska fran eller nar vid sa hej
        var ni mig dig ocksa efter""",
    "Danish or Norwegian": """og det som er pa jeg vi du en et ikke har med af av den til om kan skal fra eller nar ved
        sa hej hei vil mig meg dig deg ogsa der hvis""",
    "French": """le la les de des du un une et est que qui dans pour pas sur avec vous nous je tu il ce cette au aux en
        ne se votre vos mais ou sont bien merci qu par tout tous ma""",
    "Spanish": """el la los las de del un una que en es por para con se su sus al lo le te mi como pero muy mas esta
        este si ya hay cuando porque todos todo sobre hola gracias nos""",
    "Portuguese": """de da das dos os um uma que em na nos nao para por com se seu sua ao mais como mas muito esta este
        isso voce eu ja ou foi sao tem ser ter pelo pela obrigado""",
    "Italian": """il la le lo gli di del della un una che non per con si ti mi ci da al alla nel nella sono ho ha come
        ma anche piu se questo questa tutto grazie ciao perche dei delle""",
    "Romanian": """si de la cu pe un nu este sunt ca sa se din pentru mai dar ce cel va au fost acest aceasta daca sau
        foarte te lui""",
    "Polish": """nie sie na jest ze od po za co jak ale czy juz dla oraz przez tak tym tego jesli bardzo ja mnie pan
        pani bedzie wiec tylko ktory ktore jestem prosze pozdrawiam""",
    "Czech or Slovak": """se sa na je ze od po za co jak ako ale nebo alebo uz pro pre tak jsem som jsou bude by byl bol
        ktery ktere take jako vam vas prosim dekuji kdyz""",
    "Croatian or Slovene": """je se na da za su sam od ne sto kao ali ili ce biti bi sa po iz koji koja ovo samo vam
        smo ste hvala ako kako tudi lahko""",
    "Hungarian": """az es hogy nem egy meg ha de csak mar volt van vagy lesz kell ez ezt azt fel el ki mint majd nagyon
        lehet minden koszonom szia""",
    "Finnish": """ja ei etta se oli ovat olen han mina sina mutta kun jos niin myos tai kuin voi ole nyt sen tama joka
        vain viela kanssa kiitos hei""",
    "Turkish": """ve bir bu da de icin ile cok ne mi mu misin ben sen biz siz ama daha gibi kadar sonra olarak olan var
        yok en cunku lutfen merhaba tesekkurler degil""",
    "Indonesian or Malay": """yang dan di ini itu dengan untuk tidak dari ke pada saya anda kami kita akan ada juga
        sudah atau bisa dalam adalah terima kasih""",
    "Vietnamese": """va cua la co khong duoc cho cac nhung mot nay voi trong toi ban anh em chung se da de khi thi nguoi
        cam""",
}
# By the first word of a letter's name in Unicode.
_SCRIPTS = {
    "CJK": "Chinese",
    "HIRAGANA": "Japanese",
    "KATAKANA": "Japanese",
    "HANGUL": "Korean",
    **{name.upper(): name for name in "Arabic Cyrillic Devanagari Greek Hebrew Thai".split()},
}
_OTHER_SCRIPT = "another script"
_ASCII = bytes(range(128))

LANGUAGE_TOKENS = tuple(sorted("language:" + name for name in {*_COMMONEST, *_SCRIPTS.values(), _OTHER_SCRIPT}))
LANGUAGES_OF: dict[str, list[str]] = defaultdict(list)
for _language, _words in _COMMONEST.items():
    for _word in _words.split():
        LANGUAGES_OF[_word].append(_language)


def language_tokens(lines: bytes, n_words: int, words: Iterable[str]) -> list[str]:
    """One token, or none if the text is in no clear language, as a list of products or nonsense is not.

    `lines` holds its `n_words` distinct words, and `words` at least those of them that are in `LANGUAGES_OF`.
    """
    if not lines.isascii():
        others = list(filterfalse(bytes.isascii, lines.split()))
        if len(others) > SCRIPT_SHARE * n_words:
            return ["language:" + _script_of(others[:SAMPLED_WORDS])]
    found = list(chain.from_iterable(filter(None, map(LANGUAGES_OF.get, words))))
    if len(found) < LEAST_WORDS:
        return []
    language = max(sorted(set(found)), key=found.count)
    is_clear = found.count(language) >= max(LEAST_WORDS, LEAST_SHARE * min(n_words, MOST_WORDS))
    return ["language:" + language] if is_clear else []


def commonest_words(tokens: Iterable[str]) -> set[str]:
    """The words by which the languages of these tokens are told. A script has none."""
    return {word for token in tokens for word in _COMMONEST.get(token.removeprefix("language:"), "").split()}


def _script_of(words: list[bytes]) -> str:
    letters = b"".join(words).translate(None, _ASCII).decode(errors="ignore")[: 4 * SAMPLED_WORDS]
    names = (unicodedata.name(letter, "").partition(" ")[0] for letter in letters)
    scripts = Counter(_SCRIPTS.get(name, _OTHER_SCRIPT) for name in names)
    return max(scripts, key=scripts.__getitem__, default=_OTHER_SCRIPT)
