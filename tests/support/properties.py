"""Property tests that try the same examples on every run."""

import os

from hypothesis import HealthCheck, settings


def seeded(examples):
    """EXTINSTALL_TEST_EXAMPLES multiplies the number of examples, for a longer search by hand."""
    return settings(
        max_examples=examples * int(os.environ.get("EXTINSTALL_TEST_EXAMPLES", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
