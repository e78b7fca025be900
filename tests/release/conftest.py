import pytest

from release.scene import scene_for
from release.stored import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of a release that is pinned. Each test runs once for every one of them."""
    return request.param


@pytest.fixture
def scene(release, tmp_path):
    with scene_for(release, tmp_path) as made:
        yield made
