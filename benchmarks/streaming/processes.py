"""A child process that ends with the benchmark, and whose log is shown only if it fails."""

import asyncio
import contextlib
import json
import os
import socket
import tempfile
from pathlib import Path

from benchmarks.streaming.mocks import HOST

_ROOT = Path(__file__).parents[2]
_PATIENCE = 180


class Child:
    def __init__(self, name, process, log):
        self._name, self._process, self._log = name, process, log

    async def ask(self, **request):
        """Send one line of JSON, and read one."""
        self._process.stdin.write(f"{json.dumps(request)}\n".encode())
        line = await asyncio.wait_for(self._process.stdout.readline(), _PATIENCE)
        if not line:
            raise self.failure("has ended")
        return json.loads(line)

    async def listening(self, host, port):
        async with asyncio.timeout(_PATIENCE):
            while self._process.returncode is None:
                with contextlib.suppress(ConnectionError):
                    return (await asyncio.open_connection(host, port))[1].close()
                await asyncio.sleep(0.2)
        raise self.failure("has ended")

    def failure(self, what):
        self._log.seek(0)
        return RuntimeError(f"{self._name} {what}. The end of its log:\n{self._log.read()[-3000:]}")


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


@contextlib.asynccontextmanager
async def running(name, command, variables, folder=_ROOT):
    with tempfile.TemporaryFile("a+") as log:
        process = await asyncio.create_subprocess_exec(
            *map(str, command),
            env=os.environ | variables,
            cwd=folder,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            limit=2**24,
        )
        try:
            yield Child(name, process, log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
