"""Make a project's setup.py see one GPU of each planned arch, on a machine that has none.

observer_site.py imports this if EXTINSTALL_GPUS is set. Only the project's own code gets these answers. torch and other
packages are told the truth, since they would go on to use the GPU.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import sys
from types import SimpleNamespace
from typing import Any, Callable

SETTINGS = json.loads(os.environ["EXTINSTALL_GPUS"])
CAPABILITIES = [tuple(item) for item in SETTINGS["capabilities"]]


class Properties(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        """A made-up amount of memory or count of cores could end up in the binary."""
        fix = "Build where one is, or give --stock to tell setup.py that there is none."
        raise AttributeError(f"No GPU is visible, so its {name} is not known. {fix}")


def properties(device: Any = None) -> Properties:
    """`device` is a number, a torch.device, or a text such as "cuda:1"."""
    number = str(device).rpartition(":")[2]
    major, minor = CAPABILITIES[int(number) if number.isdigit() else 0]
    return Properties(name=f"NVIDIA sm_{major}{minor}", major=major, minor=minor)


ANSWERS: dict[str, Callable[..., object]] = {
    "is_available": lambda: True,
    "init": lambda: None,
    "device_count": lambda: len(CAPABILITIES),
    "current_device": lambda: 0,
    "get_device_properties": properties,
    "get_device_name": lambda device=None: properties(device).name,
    "get_device_capability": lambda device=None: (properties(device).major, properties(device).minor),
    "is_bf16_supported": lambda including_emulation=True: CAPABILITIES[0] >= (8, 0),
    "get_arch_list": lambda: sys.modules["torch"]._C._cuda_getArchFlags().split(),  # Without a GPU, torch lists none.
}


def answering(real: Callable[..., object], planned: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(real)
    def answer(*arguments: object, **options: object) -> object:
        file = sys._getframe(1).f_globals.get("__file__", ".")  # `python -c` has none, and runs in the source.
        is_project = os.path.join(os.path.abspath(file), "").startswith(SETTINGS["source"])
        return (planned if is_project else real)(*arguments, **options)

    return answer


class AfterTorch:
    """An import hook that changes torch.cuda once torch has been imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "torch":
            return None
        place = sys.meta_path.index(self)
        del sys.meta_path[place]
        spec: Any = importlib.util.find_spec(name)
        sys.meta_path.insert(place, self)  # This may have been only a look, with the import still to come.
        if spec and spec.loader:
            spec.loader.exec_module = functools.partial(self.run, spec.loader.exec_module)
        return spec

    def run(self, exec_module: Callable[[Any], None], torch: Any) -> None:
        exec_module(torch)
        for name, planned in ANSWERS.items():
            if hasattr(getattr(torch, "cuda", None), name):
                setattr(torch.cuda, name, answering(getattr(torch.cuda, name), planned))


sys.meta_path.insert(0, AfterTorch())
