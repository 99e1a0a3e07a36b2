"""Draws oncall.svg from a real run of the demo: python docs/images/oncall.py"""

import contextlib
import io
import re
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

from guardtrace.cli.demo.command import run_demo
from guardtrace.cli.oncall.causes import Kind
from guardtrace.cli.oncall.explain import explain_trace
from guardtrace.cli.oncall.explain_view import print_explanation
from guardtrace.cli.oncall.files import Files
from guardtrace.cli.oncall.report import build_report
from guardtrace.cli.oncall.report_view import print_triage
from guardtrace.cli.window import Window

PICTURE = Path(__file__).resolve().with_suffix(".svg")


def main() -> None:
    out = Console(record=True, width=110, file=io.StringIO(), highlight=False)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_demo(Path("traces.jsonl"))
        source = Files(["traces.jsonl"])
        kinds = [Kind.VIOLATIONS, Kind.UNCHECKED]
        report = build_report(source, Window(), kinds, ids=1)
        out.print(
            f"[green]$[/] guardtrace triage --only violations --only unchecked --ids 1 {source.arguments}"
        )
        print_triage(out, report, source.arguments)
        trace_id = report.groups[0].traces.ids()[0]
        out.print(f"\n[green]$[/] guardtrace explain {trace_id} {source.arguments}")
        print_explanation(out, explain_trace(trace_id, source.trace(trace_id)))
    svg = out.export_svg(title="guardtrace", theme=MONOKAI)
    # rich links to a font on the web; use the reader's own instead.
    svg = re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.DOTALL)
    PICTURE.write_text(svg.replace("Fira Code,", "Menlo, Consolas, 'DejaVu Sans Mono',"), encoding="utf-8")


if __name__ == "__main__":
    main()
