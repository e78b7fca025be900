"""Install PyTorch C++/CUDA extensions, and prove that they work. `extinstall.api` is the way in from Python."""

import importlib
from typing import TYPE_CHECKING

from extinstall.__about__ import __version__

__all__ = ["__version__", "api"]

if TYPE_CHECKING:
    from extinstall import api
else:

    def __getattr__(name: str) -> object:
        """The API is loaded on first use, so that the command does not pay for it."""
        if name == "api":
            return importlib.import_module("extinstall.api")
        raise AttributeError(f"module 'extinstall' has no attribute '{name}'")
