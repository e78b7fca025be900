"""`alpha * x + y`, computed by compiled code."""

import importlib

import torch


def scale_add(x: torch.Tensor, y: torch.Tensor, alpha: float) -> torch.Tensor:
    module = importlib.import_module("._cuda" if x.is_cuda else "._cpp", __name__)
    return module.scale_add(x, y, alpha)
