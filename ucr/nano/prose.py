"""Seeded text that a model cannot guess, so that it has to read: common words, coined words and numbers."""

import string
from random import Random

COMMON_WORDS = """
a about above across after again air all along also always an and animal answer any are area around as
ask at back base be because been before began begin below best between big bird black blue boat body book
both box bring build but by call came can car care carry cause centre change check city class clear close
cold colour come common could country course cover cross cut dark day deep did differ do does done door
down draw drive dry during each early earth east end enough even ever every example eye face fact fall far
farm fast few field figure fill final find fire first fish five follow food foot for force form found four
free friend from front full game gave get give go gold good got great green ground group grow had half
hand happen hard has have head hear heat help here high hold home horse hot hour house how idea if in inch
index into is island it job join just keep key kind king know land large last late lay lead learn leave
left less letter life light like line list little live long look low machine made main make many map mark
may mean measure might mile mind minute money moon more most mountain move much music must name near need
never new next night north not note nothing now number object ocean of off often old on once only open or
order other our out over own page paper part pass pattern people picture piece place plain plan plant play
point port power press problem product pull put question quick quiet quite rain reach read ready real
record red rest right river road rock room round rule run said same saw say school science sea second see
seem serve set several shape ship short should show side simple since six size slow small snow so some
song soon sound south space special spell stand star start state stay step still stop story street strong
study such sun sure surface system table tail take talk teach tell ten test than that the their them then
there these they thing think this those though three through time to together told too took top toward
town travel tree true try turn two under unit until up upon us use usual value very voice wait walk want
warm was watch water wave way we week weight well went were west what wheel when where which while white
who whole why wide will wind with wonder wood word work world would write year yellow yes yet young zero
zone
""".split()  # noqa: SIM905

VOWELS = "aeiouy"
CONSONANTS = "".join(letter for letter in string.ascii_lowercase if letter not in VOWELS)
ENCLOSURES = ("({})", '"{}"', "'{}'", "{},", "{},", "{},", "{};", "{}:")


def word(rng: Random) -> str:
    """Draw one word, number or code of at most 12 characters."""
    kind = rng.random()
    if kind < 0.45:
        return rng.choice(COMMON_WORDS)
    if kind < 0.85:
        return _coined(rng)
    if kind < 0.93:
        form = rng.choice(("{0}", "{0}", "{0}.{1}", "{1}%", "${0}", "{1}/{0}", "#{0}", "{0}+{1}"))
        return form.format(rng.randrange(10 ** rng.randint(1, 4)), rng.randrange(100))
    letters = "".join(rng.choices(string.ascii_uppercase, k=rng.randint(2, 4)))
    return rng.choice((letters, f"{letters}-{rng.randrange(100)}"))


def _coined(rng: Random) -> str:
    letters = [rng.choice(VOWELS if rng.random() < 0.35 else CONSONANTS)]
    for _ in range(rng.randint(2, 7)):
        vowel_chance = 0.2 if letters[-1] in VOWELS else 0.7
        letters.append(rng.choice(VOWELS if rng.random() < vowel_chance else CONSONANTS))
    return "".join(letters)


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def title(rng: Random, length: int) -> str:
    """Draw capitalised words, of at most `length` characters (12 or more) in all."""
    text = _capitalised(word(rng))
    while len(longer := f"{text} {_capitalised(word(rng))}") <= length:
        text = longer
    return text


def paragraph(rng: Random, length: int) -> str:
    """Draw sentences of at least `length` characters in all."""
    text, opens_sentence = "", True
    while True:
        item = word(rng)
        if opens_sentence or rng.random() < 0.08:
            item = _capitalised(item)
        is_last = len(text) + len(item) >= length
        opens_sentence = is_last or rng.random() < 0.1
        if opens_sentence:
            item += rng.choice("....?!")
        elif rng.random() < 0.12:
            item = rng.choice(ENCLOSURES).format(item)
        if is_last:
            return text + item
        text += item + " "
