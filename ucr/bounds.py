"""Numbers whose bounds `settings.build` checks. Importing pydantic's own would slow `ucr --help`."""

from math import inf
from typing import Annotated

from annotated_types import Ge, Gt, Le, Lt

PositiveInt = Annotated[int, Gt(0)]
PositiveFloat = Annotated[float, Gt(0), Lt(inf)]
NonNegativeInt = Annotated[int, Ge(0)]
NonNegativeFloat = Annotated[float, Ge(0), Lt(inf)]
Share = Annotated[float, Ge(0), Le(1)]
PartialShare = Annotated[float, Ge(0), Lt(1)]  # never the whole
