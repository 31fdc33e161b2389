"""A real PostgreSQL in a temporary folder. Import the fixtures that you use into your conftest."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

PASSWORD = "tr0ub4dor-secret"
# Its input ends with this process, however that ends.
JANITOR = 'read _; "$0" stop -D "$1/data" --mode immediate >/dev/null 2>&1; rm -rf "$1"'


def find_programs():
    on_path = shutil.which("initdb")
    places = (
        [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    )
    return places[-1].resolve().parent if places else None


class Postgres:
    """A server on a loopback port, which a test may stop and start again."""

    def __init__(self, programs, settings="-c fsync=off -c shared_buffers=32MB"):
        self._settings = settings
        self._programs = programs
        # Not pytest's folder: PostgreSQL refuses to run as root, and `nobody` cannot enter that.
        self.folder = Path(tempfile.mkdtemp(prefix="antiphon-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        self._janitor = subprocess.Popen(
            ["sh", "-c", JANITOR, programs / "pg_ctl", self.folder],
            cwd="/",
            stdin=subprocess.PIPE,
            user=self._user,
            start_new_session=True,
        )
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.running = False
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = "-U antiphon --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        self._run("initdb", *options.split())

    def new_url(self):
        """Return the URL of an empty schema, which is much quicker to make than a database."""
        url = f"postgresql://antiphon:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        name = f"test_{uuid.uuid4().hex}"
        query(url, f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path%3D{name}"

    def start(self):
        if not self.running:
            options = f"-p {self.port} -h 127.0.0.1 -k '' {self._settings}"
            self._run("pg_ctl", "start", "--wait", "--log", "log", "-o", options)
            self.running = True

    def stop(self, mode="immediate"):
        """Stop the server; by default as if it had crashed."""
        if self.running:
            self._run("pg_ctl", "stop", "--wait", "--mode", mode)
            self.running = False

    def remove(self):
        self._janitor.communicate()

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, user=self._user, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


def query(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="session")
def postgres_installation():
    programs = find_programs()
    if not programs:
        pytest.skip("PostgreSQL is not installed (on Debian: apt-get install postgresql)")
    server = Postgres(programs)
    yield server
    server.remove()


@pytest.fixture
def postgres(postgres_installation):
    """The running server, even if the last test left it stopped."""
    postgres_installation.start()
    return postgres_installation


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_url()
