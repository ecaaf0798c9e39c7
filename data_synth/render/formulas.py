"""Generate seeded LaTeX formulas."""

from random import Random

SYMBOLS = [*"abcfgkmnpqrstuvxyzABFLMNPRSTX", *(rf"\{name}" for name in (
    "alpha", "beta", "gamma", "delta", "theta", "lambda", "mu", "pi", "rho", "sigma", "tau", "omega"
))]  # fmt: skip
RELATIONS = ("=", "=", "=", r"\leq", r"\geq", r"\approx")
COMPOUNDS = (
    r"\frac{{{0}}}{{{1}}}",
    r"\frac{{{0} + {1}}}{{{2}}}",
    r"\sqrt{{{0} + {1}}}",
    r"\left( {0} - {1} \right)^{{2}}",
    r"\sum_{{i=1}}^{{n}} {0} {1}",
    r"\int_{{0}}^{{\infty}} {0} \, d t",
    r"\log {0}",
    r"\sin \left( {0} \right)",
    r"{0} \cdot {1}",
)


def inline(rng: Random) -> str:
    return _term(rng) if rng.random() < 0.6 else f"{_term(rng)} {rng.choice(RELATIONS)} {rng.randrange(100)}"


def display(rng: Random, terms: int) -> str:
    latex = f"{_term(rng)} {rng.choice(RELATIONS)}"
    for index in range(rng.randint(1, terms)):
        compound = rng.choice(COMPOUNDS).format(*(_term(rng) for _ in range(3)))
        latex += f" {rng.choice('+-')} {compound}" if index else f" {compound}"
    return latex


def _term(rng: Random) -> str:
    symbol, script = rng.choice(SYMBOLS), rng.choice("ijkn0123")
    return rng.choice((symbol, f"{symbol}_{{{script}}}", f"{symbol}^{{{rng.randint(2, 4)}}}"))
