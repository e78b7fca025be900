"""Installed as `sitecustomize` for `extinstall run`: arms crash_handler.c, then runs the sitecustomize that it hides.

Every Python under the command imports it, whatever its version, so it defines nothing and may never fail.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
try:
    import ctypes
    import faulthandler
    import signal

    _records = os.fsencode(os.environ["EXTINSTALL_CRASH_RECORDS"])
    _handler = ctypes.CDLL(os.path.join(_here, "crash_handler.so"))
    _signal, _file = signal.SIGRTMAX - 3, os.open(os.devnull, os.O_WRONLY)
    faulthandler.register(_signal, _file, all_threads=True)
    _enabled = faulthandler.is_enabled()
    faulthandler.disable()  # It calls the handler that it replaced, so ours must come first.
    _handler.extinstall_watch(_records, _signal, _file)
    if _enabled:
        faulthandler.enable()
except Exception:
    pass

sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if "sitecustomize" not in str(_error):
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
