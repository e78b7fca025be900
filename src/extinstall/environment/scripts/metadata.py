"""Ask the build backend of the project in the current folder for its metadata. Usage: BACKEND OUT [PATH...]"""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any


def main() -> None:
    name, destination, *paths = sys.argv[1:]
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [
        *map(os.path.abspath, paths),
        *(item for item in sys.path if os.path.realpath(item) != here),
    ]
    module, _, attributes = name.partition(":")
    backend: Any = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    backend.prepare_metadata_for_build_wheel(destination)


if __name__ == "__main__":
    main()
