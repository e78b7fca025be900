"""Scripts that run under the target's Python. They import nothing of extinstall's."""

from pathlib import Path

SCRIPTS = Path(__file__).parent
