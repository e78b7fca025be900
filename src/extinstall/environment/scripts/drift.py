"""Measure how far float32 results on the GPU are from exact, with TF32 on and off. The answer goes to argv[1]."""

from __future__ import annotations

import json
import sys
from typing import Any, Callable


def drift(operation: Callable[..., Any], *shapes: tuple[int, ...]) -> float:
    """The largest error of `operation` in float32 against float64, as a fraction of the largest value."""
    import torch

    torch.manual_seed(0)
    inputs = [torch.randn(*shape, device="cuda") for shape in shapes]
    exact = operation(*(item.double() for item in inputs))
    return float((operation(*inputs) - exact).abs().max() / exact.abs().max())


def main() -> None:
    del sys.path[0]
    import torch

    answer = {}
    for name, backend, operation, shapes in (
        ("matmul", torch.backends.cuda.matmul, torch.matmul, [(512, 512)] * 2),
        ("convolution", torch.backends.cudnn, torch.nn.functional.conv2d, [(8, 64, 32, 32), (64, 64, 3, 3)]),
    ):
        answer[name] = {"default": backend.allow_tf32}
        for state in ("on", "off"):
            backend.allow_tf32 = state == "on"
            answer[name][state] = drift(operation, *shapes)
    with open(sys.argv[1], "w", encoding="utf-8") as stream:
        json.dump(answer, stream)


if __name__ == "__main__":
    main()
