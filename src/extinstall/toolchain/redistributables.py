"""Look up NVIDIA's redistributable archives, the only form in which CUDA 11 comes without an installer."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from typing import Sequence

from extinstall._util.files import absolute_path
from extinstall._util.network import Artifact, Network
from extinstall.reporting import StepFailed
from extinstall.toolchain.choose_toolkit import CUDA_11_RELEASES

_NVIDIA = "https://developer.download.nvidia.com/compute/cuda/redist"
_PLATFORMS = {"x86_64": "linux-x86_64", "aarch64": "linux-sbsa"}
_FIX = "Check the network, or name a mirror of NVIDIA's archives in EXTINSTALL_CUDA_MIRROR."


def find_archives(cuda: str, components: Sequence[str], network: Network, one_of: Sequence[str] = ()) -> list[Artifact]:
    """The archives of `components`, and that of the first in `one_of` which this release has, if any."""
    base, platform = _base_url(), _PLATFORMS[os.uname().machine]
    listing = Artifact(f"{base}/redistrib_{CUDA_11_RELEASES[cuda]}.json")
    try:
        manifest = json.loads(network.download(listing, listing.cached).read_bytes())
        extra = [name for name in one_of if platform in manifest.get(name, ())]
        entries = [manifest[name][platform] for name in (*components, *extra[:1])]
        return [Artifact(f"{base}/{x['relative_path']}", ("sha256", x["sha256"]), int(x["size"])) for x in entries]
    except StepFailed as failure:
        failure.finding = replace(failure.finding, fix=_FIX)
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        message = f"{listing.url} is not a list of NVIDIA's archives with {', '.join(components)} for {platform}."
        raise StepFailed("fetch-failed", message, _FIX, [f"{type(error).__name__}: {error}"]) from error


def _base_url() -> str:
    """NVIDIA's own folder, or the URL or the path of the user's mirror."""
    named = os.environ.get("EXTINSTALL_CUDA_MIRROR", "").strip() or _NVIDIA
    return named.rstrip("/") if "://" in named else absolute_path(named).as_uri()
