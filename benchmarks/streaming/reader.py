"""The loop of a contender's process: for each line of input, read one answer and print when its text came.

It needs only the standard library, since a peer's environment runs it too.
"""

import asyncio
import inspect
import json
import sys
import time


def serve(read, close=None):
    """`read`, sync or async, asks for one answer and hands each piece of its text to a function."""
    results, sys.stdout = sys.stdout, sys.stderr
    with asyncio.Runner() as runner:
        for _ in sys.stdin:
            print(json.dumps(_timed(read, runner)), file=results, flush=True)
        if close:
            runner.run(close())


def _timed(read, runner):
    pieces, started, cpu = [], time.perf_counter(), time.process_time()

    def got(text):
        if text:
            pieces.append((time.perf_counter() - started, text))

    if inspect.iscoroutine(reading := read(got)):
        runner.run(reading)
    return {"pieces": pieces, "cpu": time.process_time() - cpu}
