"""One unit through all the stages."""

from eval.scorer.profiles import Profile
from eval.scorer.records import Unit, UnitScore


def score_unit(unit: Unit, markdown: str, profile: Profile) -> UnitScore:
    """Everything but CDM, which `add_cdm` fills in."""
    raise NotImplementedError
