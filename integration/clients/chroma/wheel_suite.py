"""Runs the API tests that ship in the chromadb wheel on Chroma's own clients and on ours, and compares the outcomes.

    python -m integration.clients.chroma.wheel_suite [--only KIND ...] [-k EXPRESSION]

The tests run where they are installed. This module is also the pytest plugin that hands them the client.
"""

import argparse
import asyncio
import inspect
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import chromadb
import pytest
from chromadb.api.fastapi import FastAPI
from chromadb.config import Settings
from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

from integration.chroma.servers import ChromaServer
from integration.clients.chroma.words import word_vectors
from vecpress.clients import chroma as ours

SUITE = Path(chromadb.__file__).parent / "test"
FILES = [
    "test_api.py",
    "api",
    "configurations/test_collection_configuration.py",
    "data_loader",
    "ef/test_multimodal_ef.py",
]
ADMIN_TESTS = "api/test_list_databases.py"  # which are slow, and only try Chroma's own AdminClient
# Each of our clients, with the one of Chroma's that it is compared with.
BASELINES = {
    "PersistentClient": "PersistentClient",
    "EphemeralClient": "EphemeralClient",
    "HttpClient": "HttpClient",
    "AsyncHttpClient": "HttpClient",
    "LocalClient": "PersistentClient",
}


class Awaited:
    """An async client or collection for tests that do not await."""

    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        value = getattr(self._inner, name)
        if not inspect.iscoroutinefunction(value):
            return value
        return lambda *args, **kwargs: self._wrapped(asyncio.run(value(*args, **kwargs)))

    def __eq__(self, other):
        return self._inner == other._inner

    def _wrapped(self, result):
        if isinstance(result, list):
            return list(map(self._wrapped, result))
        return Awaited(result) if hasattr(result, "get_model") else result


def open_client(module, kind, folder, port, **place):
    settings = Settings(allow_reset=True)
    if kind == "EphemeralClient":
        return module.EphemeralClient(settings, **place)
    if "Http" not in kind:
        return getattr(module, kind)(folder, settings, **place)
    client = getattr(module, kind)("127.0.0.1", port, settings=settings, **place)
    return Awaited(asyncio.run(client)) if kind == "AsyncHttpClient" else client


class Plugin:
    """Replaces the suite's fixtures of clients, and keeps the tests that use them."""

    def __init__(self, module, kind, port):
        self.module, self.kind, self.port, self.outcomes = module, kind, port, {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_itemcollected(self, item):
        item._nodeid = item.nodeid  # the suite edits this attribute, which newer releases of pytest lack

    def pytest_collection_modifyitems(self, items):
        # Each test is there twice, for two systems that are not started here.
        items[:] = [
            item
            for item in items
            if {"client", "client_factories"} & {*item.fixturenames} and "ephemeral" not in item.name
        ]
        for item in items:
            if self.kind == "LocalClient":  # whose one database is new for each test anyway
                item.module.create_isolated_database = lambda client: None

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef):
        replacements = {"system": self._system, "client": self._client, "client_factories": self._factories}
        fixturedef.func = replacements.get(fixturedef.argname, fixturedef.func)

    def _system(self, request):
        """Gives a function that opens clients, all of one empty database."""
        with tempfile.TemporaryDirectory() as folder:
            (opened := partial(open_client, self.module, self.kind, folder, self.port))().reset()
            yield opened
            chromadb.api.client.Client.clear_system_cache()

    def _client(self, system, database_name):
        return system()

    def _factories(self, system):
        return SimpleNamespace(
            create_client=system,
            create_client_from_system=system,
            create_admin_client_from_system=lambda: chromadb.AdminClient(system().get_settings()),
        )

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid] = report.outcome


def delete_everything(server):
    """In place of `reset`, which `chroma run` refuses."""
    for database in server.list_databases():
        server.delete_database(database["name"])
    server.create_database(chromadb.DEFAULT_DATABASE)
    return True


def run_one(module, kind, expression, output):
    ONNXMiniLM_L6_V2.__call__ = lambda _, input: word_vectors(input)  # in place of a download
    sys.modules["chromadb.server.fastapi"] = ModuleType("unused")  # the old Python server, which needs FastAPI
    with ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if "Http" in kind:
            port = stack.enter_context(ChromaServer(folder)).port
            FastAPI.reset = delete_everything
        plugin = Plugin(chromadb if module == "chromadb" else ours, kind, port)
        options = [
            f"--ignore={SUITE / ADMIN_TESTS}",
            "-q",
            "--tb=short",
            "--disable-warnings",
            "-p",
            "no:cacheprovider",
            "-p",
            "no:asyncio",
            "-c",
            os.devnull,
        ]
        status = pytest.main(
            [*options, f"--rootdir={SUITE}", "-k", expression, *(str(SUITE / name) for name in FILES)], [plugin]
        )
    if status > pytest.ExitCode.TESTS_FAILED:
        raise SystemExit(f"pytest ended with {status!r}")
    Path(output).write_text(json.dumps(plugin.outcomes))


def outcomes(module, kind, expression, verbose):
    """Each run has a process of its own, as the suite registers embedding functions for good."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "outcomes.json"
        command = [sys.executable, "-m", __spec__.name, "-k", expression, "--run", module, kind, str(output)]
        environment = os.environ | {"CHROMA_RUST_BINDINGS_TEST_ONLY": "1"}
        subprocess.run(command, check=True, env=environment, stdout=None if verbose else subprocess.DEVNULL)
        return json.loads(output.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BASELINES, default=list(BASELINES), help="the clients to try")
    parser.add_argument("-k", default="", help="pytest's choice of tests")
    parser.add_argument("--verbose", action="store_true", help="show pytest's report for our clients")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        return run_one(*arguments.run[:2], arguments.k, arguments.run[2])
    baselines = {kind: outcomes("chromadb", kind, arguments.k, False) for kind in {*map(BASELINES.get, arguments.only)}}
    for kind in arguments.only:
        passing = [test for test, outcome in baselines[BASELINES[kind]].items() if outcome == "passed"]
        found = outcomes("vecpress", kind, arguments.k, arguments.verbose)
        failing = [test for test in passing if found.get(test) != "passed"]
        print(f"{kind}: {len(passing) - len(failing)} of the {len(passing)} that Chroma's {BASELINES[kind]} passes")
        print("".join(f"  {test}\n" for test in failing), end="", flush=True)
    return None


if __name__ == "__main__":
    main()
