"""Score a folder of predictions: the metrics of each document, and those of long outputs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from eval import long
from eval.benches import Case, Suite
from eval.cache import cache_folder
from eval.scorer import Profile, Rules, UnitScore, add_cdm, score_unit
from eval.scorer.profiles import FORMULA
from eval.scorer.records import INVENTED
from eval.scoring import clean_markdown, predicted_markdown, read_prediction
from ucr.console import progress_bar
from ucr.errors import InputError
from ucr.metrics import edit_distance
from ucr.runtime.workers import in_order

log = logging.getLogger(__name__)

CONTENT = ("text", "formula", "table")


@dataclass(frozen=True)
class CaseResult:
    case: Case
    score: UnitScore  # its totals include those of `eval.long`
    details: dict[str, Any]  # what metrics.json says of the document besides its scores


def score_texts(case: Case, rules: Rules, texts: Sequence[str]) -> UnitScore:
    if case.score:
        return case.score(*texts)
    assert isinstance(rules, Profile)
    return score_unit(case.unit, texts[0] if texts else "", rules)


def score_case(predicted: tuple[Case, list[Path]], rules: Rules) -> CaseResult:
    """Score a case against its prediction files. A case without any is scored as empty."""
    case, paths = predicted
    texts = [predicted_markdown(path) for path in paths]
    text, parsed, foreign = texts[0] if texts else "", None, None
    try:
        parsed = read_prediction(paths[0].parent, paths[0].stem) if paths else None
    except InputError as error:  # other parsers leave JSON files too
        foreign = str(error)
    score, style = score_texts(case, rules, texts), None
    if "overall" in score.totals and paths and (clean := clean_markdown(paths[0], text, parsed)) is not None:
        # The official style keeps running headers and escapes nothing. Neither is the model's mistake.
        styles = {"official": score, "clean": score_texts(case, rules, [clean])}
        style, score = max(styles.items(), key=lambda scored: scored[1].totals["overall"])

    content = long.page_edits(
        (x for x in score.pairs if x.category != INVENTED), case.pages, CONTENT, long.UNRELATED
    )
    lost = long.lost_pages(content, parsed)
    loops = long.looping_pages(text, parsed, "".join(block.content for block in case.unit.blocks), case.pages)
    measured = {f"distinct_{n}": long.distinct(text, n) for n in long.NGRAMS}
    measured["early_stop_rate"] = long.stops_early(content, lost)
    measured["plain_edit"] = None if case.markdown is None else edit_distance(text, case.markdown)
    measured |= {name: measure(text) for name, measure in case.metrics.items()}
    totals = {name: (float(value), 1) for name, value in measured.items() if value is not None}
    totals["loop_rate"] = (loops, case.pages)
    located = parsed is not None or any(edit is not None for edit in content)
    if located:
        totals["lost_page_rate"] = (len(lost), case.pages)

    details: dict[str, Any] = {
        "missing": not paths,
        "pages_in": case.pages,
        "pages_out": None,
        "incomplete_pages": None,
        "lost_pages": lost if located else None,
        "page_edits": long.page_edits(score.pairs, case.pages, ["text"]),
        "stats": None,
    }
    if style:
        details["style"] = style
    if score.failed_tests:
        details["failed_tests"] = score.failed_tests
    if parsed is not None:
        complete = {page.number for page in parsed.pages if page.status == "ok"}
        details["pages_out"] = sum(page.is_written for page in parsed.pages)
        details["incomplete_pages"] = [n for n in range(1, case.pages + 1) if n not in complete]
        details["stats"] = parsed.stats
    elif foreign:
        details["unread_json"] = foreign
    return CaseResult(case, replace(score, totals=score.totals | totals), details)


def score_cases(cases: Sequence[tuple[Case, list[Path]]], rules: Rules, workers: int) -> list[CaseResult]:
    results = []
    work = partial(score_case, rules=rules)
    with progress_bar() as bar:
        task = bar.add_task("scoring", total=len(cases), note="documents" if rules.documents else "pages")
        for result in in_order(work, cases, workers if workers > 1 else 0):
            results.append(result)
            bar.advance(task)
    if unread := [result.details["unread_json"] for result in results if "unread_json" in result.details]:
        log.warning(
            "%d predictions are scored by their Markdown alone. The first: %s", len(unread), unread[0]
        )
    return results


class Formulas:
    """Computes a suite's CDM, or holds the reason why it cannot. TeX is checked before any model runs."""

    def __init__(self, suite: Suite, wanted: bool) -> None:
        self.profile, self.cdm = suite.profile, None
        self.absent: str | None = None
        if not any(block.category == FORMULA for case in suite.cases for block in case.unit.blocks):
            return
        if not wanted:
            self.absent = "bench.cdm=false"
            return
        from ucr.metrics.cdm import CDM, V1_5, V1_6, NoTex

        try:
            is_revised = isinstance(suite.profile, Profile) and suite.profile.revised
            self.cdm = CDM(V1_6 if is_revised else V1_5, cache_folder("cdm"))
        except NoTex as error:
            self._give_up(error)

    @property
    def failures(self) -> dict[str, str]:
        return self.cdm.failures if self.cdm else {}

    def add_to(self, results: list[CaseResult]) -> list[CaseResult]:
        if self.cdm is None:
            return results
        from ucr.metrics.cdm import NoTex

        try:
            with progress_bar() as bar:
                task = bar.add_task("CDM", total=None, note="formulas")
                cdm = partial(
                    self.cdm if isinstance(self.profile, Profile) else partial(_sparing_equal, self.cdm),
                    on_progress=lambda n, total: bar.update(task, completed=n, total=total),
                )
                scores = add_cdm([result.score for result in results], self.profile, cdm)
        except NoTex as error:  # the Chinese fonts are checked only once a formula needs them
            self._give_up(error)
            return results
        return [replace(result, score=score) for result, score in zip(results, scores, strict=True)]

    def _give_up(self, error: Exception) -> None:
        self.cdm, self.absent = None, str(error)
        log.warning("CDM%s will be absent: %s", " and Overall" * bool(self.profile.overall), error)


def _sparing_equal(
    cdm: Callable[..., list[float]], pairs: list[tuple[str, str]], **options: Any
) -> list[float]:
    """Run CDM only on the pairs that differ. An exact match scores 1, even if TeX cannot typeset it."""
    scores = iter(cdm([(a, b) for a, b in pairs if a != b], **options))
    return [1.0 if a == b else next(scores) for a, b in pairs]
