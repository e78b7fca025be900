"""`extinstall cache`: show, list, prune or clear the cache."""

from __future__ import annotations

import time
from argparse import Namespace
from typing import Sequence

from extinstall._util.eviction import Entry, entries, prune
from extinstall._util.storage import cache_root, parse_size, size_limit
from extinstall.cli.output import Output
from extinstall.reporting import Finding, UsageError


def main(arguments: Namespace, out: Output) -> int:
    action, limit = arguments.action, size_limit()
    if action != "prune" and (arguments.max_size, arguments.older_than) != (None, None):
        raise UsageError("bad-usage", "--max-size and --older-than go with prune.", "Write `extinstall cache prune`.")
    if action in ("prune", "clear"):
        _prune(arguments, out)
    found = [] if action == "dir" and not arguments.json else entries()
    total = sum(entry.size for entry in found)
    out.document["cache"] = {"path": str(cache_root()), "bytes": total, "limit": limit, "entries": _as_json(found)}
    if action == "dir":
        out.result(str(cache_root()))
        return 0
    if action == "list":
        for entry in found:
            day = time.strftime("%Y-%m-%d", time.localtime(entry.used))
            out.result(f"{_size(entry.size):>10}  {day}  {entry.part}/{entry.path.name}")
    elif action == "info":
        for part in sorted({entry.part for entry in found}):
            sizes = [entry.size for entry in found if entry.part == part]
            out.result(f"{_size(sum(sizes)):>10}  {part} ({len(sizes)})")
    out.result(f"{_size(total):>10}  in {cache_root()}, of at most {_size(limit)}")
    return 0


def _prune(arguments: Namespace, out: Output) -> None:
    limit = None if arguments.max_size is None else parse_size(arguments.max_size, "--max-size")
    before = 0 if arguments.older_than is None else time.time() - arguments.older_than * 86400
    pruned = prune(0 if arguments.action == "clear" else limit, before)
    out.document["removed"] = [str(entry.path) for entry in pruned.removed]
    out.done(f"Removed {len(pruned.removed)} entries, {_size(sum(entry.size for entry in pruned.removed))}.")
    if pruned.busy:
        message = f"{len(pruned.busy)} entries were left, since another extinstall may be using the cache."
        out.finding(Finding("cache-busy", message, "Run this again when it has ended.", severity="warning"))


def _as_json(found: Sequence[Entry]) -> list[dict[str, object]]:
    return [{"path": str(item.path), "part": item.part, "bytes": item.size, "used": int(item.used)} for item in found]


def _size(count: int) -> str:
    unit, size = next(((unit, size) for unit, size in (("GB", 1e9), ("MB", 1e6)) if count >= size), ("kB", 1e3))
    return f"{count / size:.1f} {unit}"
