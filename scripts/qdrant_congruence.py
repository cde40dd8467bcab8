"""Runs qdrant-client's congruence tests with vecpress's client in the place of the local mode.

    git clone https://github.com/qdrant/qdrant-client
    python scripts/qdrant_congruence.py qdrant-client [--stock] [pytest's arguments]

The tests compare the local mode with a server. Here qdrant-client's own local mode takes the server's place, so those
that expect a server's exceptions or gRPC's behaviour fail for any client. `--stock` shows which these are.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import pytest
import qdrant_client

import vecpress.clients.qdrant


class Reference:
    """A test reaches one server through several clients, so they are all the same one."""

    client: qdrant_client.QdrantClient

    @pytest.fixture(autouse=True, scope="module")
    def _fresh_reference(self) -> Iterator[None]:
        self.client = qdrant_client.QdrantClient(":memory:")
        yield
        self.client.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--stock", action="store_true", help="test qdrant-client's own class instead")
    arguments, for_pytest = parser.parse_known_args()
    os.chdir(arguments.checkout)
    sys.path.insert(0, str(Path.cwd()))
    common, reference = import_module("tests.congruence_tests.test_common"), Reference()
    tested = qdrant_client.QdrantClient if arguments.stock else vecpress.clients.qdrant.QdrantClient
    common.init_remote = lambda **_: reference.client
    common.init_local = lambda storage=None: (
        tested(":memory:") if storage in (None, ":memory:") else tested(path=storage)
    )
    return pytest.main(for_pytest or ["tests/congruence_tests"], plugins=[reference])


if __name__ == "__main__":
    sys.exit(main())
