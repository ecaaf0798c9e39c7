"""One scoring engine for OmniDocBench v1.5 and v1.6, MPDocBench and MarathonDocBench (docs/scoring.md).

profile = PROFILES["v1.6"]
scores = []
for unit in load_ground_truth(Path("OmniDocBench.json"), profile):
    path = find_prediction(Path("predictions"), unit)
    if path or profile.scores_missing:
        scores.append(score_unit(unit, path.read_text("utf-8-sig") if path else "", profile))
summarise(scores, profile)
"""

from eval.scorer.aggregate import add_cdm, block_breakdown, breakdown, summarise
from eval.scorer.ground_truth import find_prediction, load_ground_truth, unit_from_record
from eval.scorer.profiles import PROFILES, Profile, Rules
from eval.scorer.records import Pair, TrueBlock, Unit, UnitScore
from eval.scorer.reference import unit_from_markdown
from eval.scorer.score import score_unit

__all__ = [
    "PROFILES",
    "Pair",
    "Profile",
    "Rules",
    "TrueBlock",
    "Unit",
    "UnitScore",
    "add_cdm",
    "block_breakdown",
    "breakdown",
    "find_prediction",
    "load_ground_truth",
    "score_unit",
    "summarise",
    "unit_from_markdown",
    "unit_from_record",
]
