import pytest

from vecpress.testing import RecordSuite, StoreSuite


class TestInMemory(RecordSuite):
    @pytest.fixture
    def location(self):
        return None


class TestLocal(StoreSuite):
    @pytest.fixture
    def location(self, tmp_path):
        return f"faiss:{tmp_path / 'a store?#%20é'}"
