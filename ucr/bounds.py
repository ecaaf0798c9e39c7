"""Numbers whose bounds `settings.build` checks. Importing pydantic's own would slow `ucr --help`."""

from typing import Annotated

from annotated_types import Ge, Gt

PositiveInt = Annotated[int, Gt(0)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeInt = Annotated[int, Ge(0)]
NonNegativeFloat = Annotated[float, Ge(0)]
