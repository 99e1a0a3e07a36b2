"""However a process ends, each evaluation arrives once, or one line says that it did not."""

import signal
import socket
import sys

import pytest

from tests.stack.waiting import eventually
from tests.telemetry.receiver import run, started

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")


def test_sigterm_in_the_midst_of_work_flushes_and_still_ends_the_process(receiver):
    program = """
        setup_telemetry()
        from guardtrace import rules
        check, done = rules(lambda _: False), 0
        while True:
            client.evaluate_sync(check, "hi")
            done += 1
            if done >= 240:
                os.write(1, b"%d\\n" % done)
    """
    with started(program) as process:
        process.terminate()
        done = int(["240", *process.stdout.read().split()][-1])
        assert process.wait(60) == -signal.SIGTERM
    assert {len(receiver.spans()), receiver.counts()} <= {done, done + 1}


HANDLERS = {
    "set before, and exits hard": ("signal.signal(15, lambda *_: os._exit(7)); setup_telemetry()", 7),
    "set after": ("setup_telemetry(); signal.signal(15, lambda *_: sys.exit(7))", 7),
    "set after, and calls ours": (
        "setup_telemetry(); ours = signal.signal(15, lambda *given: (ours(*given), os._exit(7)))",
        7,
    ),
    "ignores it": ("signal.signal(15, signal.SIG_IGN); setup_telemetry()", 0),
    "restores ours and raises it again, as uvicorn does": (
        "setup_telemetry()\n"
        "ours = signal.signal(15, lambda *_: (signal.signal(15, ours), signal.raise_signal(15)))",
        -signal.SIGTERM,
    ),
}


@pytest.mark.parametrize(("start", "code"), HANDLERS.values(), ids=list(HANDLERS))
def test_an_applications_own_handler_keeps_working(receiver, start, code):
    run(f"{start}\nevaluate(3)\nsignal.raise_signal(signal.SIGTERM)", code)
    assert (len(receiver.spans()), receiver.counts()) == (3, 3)


def test_an_event_loops_handler_keeps_working(receiver):
    run("""
        import asyncio
        async def main():
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            setup_telemetry()
            evaluate()
            os.kill(os.getpid(), signal.SIGTERM)
            await stop.wait()
            evaluate()
        asyncio.run(main())
    """)
    assert receiver.counts() == 2


@pytest.mark.parametrize(("end", "code"), [("", 0), ("signal.raise_signal(15)", -signal.SIGTERM)])
def test_background_work_is_drained_before_the_last_flush(receiver, end, code):
    program = f"""
        from guardtrace.telemetry.ending import before_flush
        queued = [1, 2]
        before_flush(lambda: 1 / 0)
        before_flush(lambda: [evaluate(queued.pop()) for _ in queued[:]])
        setup_telemetry()
        evaluate()
        {end}
    """
    run(program, code)
    assert receiver.counts() == 4


def test_trouble_is_exported_without_waiting_for_the_end(receiver):
    with started("setup_telemetry(); say(evaluate(degraded=True)); input()"):
        # Far below the SDK's minute, and far above the three seconds that it takes on a quiet machine.
        eventually(lambda: (len(receiver.spans()), receiver.counts()), (1, 1), within=20)


def test_forked_children_count_only_their_own(receiver):
    run("""
        from opentelemetry import metrics
        setup_telemetry()
        orders = metrics.get_meter("shop").create_counter("orders")
        orders.add(10)
        evaluate(10, degraded=True)
        for _ in range(3):
            if not os.fork():
                orders.add(1)
                evaluate()
                sys.exit()
        for _ in range(3):
            assert os.wait()[1] == 0
    """)
    assert (receiver.counts(), receiver.counts("orders")) == (13, 13)
    assert len({span.span_id for span in receiver.spans()}) == len(receiver.spans()) == 13
    assert receiver["logs"].count(b"left files unjudged") == 10


@pytest.mark.parametrize("where", ["setup_telemetry()", ""], ids=["in the parent", "in the worker"])
def test_a_multiprocessing_worker_flushes_though_it_skips_atexit(receiver, where):
    run(f"""
        import multiprocessing
        {where}
        worker = multiprocessing.get_context("fork").Process(target=lambda: (setup_telemetry(), evaluate(2)))
        worker.start()
        worker.join()
    """)
    assert (len(receiver.spans()), receiver.counts()) == (2, 2)


@pytest.mark.parametrize(
    ("protocol", "listening", "end", "code", "cause"),
    [
        ("http/protobuf", False, "", 0, "ConnectionError"),
        ("http/protobuf", True, "signal.raise_signal(15)", -signal.SIGTERM, "no answer in time"),
        ("grpc", False, "", 0, "UNAVAILABLE"),
    ],
)
def test_without_a_collector_one_line_says_what_was_lost(service, protocol, listening, end, code, cause):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        if listening:
            nobody.listen()
        done = run(
            f"setup_telemetry(); evaluate(4)\n{end}",
            code,
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{nobody.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
            OTEL_EXPORTER_OTLP_TIMEOUT="600",  # The run would time out if the end waited for this.
        )
    lost = "8 routine span(s), 4 evaluation count(s)"
    assert done.stderr == f"Telemetry was lost, since its OTLP export failed ({cause}): {lost}.\n"


@pytest.mark.parametrize(("end", "code"), [("", 0), ("signal.raise_signal(15)", -signal.SIGTERM)])
def test_queued_shadow_evaluations_get_their_verdicts_before_the_end(receiver, end, code):
    program = f"""
        from guardtrace import Guard, custom_check
        setup_telemetry()
        slow = custom_check(lambda text: bool(time.sleep(0.05)), name="Slow")
        guards = [Guard(check, mode="shadow") for check in (slow, llm_judge("No.", model="m"))]
        for number in range(10):
            client.enforce_sync(guards, f"Text {{number}}.")
        {end}
    """
    run(program, code)
    assert receiver.counts(by="guardrail.outcome") == {"passed": 20}
