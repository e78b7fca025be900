"""What the tests share: environments, small projects, and a way to run the command."""

from pathlib import Path

#: The top of the repository.
ROOT = Path(__file__).resolve().parents[2]
