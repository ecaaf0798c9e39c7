import json
import re
import shutil
from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ucr.metrics import cdm as package
from ucr.metrics.cdm import CDM, V1_5, V1_6, NoTex, commands, tex
from ucr.metrics.cdm.colouring import Coloured, colour_tokens
from ucr.metrics.cdm.matching import score

needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason=f"CDM needs TeX: {tex.PACKAGES}")

COMMANDS = r"""
    \\ \frac \sqrt \left \right \middle \big \over \choose \text \text{ \mathrm \hat \limits \sum \sin \binom
    \begin{array} \begin{array}{c|l} \end{array} \begin{cases} \begin{pmatrix} \begin{gathered} \end{document}
    \begin{align*} \substack{ \operatorname \hspace{1em} \kern2pt \hline \pmod \not \bf \textdegree \alpha
    \input \def \catcode \csname \write18 \global ^^5c \( \)
"""
PIECES = [
    *"xy2+={}{}^_'&$[]()%#~ °中",
    *COMMANDS.split(),
]


@pytest.fixture(scope="module")
def cdm():
    return CDM()


@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_formula_is_rewritten_with_its_groups_closed_and_no_command_of_its_own(pieces):
    source = colour_tokens(" ".join(pieces)).source
    words = re.findall(r"\\[A-Za-z]+|\\.|.", source)
    for opener, closer in [("{", "}"), (r"\On", r"\Off"), (r"\left", r"\right"), (r"\begin", r"\end")]:
        assert words.count(opener) == words.count(closer)
    assert not {r"\input", r"\def", r"\catcode", r"\csname", r"\write", r"\global"} & set(words)
    assert "^^" not in source
    assert "{document}" not in source


def test_tokens_count_only_where_they_keep_their_place():
    line = [(letter, 40.0 * index, 0, 40.0 * index + 20, 20) for index, letter in enumerate("abcdefghij")]
    larger = [(name, *(2 * value + 5 for value in box)) for name, *box in line]
    broken = line[:5] + [(name, a - 200, b + 90, c - 200, d + 90) for name, a, b, c, d in line[5:]]
    astray = [*line[:9], ("j", 0, 300, 20, 320)]
    for matching in (V1_6, V1_5):
        scores = [score(line, other, matching) for other in (larger, broken, astray, line[:5], [])]
        assert scores == [1, 1, 0.9, 0.667, 0]


def test_without_tex_the_reason_is_given(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NoTex, match=r"pdflatex is not on the PATH.*texlive-latex-base"):
        CDM()


@needs_tex
@pytest.mark.slow
class TestWithTex:
    @pytest.mark.parametrize("name", ["demo", "roughened_md", "reference_md"])
    def test_agreement_with_the_official_scorer(self, cdm, shared_data, name):
        folder = shared_data / "omnidocbench"
        trace = json.loads((folder / f"traces/{name}_v1.6_matches.json").read_text())
        pages = [page["formula"] for page in trace.values() if page.get("formula")]
        found = [cdm([(row["gt_cdm"], row["pred_cdm"]) for row in rows]) for rows in pages]
        for rows, scores in zip(pages, found, strict=True):
            assert scores == pytest.approx([row["CDM"] for row in rows], abs=0.04)
        wanted = json.loads((folder / "expected.json").read_text())["sets"][name]["v1.6"]["summary"]
        assert fmean(map(fmean, found)) == pytest.approx(wanted["formula_cdm"], abs=0.002)

    def test_spellings_of_one_picture_score_one(self, cdm):
        pairs = [
            (r"\sin x \leq \dfrac12", r"\mathrm{sin}\,x \le {1 \over 2}"),
            (r"f''(x) \neq \varepsilon", r"f^{\prime\prime}\left(x\right) \not= \epsilon"),
            (r"\begin{pmatrix}a&b\\c&d\end{pmatrix}", r"\left(\begin{array}{cc}a&b\\c&d\end{array}\right)"),
            (r"\begin{cases}1&x>0\\0&\text{else}\end{cases}", r"\left\{\begin{array}{ll}1&x>0\\0&else"),
            (r"\binom{n}{k}, \ldots", r"{n \choose k}, \cdots"),
            (r"\text{速度} = s / t", "速度=s/t"),
        ]
        assert cdm(pairs) == [1] * len(pairs)
        assert cdm([("速度=v", "温度=v"), ("x+y", ""), (r"x+\upmu", "x+")]) == [0.75, 0, 0.8]

    def test_two_formulas_that_draw_nothing_agree_only_in_v16(self, cdm):
        pairs = [("", ""), (r"\quad", ""), ("", "x"), ("{" * 500, "")]
        assert (cdm(pairs), CDM(package.V1_5)(pairs)) == ([1, 1, 0, 0], [0, 0, 0, 0])

    def test_every_listed_command_is_drawn(self):
        names = {*commands.SYMBOLS, *commands.TEXT_SYMBOLS, *commands.DELIMITERS, r"\boxplus"}
        names |= {*commands.MARKS, *commands.WRAPPERS, *commands.SWITCHES, *commands.TEXT}
        formulas = [f"{name}{{x}}{{y}}" for name in sorted(names)]
        coloured = [colour_tokens(formula) for formula in formulas if "phantom" not in formula]
        pages = tex.typeset(tex.find_tex(), coloured)
        assert [c.tokens for c, page in zip(coloured, pages, strict=True) if len(page) != len(c.tokens)] == []

    def test_a_batch_gives_what_each_formula_gives_alone(self, cdm):
        rng = Random(0)
        formulas = [" ".join(rng.choices(PIECES, k=12)) for _ in range(300)]
        together = cdm.render(formulas)
        assert len(together) == len(formulas), cdm.failures
        for formula in formulas[::40]:
            assert cdm.render([formula]) == {formula: together[formula]}

    def test_a_formula_that_fails_scores_zero_and_spoils_no_other(self):
        cdm = CDM(seconds=2)
        slow = r"\overrightarrow{" * 20 + "x"  # TeX sets each level in four sizes
        predictions = ["a+b", slow, "{" * 500, "x" * 6000, "a+c"]
        assert cdm([("a+b", prediction) for prediction in predictions]) == [1, 0, 0, 0, 0.667]
        assert set(cdm.failures) == set(predictions[1:-1])
        assert cdm.failures[slow] == "TeX took more than 2 s"

    def test_tex_neither_reads_outside_its_folder_nor_runs_commands(self, cdm, tmp_path):
        (tmp_path / "other.tex").write_text("abcdefgh")
        (glyphs,) = cdm.render([rf"\input{{{tmp_path}/other}}"]).values()
        assert "".join(glyph[0] for glyph in glyphs).endswith("/other")
        # The second guard, with the rewriting left out.
        with pytest.raises(tex.Failed, match="LaTeX Error: File"):
            tex.typeset(tex.find_tex(), [Coloured(rf"\input{{{tmp_path}/other}}", (), False)])
        _, log = tex.run_tex(
            tex.find_tex(),
            tex.PREAMBLE + r"\begin{document}\typeout{SHELL \the\pdfshellescape}x\end{document}",
            30,
        )
        assert "SHELL 0" in log

    def test_renderings_are_cached(self, tmp_path, monkeypatch):
        cdm, pair = CDM(cache=tmp_path), [("a+b", "a-b")]
        assert cdm(pair) == [0.667]
        first, _ = tmp_path.glob("*/*.json")
        first.write_text("[damaged")
        assert cdm(pair) == [0.667]
        monkeypatch.setattr(package, "typeset", None)
        assert cdm(pair) == [0.667]

    def test_the_known_pair_notices_a_tex_that_draws_no_colour(self, monkeypatch):
        monkeypatch.setattr(tex, "PREAMBLE", tex.PREAMBLE + r"\def\On#1{}\def\Off{}")
        with pytest.raises(NoTex, match=r"it scores 1\.0 and not 0\.9"):
            CDM()
