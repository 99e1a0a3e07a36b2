"""Tell a joke with no account: `python examples/joke_agent/offline.py banana`."""

import json
import sys

from graph import graph

from guardtrace import GuardrailViolation
from guardtrace.sandbox import Sandbox

with Sandbox() as sandbox, sandbox.in_environment():
    try:
        print(json.dumps(graph.invoke({"topic": " ".join(sys.argv[1:]) or "banana"}), ensure_ascii=False))
    except GuardrailViolation as violation:
        sys.exit(str(violation))
