"""A real PostgreSQL with pgvector on loopback, for the tests and the benchmark. The programs are conda-forge's."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
from filelock import FileLock
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

START_SECONDS = 60
PACKAGES = ["postgresql=18", "pgvector>=0.8"]
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
# PostgreSQL refuses to run as root.
UNPRIVILEGED = {"user": 65534, "group": 65534, "extra_groups": []} if IS_ROOT else {}
QUICK = {
    "fsync": "off",
    "shared_buffers": "32MB",
    "autovacuum": "off",
    "deadlock_timeout": "100ms",
    "scram_iterations": 1,
}


def programs():
    """The folder of PostgreSQL's programs, which the first call fetches. A home folder may be closed to the server."""
    cache = Path(tempfile.gettempdir()) / f"vecpress-postgres-{os.geteuid() if hasattr(os, 'geteuid') else 0}"
    cache.mkdir(mode=0o755, exist_ok=True)
    if hasattr(os, "geteuid") and cache.lstat().st_uid != os.geteuid():
        raise RuntimeError(f"{cache} belongs to another user")
    with FileLock(cache / "lock"):
        if not (cache / "complete").exists():
            asyncio.run(_install(cache))
            (cache / "complete").touch()
    return cache / "prefix" / ("Library/bin" if os.name == "nt" else "bin")


async def _install(cache):
    import rattler

    gateway, machine = rattler.Gateway(cache / "index"), rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], PACKAGES, gateway, virtual_packages=machine)
    await rattler.install(records, cache / "prefix", cache / "packages", show_progress=False)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def server_folder():
    """A new folder that the server's user owns. pytest's own are closed to other users."""
    folder = Path(tempfile.mkdtemp(prefix="vecpress-server-"))
    if IS_ROOT:
        os.chown(folder, UNPRIVILEGED["user"], UNPRIVILEGED["group"])
    return folder


def wait_until_ready(url, process):
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class PostgresServer:
    """A cluster in a temporary folder. It keeps its port when it is started again. `url` is a superuser's."""

    def __init__(self, copy_of=None, **settings):
        """With `copy_of` it is that server's standby."""
        self.folder, self.port, self.settings = server_folder(), free_port(), QUICK | settings
        self.data, self.password = self.folder / "data", copy_of.password if copy_of else uuid.uuid4().hex
        self.url = f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/postgres"
        if copy_of:
            self.run("pg_basebackup", "-D", self.data, "-d", copy_of.url, "-R", "-N", "--checkpoint=fast")
            return
        (self.folder / "password").write_text(self.password)
        self.run("initdb", "-U", "postgres", "-A", "scram-sha-256", "--pwfile=password", "-EUTF8", "--locale=C", "-N")

    def run(self, program, *arguments):
        """Run one of PostgreSQL's programs as the server's user."""
        environment = os.environ | {"PGDATA": str(self.data)}
        command = [programs() / program, *arguments]
        subprocess.run(command, cwd=self.folder, env=environment, check=True, stdout=subprocess.PIPE, **UNPRIVILEGED)

    def start(self):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""} | self.settings
        command = [programs() / "postgres", "-D", self.data, *(f"--{key}={value}" for key, value in settings.items())]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, **UNPRIVILEGED)
        wait_until_ready(self.url, self.process)

    def stop(self, mode="fast"):
        """With the mode "immediate" every process quits at once, and the next start is a crash recovery."""
        if self.process.poll() is None:
            self.run("pg_ctl", "stop", "--no-wait", "-m", mode)
            self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder)


@contextmanager
def any_server(**settings):
    """A superuser's URL: POSTGRES_URL, or else that of a server which runs for as long as the context."""
    if url := os.environ.get("POSTGRES_URL"):
        yield url
    else:
        with PostgresServer(**settings) as server:
            yield server.url


class Database:
    """A new database, and at `url` its owner, who is no superuser. Closing drops it, and the roles made for it."""

    def __init__(self, server_url, pgvector=False):
        self._server_url, self._roles, self._password = server_url, [], uuid.uuid4().hex
        self.name = f"vecpress_{uuid.uuid4().hex[:12]}"
        self.url = self.url_of(self.add_role("owner"))
        self._administer("CREATE DATABASE {} OWNER {}", self.name, self._roles[0])
        if pgvector:
            with self.as_superuser() as connection:
                connection.execute("CREATE EXTENSION vector")

    def add_role(self, name):
        """The full name of a new role. The owner can become it with SET ROLE."""
        self._roles.append(role := f"{self.name}_{name}")
        self._administer(f"CREATE ROLE {{}} LOGIN PASSWORD '{self._password}'", role)
        if role != self._roles[0]:
            self._administer("GRANT {} TO {}", role, self._roles[0])
        return role

    def url_of(self, role):
        server = {"host": "", "port": 5432} | conninfo_to_dict(self._server_url)
        return f"postgresql://{role}:{self._password}@{server['host']}:{server['port']}/{self.name}"

    def as_superuser(self):
        return psycopg.connect(self._server_url, dbname=self.name, autocommit=True)

    def _administer(self, statement, *names):
        with psycopg.connect(self._server_url, autocommit=True) as connection:
            connection.execute(sql.SQL(statement).format(*map(sql.Identifier, names)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._administer("DROP DATABASE {} WITH (FORCE)", self.name)
        for role in self._roles:
            self._administer("DROP ROLE {}", role)
