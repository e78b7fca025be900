"""Wheels with a real C module, made without pip, for tests that are about installing and not about building."""

import subprocess
import sysconfig

from support.projects import c_module, pure_wheel


def c_wheel(folder, version="1.0", *, requires=(), files=None, module="one", **shape):
    """Of `demo`, for the Python that runs the tests. Further keywords shape the module, as for `c_module`."""
    folder.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", folder / "module.so"]
    subprocess.run(command, input=c_module(module, **shape), text=True, check=True)
    members = {"demo/__init__.py": "", f"demo/{module}.so": (folder / "module.so").read_bytes(), **(files or {})}
    return pure_wheel(folder, "demo", version, requires, members)


def stalling(env, marker):
    """Files that stall when imported from `env` itself, which is in the middle of the transaction.

    They write their process's id to `marker`, and go on once there is a file of that name plus `.go`.
    """
    code = f"""\
import os, time
while __file__.startswith({str(env.site)!r}) and not os.path.exists({f"{marker}.go"!r}):
    if not os.path.exists({str(marker)!r}):
        open({str(marker)!r}, "w").write(str(os.getpid()))
    time.sleep(0.05)
"""
    return {"demo/__init__.py": code}
