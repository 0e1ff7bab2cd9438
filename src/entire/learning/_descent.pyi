from entire.arrays import Array

BLOCK: int
UNITS: int
DEEPEST: int

def descend(
    forms: Array,
    weights: Array,
    nudges: Array | None,
    inputs: Array,
    rows: Array,
    labels: Array,
    pulls: Array,
    shift: Array | None,
    width: int,
    regression: bool,
    /,
) -> None: ...
