import os

import pytest

# Read when Haystack and Chroma are imported.
os.environ.update(HAYSTACK_TELEMETRY_ENABLED="False", ANONYMIZED_TELEMETRY="False")


@pytest.fixture(params=["faiss", "qdrant", "chroma"])
def location(request, tmp_path):
    """A new store in each of the three databases."""
    return f"{request.param}:{tmp_path / 'store'}" + ("" if request.param == "faiss" else "#docs")
