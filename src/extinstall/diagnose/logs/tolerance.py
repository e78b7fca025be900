"""By how much a comparison of numbers missed."""

from __future__ import annotations

import math
from typing import Mapping


def miss(values: Mapping[str, str]) -> float | None:
    """The lesser of the absolute and the relative difference, since rounding can make either one large."""
    try:
        numbers = {name: float(values[name]) for name in ("abs", "rel", "got", "want") if name in values}
    except ValueError:
        return None
    if "got" in numbers and "want" in numbers:
        numbers["abs"] = abs(numbers["got"] - numbers["want"])
        numbers["rel"] = numbers["abs"] / abs(numbers["want"]) if numbers["want"] else math.inf
    sizes = [abs(numbers[name]) for name in ("abs", "rel") if name in numbers]
    return min((math.inf if math.isnan(size) else size for size in sizes), default=None)
