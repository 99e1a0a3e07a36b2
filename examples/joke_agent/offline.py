"""Tell a joke with no account: `python examples/joke_agent/offline.py banana`."""

import json
import os
import sys

from graph import graph

from guardtrace import GuardrailViolation
from guardtrace.sandbox import Sandbox

with Sandbox() as sandbox:
    for name in [name for name in os.environ if name.startswith(("UIPATH_", "UNATTENDED_"))]:
        del os.environ[name]
    os.environ.update(sandbox.env)
    try:
        print(json.dumps(graph.invoke({"topic": " ".join(sys.argv[1:]) or "banana"}), ensure_ascii=False))
    except GuardrailViolation as violation:
        sys.exit(str(violation))
