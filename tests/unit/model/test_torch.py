"""Whether the target's torch is the one that a receipt names."""

from pathlib import Path

import pytest

from extinstall.model.torch import Torch, TorchChange, compare_torch

TORCH = Torch("2.9.0+cu128", "12.8", Path(), commit="abc", cxx11_abi=True)


@pytest.mark.parametrize(
    ("recorded", "change"),
    [
        ({}, None),
        ({"cxx11_abi": None}, None),
        ({"version": "2.8.0", "cxx11_abi": False}, TorchChange.RELEASE),
        ({"cxx11_abi": False}, TorchChange.CXX_ABI),
        ({"version": "2.9.0a0+nv25.10", "commit": "def"}, TorchChange.COMMIT),
        ({"version": "2.9.1+cu128", "commit": "def"}, TorchChange.PATCH),
        ({"cuda": "13.0"}, TorchChange.CUDA),
    ],
)
def test_the_gravest_difference_is_named(recorded, change):
    mismatch = compare_torch({**TORCH.record, **recorded}, TORCH)

    assert (mismatch and mismatch.change) is change


def test_no_torch_is_the_same_only_as_no_torch():
    assert compare_torch(None, None) is None
    assert compare_torch(TORCH.record, None).built_for == "torch 2.9.0+cu128, and the target now has none"
