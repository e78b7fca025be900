"""Check 4, `import`: each module imports, without an error, a crash or a hang."""

from __future__ import annotations

from typing import Collection, Mapping

from extinstall.reporting import Finding
from extinstall.verify.model import Outcome


def check_import(failures: Mapping[str, Finding], unresolved: Collection[str], symbols: Outcome) -> Outcome:
    """Report each module's failure to import, except for the `unresolved` modules, which `symbols` explains."""
    unexplained = dict.fromkeys(finding for module, finding in failures.items() if module not in unresolved)
    if unresolved and symbols.status == "failed":  # Other modules fail along with an unresolved one, and add nothing.
        return Outcome("failed", tuple(item for item in unexplained if item.code in ("shadowed", "crash")))
    return Outcome.of(unexplained, ran=not unresolved)
