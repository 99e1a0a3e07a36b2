"""A Postgres server of our own, which listens only on a socket in a private temporary folder."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psycopg


@dataclass(frozen=True)
class Postgres:
    programs: Path
    folder: str

    def address(self, database):
        return psycopg.conninfo.make_conninfo(host=self.folder, port=5432, user="postgres", dbname=database)

    def create_database(self, name):
        """Returns its address."""
        with psycopg.connect(self.address("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.address(name)

    def dump(self, address):
        return _run([self.programs / "pg_dump", "--no-owner", address])

    def restore(self, address, dump):
        _run([self.programs / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", address], input=dump)


@contextlib.contextmanager
def running():
    programs = _programs()
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        data = f"--pgdata={folder}/data"
        setup = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        _run([programs / "initdb", data, *setup], **options)
        settings = f"-c listen_addresses='' -c unix_socket_directories='{folder}' -c port=5432 -c fsync=off"
        _run([programs / "pg_ctl", "start", data, f"--log={folder}/log", f"--options={settings}"], **options)
        try:
            yield Postgres(programs, folder)
        finally:
            _run([programs / "pg_ctl", "stop", data, "--mode=fast"], **options)


def _programs():
    """The folder of Postgres's programs. Debian keeps them out of PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        raise RuntimeError("these tests need Postgres; on Debian, run `apt-get install postgresql`")
    return Path(found).resolve().parent


def _run(command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=60, **options).stdout
