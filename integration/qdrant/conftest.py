import os

import pytest

from integration.qdrant.stand_in import StandIn

os.environ.update(HAYSTACK_TELEMETRY_ENABLED="False", MEM0_TELEMETRY="False")  # read when they are imported


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in
