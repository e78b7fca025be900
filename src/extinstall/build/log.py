"""Create a build's log file."""

from __future__ import annotations

import os
import tempfile
import time
from pathlib import Path

from extinstall._util.storage import cache_dir


def new_log(name: str) -> Path:
    prefix = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-"
    handle, path = tempfile.mkstemp(prefix=prefix, suffix=".log", dir=cache_dir("logs"))
    os.close(handle)
    return Path(path)
