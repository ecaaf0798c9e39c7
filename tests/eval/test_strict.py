"""The strict rules: form costs nothing, and every wrong character costs."""

import unicodedata
from random import Random
from textwrap import fill

import pytest
from rapidfuzz.distance import Levenshtein

from eval.strict import align, read_items, score_items
from eval.strict.latex import drawn
from eval.strict.stream import Stream

PIPES = "| Time | Dose |\n|---|---|\n| 10:30 | -2.5 |\n"
HTML = "<table><tr><td>Time</td><td>Dose</td></tr><tr><td>10:30</td><td>-2.5</td></tr></table>"
LATEX = r"\begin{table}[h]\centering\begin{tabular}{l}a\end{tabular}%s\label{t}\end{table}"
FIRST = "The committee met on a Tuesday, and agreed to nothing at all."
SECOND = "Rain fell over the northern provinces for most of that week."
THIRD = "Nobody could say where the minutes had gone afterwards."


def metrics(reference, prediction):
    return score_items(read_items(reference), read_items(prediction)).metrics


def is_perfect(found):
    best = {key: 100 if key == "overall" else int("teds" in key) for key in found}
    return found == best


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (PIPES, HTML),
        (PIPES.replace("\n", " \r\n"), f"<html><body>{HTML.replace('td>', 'th>')}</body></html>"),
        (PIPES, "\\begin{tabular}{l|r}\\hline Time & Dose \\\\ 10:30 & $-2.5$ \\\\\\hline\\end{tabular}"),
        ("| a | b |\n|-|-|\n| **c** | |", "<table><tr><td>a<td>b<tr><td><b>c</b></table>"),
        ("| x² | a<br>b |\n|-|-|", "<table><tr><td>x<sup>2</sup></td><td>a b</td></tr></table>"),
        (HTML, HTML.replace("</tr><tr>", "</tr></table>\n\n<table><tr>")),
        ("Café Müller 한국어", unicodedata.normalize("NFD", "Café Müller 한국어")),
        ("“ﬁne” – it’s −5 µm…", '"fine" - it\'s -5 μm...'),
        ("速度为5米，很快。", "速度为 5 米,\n\n很 快。"),
        ("2.5 mg ( daily ) , then", "2.5mg (daily), then"),
        ("an example of well-known", "an exam-\nple of well-\nknown"),
        ("- one\n- 2 more", "• one\n• 2 more"),
        ("* 5 apples", "5 apples"),
        ("**注意：**文字", "注意:文字"),
        ("#\xa0A\xa0title", "# A title"),
        ("a - b", "a\n- b"),
        ("**bold** and _it_ and `code` [link](http://x.org)", "bold and it and code link"),
        ("Text ![a cat](cat.png)", "<!-- image -->\n\nText ![](data:image/png;base64,AAAA)"),
        ("R&D costs $5 or $6", "R&amp;D costs \\$5 or \\$6"),
        ("H₂O, x² and α ≤ ½", r"$\mathrm{H_{2}O}$, x<sup>2</sup> and \(\alpha \le \frac{1}{2}\)"),
        ("$$a+b$$", "\\[\na + b\n\\]"),
        ("so\n\n$$a+b$$\n\nholds", "so $a+b$ holds"),
        ("$$a=1 \\tag{3}$$", "\\begin{equation}a = 1\\end{equation}\n\n(3)"),
        ("one\ftwo", "```markdown\none\n\n{1}" + "-" * 48 + "\n\ntwo\n```"),
        ("", " \n"),
        ("so sin x for x in (1, 2)", r"so $\sin x \text{ for } x \text{ in } (1,2)$"),
        ("| a b | c |\n|-|-|", r"\begin{tabular}{ll}\begin{tabular}{c}a\\b\end{tabular} & c\end{tabular}"),
        ("| a |\n|-|\n| b |\n\n$$x$$", "\\begin{tabular}{l}a\\\\[2pt]b\\end{tabular}\n\n\\[x\\]"),
        ("1 ½ cups", r"$1\frac12$ cups"),
        ("It cost $1,200 then", r"It cost $\$ 1,200$ then"),
        ("a\u202bb\u202c", "ab"),
        (
            "# An example\n\n| well-known example |\n|-|",
            "# An exam- ple\n\n| well-<br>known exam-<br>ple |\n|-|",
        ),
        ("| a |\n|-|\n\nDoses in m²", LATEX % r"\caption{\textbf{Doses} in $m^{2}$}"),
    ],
)
def test_form_costs_nothing(a, b):
    assert is_perfect(metrics(a, b)) and is_perfect(metrics(b, a))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("2.5 mg", "25 mg"),
        ("at -20 degrees", "at 20 degrees"),
        ("-20 degrees", "- 20 degrees"),
        ("1 5", "15"),
        ("1\n\n5", "15"),
        ("1\n- 5", "15"),
        ("1,500", "1.500"),
        ("1. 5 times", "1.5 times"),
        ("p of .05", "p of 05"),
        ("10²", "102"),
        ("$x^{10}$", "$x^10$ 1"),
        ("$$x = -1$$", "$$x = 1$$"),
        ("1. a\n5. b", "1. a\n2. b"),
        ("1 5 or 1. 5", "$15$ or $1.5$"),
        ("-$5", "$5"),
        ("-$5", "- $5"),
        ("| − $5 |\n|-|", "| $5 |\n|-|"),
        (r"$\begin{pmatrix}1&.5\end{pmatrix}$", r"$\begin{pmatrix}1&5\end{pmatrix}$"),
        (LATEX % "Note: 5 mg", LATEX % "Note: 7 mg"),
        (LATEX % r"\begin{tabular}{l}5\end{tabular}", LATEX % r"\begin{tabular}{l}7\end{tabular}"),
        (PIPES, PIPES.replace("10:30", "99:99")),
        (PIPES, PIPES.replace("-2.5 |", "-2.5 | 7 |")),
    ],
)
def test_a_wrong_number_costs(a, b):
    for found in (metrics(a, b), metrics(b, a)):
        assert found["overall"] < 100 and found["number_error_rate"] > 0


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("the rapist", "therapist"),
        ("Polish", "polish"),
        ("km/t", "km"),
        ("a < b", "a > b"),
        ("well-known", "wellknown"),
        ("é", "e"),
        ("Yes, sir", "Yes sir"),
        (r"$a \leftarrow b$", r"$a \rightarrow b$"),
        ("$$x_{c}$$", "$$x$$"),
        ("$$X$$", "$$x$$"),
        (r"$\mathbb{R}$", "$R$"),
        (r"$$\frac{a+b}{c}$$", r"$$a+\frac{b}{c}$$"),
        (r"$$\begin{pmatrix}a&b\\c&d\end{pmatrix}$$", r"$$\begin{pmatrix}a&b&c&d\end{pmatrix}$$"),
        ("| a | b |\n|-|-|\n| | c |", "| a | b |\n|-|-|\n| c | |"),
        (r"$\begin{pmatrix}1&-2\end{pmatrix}$", r"$\begin{pmatrix}1-2\end{pmatrix}$"),
        (r"$\begin{pmatrix}1&&x\end{pmatrix}$", r"$\begin{pmatrix}1&x&\end{pmatrix}$"),
        (r"$a\sqrt[3]{x}$", r"$a^3\sqrt{x}$"),
        ("x- y = 2", "xy = 2"),
        ("| + ve |\n|-|", "| - ve |\n|-|"),
        ("```\n- a\n```", "```\n+ a\n```"),
        (PIPES, "Time Dose 10:30 -2.5"),
        (FIRST, f"{FIRST}\n\n{FIRST}"),
        (FIRST, f"{FIRST}\n\n$$x$$"),
    ],
)
def test_any_other_difference_costs(a, b):
    assert metrics(a, b)["overall"] < 100 and metrics(b, a)["overall"] < 100


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (r"\left( x_a^b \right) \leq \dfrac12", r"(x^{b}_{a})\le{1\over 2}"),
        (r"f''(x) \neq 90^\circ", r"f^{\prime\prime}(x) \not= 90°"),
        (
            r"\begin{bmatrix}1&2\\3&4\end{bmatrix}",
            r"\left[\begin{array}{cc}1 & 2 \\ 3 & 4\\\end{array}\right]",
        ),
        (
            r"\begin{cases}1&x>0\\0&\text{ else}\end{cases}",
            r"\left\{\begin{array}{ll}1&x>0\\0&else\end{array}\right.",
        ),
        (r"\sin x \, \mathrm{d}x, \ldots", r"\operatorname{sin}x dx,\cdots"),
        (r"\begin{aligned}a&=1 2\\&=c\end{aligned}", "a=12=c"),
        (r"\varSigma \upmu", r"\Sigma \mu"),
    ],
)
def test_spellings_of_one_formula(a, b):
    assert is_perfect(metrics(f"$${a}$$", f"$${b}$$"))


def test_any_latex_is_read():
    rng = Random(0)
    tokens = r"{ } ^ _ ' & \\ \frac \sqrt [ ] \text $ \over \left \hat \mathbb \ x 1 \url "
    tokens += r"\begin{array} \end{array}"
    for _ in range(500):
        assert isinstance(drawn("".join(rng.choices(tokens.split(), k=12))), str)
    assert drawn("{" * 5000 + "x").endswith("x")


def test_the_figures_of_known_errors():
    assert metrics("take 2.5 mg", "take 25 mg")["text_edit"] == pytest.approx(1 / len("take2.5mg"))
    assert metrics("1, 2, 3 and 4", "1, 2, 8 and 4")["number_error_rate"] == 1 / 4
    wrong = metrics(PIPES, PIPES.replace("10:30", "99:99"))
    assert (wrong["table_teds"], wrong["table_teds_s"]) == (pytest.approx(1 - 0.8 / 6), 1)
    assert metrics(PIPES, f"{PIPES}\n{FIRST}\n\n| x | y |\n|-|-|")["table_teds"] == 0.5
    assert metrics("# A\n\n## B", "# A\n\nB")["heading_teds"] == 0.5
    invented = metrics(FIRST, "\n\n".join([FIRST, *(f"{SECOND} {n}" for n in range(200))]))
    assert invented["text_edit"] > 0.99 and invented["overall"] < 1
    assert metrics("", FIRST) == {"overall": 0, "text_edit": 1}
    worst = {"overall": 0, "table_teds": 0, "table_teds_s": 0, "heading_teds": 0}
    found = metrics(f"# A\n\n- {FIRST}\n\n{PIPES}\n$$x$$", "")
    assert found == dict.fromkeys(found, 1) | worst


def test_a_gap_is_charged_to_its_own_block_though_the_next_begins_alike():
    whole, less = f"{FIRST}\n\nTime flies.\n\n{PIPES}", f"{FIRST}\n\n{PIPES}"
    assert metrics(whole, less)["table_edit"] == metrics(less, whole)["table_edit"] == 0


def test_a_block_out_of_order_keeps_its_text_and_earns_half():
    found = metrics(f"{FIRST}\n\n{SECOND}\n\n{THIRD}", f"{FIRST} {THIRD} {SECOND}")
    assert (found["text_edit"], found["reading_order_edit"]) == (0, 2 / 3)
    assert found["overall"] == pytest.approx(100 - 50 / 3, abs=1.5)
    assert metrics(f"Notes\n\n{FIRST}", f"{FIRST}\n\nNotes")["text_edit"] == 0


def document(rng):
    """Blocks as kinds and contents."""

    def word():
        if rng.random() < 0.15:
            return rng.choice(["", "-"]) + f"{rng.random() * 100:.{rng.randrange(3)}f}"
        return "".join(rng.choices("abcdefghéüñ", k=rng.randint(2, 8))) + rng.choice(["", "", "", ",", ";"])

    def words(most):
        return ["so", *(word() for _ in range(rng.randint(2, most)))]

    makers = {
        "text": lambda: words(40),
        "title": lambda: words(4),
        "list": lambda: [words(6) for _ in range(3)],
        "table": lambda: [[word() for _ in range(3)] for _ in range(rng.randint(2, 4))],
        "formula": lambda: [rng.choice("xyz"), "=", str(rng.randrange(999)), "+", rng.choice("abc")],
    }
    return [(kind, makers[kind]()) for kind in ["text", *rng.choices(list(makers), [5, 1, 1, 1, 1], k=8)]]


def written(blocks, rng):
    """In a form that is drawn anew each time."""

    def prose(words):
        marks = (rng.choice(["", "", "", "**", "*"]) if word.isalpha() else "" for word in words)
        return " ".join(mark + word + mark for mark, word in zip(marks, words, strict=True))

    parts = []
    for kind, content in blocks:
        if kind == "text":
            lines = fill(prose(content), rng.randint(30, 90), break_on_hyphens=False).split("\n")
            parts.append("".join(line + rng.choice(["\n", " \n", "  \n", "\n\n", "  "]) for line in lines))
        elif kind == "title":
            parts.append(rng.choice(["## {}", "{}\n---", "<h2>{}</h2>"]).format(" ".join(content)))
        elif kind == "list":
            bullet = rng.choice("-*+•")
            parts.append("\n".join(f"{bullet} {prose(item)}" for item in content))
        elif kind == "formula":
            parts.append(
                rng.choice(["$${}$$", "\\[ {} \\]", "$$\n{}\n$$"]).format(rng.choice(["", " "]).join(content))
            )
        elif rng.random() < 0.5:
            rows = [f"| {' | '.join(row)} |" for row in content]
            parts.append("\n".join([rows[0], "|:--|---|--:|", *rows[1:]]))
        else:
            rows = ("".join(f"<td> {cell}</td>" for cell in row) for row in content)
            parts.append("<table>\n" + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table>")
    text = "\n\n".join(parts).replace("\n", rng.choice(["\n", "\r\n"]))
    return unicodedata.normalize(rng.choice(["NFC", "NFD"]), text)


def damaged(blocks, rng):
    """With one character replaced, dropped or added."""
    number = rng.randrange(len(blocks))
    kind, content = blocks[number]
    rows = [list(row) for row in content] if kind in ("list", "table") else [list(content)]
    row = rng.choice(rows)
    index = rng.randrange(len(row))
    word, at, new = row[index], rng.randrange(len(row[index])), rng.choice("QZ?!%")
    choices = [word[:at] + new + word[at + 1 :], word[:at] + new + word[at:]]
    row[index] = rng.choice(choices + [word[:at] + word[at + 1 :]] * (len(word) > 2))
    return [*blocks[:number], (kind, rows if kind in ("list", "table") else row), *blocks[number + 1 :]]


@pytest.mark.parametrize("seed", range(40))
def test_no_form_costs_and_one_character_does_whatever_the_form(seed):
    rng = Random(seed)
    blocks = document(rng)
    reference = written(blocks, rng)
    assert is_perfect(metrics(reference, written(blocks, rng)))
    wrong = damaged(blocks, rng)
    scores = [score_items(read_items(reference), read_items(written(wrong, rng))) for _ in range(2)]
    # A space may come to count beside the character, or cease to.
    assert 1 <= sum(pair.edits for pair in scores[0].pairs) <= 2 and scores[0].metrics["overall"] < 100
    assert scores[0].metrics == pytest.approx(scores[1].metrics)


@pytest.mark.parametrize("seed", range(20))
def test_blocks_in_any_order_cost_no_text(seed):
    rng = Random(seed)
    blocks = [block for block in document(rng) if block[0] == "text"]
    shuffled = rng.sample(blocks, len(blocks))
    found = metrics(*("\n\n".join(" ".join(words) for _, words in side) for side in (blocks, shuffled)))
    assert found["text_edit"] == 0
    assert (found["overall"] < 100) == (found["reading_order_edit"] > 0) == (shuffled != blocks)


def edits(a, b):
    found = align.align(Stream.of([a]), Stream.of([b]))
    paired = found.partners[found.partners >= 0]
    assert (paired[1:] > paired[:-1]).all()
    return int((~found.equal).sum()) + len(b) - len(paired), found.approximated


@pytest.mark.parametrize("seed", range(20))
def test_the_alignment_costs_about_what_levenshtein_says(seed):
    rng = Random(seed)
    a = "".join(rng.choices("abcdefghij", k=3000))
    b = "".join(rng.choice(["", "x", c + "y"]) if rng.random() < seed / 60 else c for c in a)
    b = b[:1000] + b[1000 + 20 * seed :] + b[-50:] * seed
    assert Levenshtein.distance(a, b) <= edits(a, b)[0] <= 1.05 * Levenshtein.distance(a, b)


def test_a_gap_past_the_limit_is_cut_unless_its_sides_are_alike(monkeypatch):
    monkeypatch.setattr(align, "MAX_CELLS", 10_000)
    assert edits("abc" * 500, "abc" * 200 + "x" + "abc" * 300) == (1, 0)
    assert edits("abc" * 500, "xy" * 1000) == (2000, 1)
