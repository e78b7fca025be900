"""Take the metadata hook out of setuptools' backend, so that pip runs setup.py once and not twice.

PEP 517 makes that hook optional. Without it, pip builds the wheel at once, reads the metadata from it, and keeps it.
observer_site.py imports this module if EXTINSTALL_ONE_RUN is set, in the process that is about to call the hook.
"""

import importlib
from typing import Any

build_meta: Any = importlib.import_module("setuptools.build_meta")
del build_meta.prepare_metadata_for_build_wheel
del build_meta._BuildMetaBackend.prepare_metadata_for_build_wheel  # The legacy backend inherits this one.
