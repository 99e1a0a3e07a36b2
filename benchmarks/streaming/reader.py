"""The loop of a contender's process: for each line of input, read one answer and print when its text came.

It needs only the standard library, since a peer's environment runs it too.
"""

import asyncio
import inspect
import json
import sys
import time


def serve(read, close=None):
    """`read`, sync or async, asks for one answer and hands each piece of its text to a function.

    Each line is a JSON object with further arguments for it. What it returns is printed too.
    """
    results, sys.stdout = sys.stdout, sys.stderr
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            print(json.dumps(_timed(read, json.loads(line), runner)), file=results, flush=True)
        if close:
            runner.run(close())


def _timed(read, request, runner):
    pieces, started, cpu = [], time.perf_counter(), time.process_time()

    def got(text):
        if text:
            pieces.append((time.perf_counter() - started, text))

    if inspect.iscoroutine(result := read(got, **request)):
        result = runner.run(result)
    return {"pieces": pieces, "cpu": time.process_time() - cpu, "result": result}
