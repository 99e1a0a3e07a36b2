"""Reading ends at its limits, and leaves nothing running."""

import asyncio
import contextlib
import io
import os
import signal
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

from guardtrace import GuardrailClient, pii
from guardtrace.checks.local_files import read_file
from tests.documents.files import EMAIL, docx_with, slow_pdf, with_part
from tests.support import statuses

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc")
EMAILS = pii(["Email"], local=True)


def workers(application=None):
    """The state of each reading process of ours, by its id. R is running."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            if (
                int(parent) == (application or os.getpid())
                and b"documents.worker" in (folder / "cmdline").read_bytes()
            ):
                found[int(folder.name)] = state
    return found


def busy_workers():
    return {pid for pid, state in workers().items() if state == "R"}


async def until(condition):
    async with asyncio.timeout(5):
        while not (result := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return result


@pytest.fixture(scope="module")
def slow():
    return slow_pdf()


@pytest.fixture
def page(written, request):
    """A file with an address, which no other test has left in the cache."""
    return written("a.html", f"<p>{request.node.name} {EMAIL}".encode())


async def test_six_slow_files_end_before_the_deadline_and_hold_up_no_other_check(written, slow, page):
    client = GuardrailClient(timeout=3)
    files = [written(f"{n}.pdf", slow + b"\n" * n) for n in range(6)]
    slow_checks = asyncio.gather(*(client.evaluate(EMAILS, "Hello", attachments=file) for file in files))
    await until(lambda: len(busy_workers()) == 6)
    assert statuses(await GuardrailClient().evaluate(EMAILS, "Hello", attachments=page)) == ["flagged"]
    assert [statuses(each) for each in await slow_checks] == [["rejected"]] * 6
    await until(lambda: not busy_workers())


async def test_callers_share_a_reading_which_ends_when_the_last_is_cancelled(written, slow):
    path = written("a.pdf", slow)
    first, second = (asyncio.create_task(read_file(path, 60)) for _ in range(2))
    await until(busy_workers)
    await asyncio.sleep(0.1)
    (worker,) = await until(busy_workers)
    first.cancel()
    await asyncio.sleep(0.1)
    assert worker in workers()
    second.cancel()
    await until(lambda: worker not in workers())


async def test_a_file_has_a_time_limit_of_its_own_and_is_not_tried_again(written, slow, monkeypatch):
    monkeypatch.setattr("guardtrace._local.documents.pool.MAX_SECONDS", 0.3)
    path = written("a.pdf", slow + b" ")
    document = await read_file(path, 60)
    assert document.gap == "reading it takes more than 0.3 s"
    assert await read_file(path, 60) is document


async def test_a_file_that_unpacks_past_the_memory_limit_leaves_a_gap(written, page):
    with (
        zipfile.ZipFile(
            output := io.BytesIO(docx_with()), "a", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive,
        archive.open("word/large.xml", "w") as part,
    ):
        part.writelines([b" " * 2**20] * 300)
    document = await read_file(written("a.docx", output.getvalue()), 60)
    assert document.gap == "reading it takes more than 512 MB of memory"
    assert EMAIL in (await read_file(page, 60)).text


async def test_a_file_with_too_much_text_leaves_a_gap(written):
    data = with_part(docx_with(), "word/large.xml", f"<t>{'word ' * 2_200_000}</t>")
    assert "characters" in (await read_file(written("a.docx", data), 60)).gap


async def test_a_worker_that_has_died_is_replaced(written, page):
    await read_file(written("b.html", b"<p>Starts a worker"), 60)
    for pid in workers():
        os.kill(pid, signal.SIGKILL)
    await until(lambda: not workers())
    assert EMAIL in (await read_file(page, 60)).text


def test_an_application_is_not_imported_again_and_can_fork(written):
    program = f"""
        import os, pathlib
        from guardtrace import GuardrailClient, pii

        def status(name, text):
            (path := pathlib.Path(name)).write_text(text + " {EMAIL}")
            verdict = GuardrailClient().evaluate_sync(pii(["Email"], local=True), "", attachments=path)
            return verdict.files[0].status

        def has_children():
            return any(each.read_text() for each in pathlib.Path("/proc/self/task").glob("*/children"))

        print(status("a.txt", "Plain"), has_children())
        print(status("a.html", "Parent"), has_children(), flush=True)
        if os.fork() == 0:
            print(status("b.html", "Child"), flush=True)
            raise SystemExit
        os.wait()
        print(status("c.html", "Parent again"))
    """
    path = written("application.py", textwrap.dedent(program).encode())
    result = subprocess.run(
        [sys.executable, path], cwd=path.parent, capture_output=True, text=True, timeout=90
    )
    assert result.stdout.split() == ["flagged", "False", "flagged", "True", "flagged", "flagged"], (
        result.stderr
    )


def start(program, *files):
    """Starts a program in which `status(n)` evaluates the file of that number."""
    prelude = """
import os, pathlib, subprocess, sys

def status(number):
    from guardtrace import GuardrailClient, pii
    path = pathlib.Path(sys.argv[number])
    return GuardrailClient().evaluate_sync(pii(["Email"], local=True), "", attachments=path).files[0].status
"""
    command = [sys.executable, "-c", prelude + textwrap.dedent(program), *files]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def test_under_gevent_an_application_that_has_read_a_file_can_start_a_process(written, page):
    pytest.importorskip("gevent")
    program = """
        from gevent import monkey
        monkey.patch_all()
        print(status(1), subprocess.run(["true"]).returncode, status(2))
    """
    with start(program, page, written("b.html", EMAIL.encode())) as application:
        try:
            assert application.communicate(timeout=60)[0].split() == ["flagged", "0", "flagged"]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(application.pid, signal.SIGKILL)


async def test_a_busy_worker_ends_when_its_application_is_killed(written, slow, page):
    with start("print(status(1), flush=True); status(2)", page, written("a.pdf", slow)) as application:
        await asyncio.to_thread(application.stdout.readline)
        await asyncio.sleep(1)
        ((worker, state),) = workers(application.pid).items()
        application.kill()
    assert state == "R"

    def has_ended():
        try:
            return not Path(f"/proc/{worker}/cmdline").read_bytes()
        except OSError:
            return True

    await until(has_ended)
