"""Times the reading of generated documents: `python -m benchmarks.documents [FOLDER]`.

With a folder, it counts instead which of the files there are read whole.
"""

import asyncio
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from guardtrace import GuardrailClient, custom_check
from guardtrace.checks.local_files import read_file
from tests.documents import files
from tests.sandbox.pdfs import pdf, text_page

SENTENCE = "Order {} was packed on Monday and should arrive by the end of the week."


def sentences(count):
    return [SENTENCE.format(number) for number in range(count)]


def workbook(rows):
    def fill(book, sheet):
        for row in range(rows):
            sheet.write_row(row, 0, [f"Order {row}", *range(row, row + 9)])

    return files.xlsx_with(fill)


def samples():
    for pages in (1, 200):
        page = b"\n".join(map(text_page, sentences(50)))
        yield f"PDF, {pages} pages of 50 lines", "pdf", pdf(*[page] * pages)
    for count in (50, 10_000):
        lines = sentences(count)
        yield f"DOCX, {count:,} paragraphs", "docx", files.docx_with(lambda d: [*map(d.add_paragraph, lines)])  # noqa: B023
        yield f"XLSX, {count:,} rows of 10 cells", "xlsx", workbook(count)
        yield f"HTML, {count:,} paragraphs", "html", "".join(f"<p>{line}</p>" for line in lines).encode()
        yield f"Mail, {count:,} lines", "eml", files.mail("\n".join(lines), cte="base64").as_bytes()
        yield f"RTF, {count:,} paragraphs", "rtf", files.rtf("\\par ".join(lines))
    yield "PPTX, 1 slide", "pptx", files.pptx_with()


def cpu_seconds():
    """Of this process and its workers, ended or not."""
    own = psutil.Process()
    return (
        time.process_time() + sum(own.cpu_times()[2:4]) + sum(sum(w.cpu_times()[:2]) for w in own.children())
    )


async def time_samples(folder):
    client, check = GuardrailClient(), custom_check(lambda text: False)
    warm_up = [("First file of the process, a PDF", "pdf", pdf(text_page("Hello")))]
    for at, (name, extension, data) in enumerate([*warm_up, *samples()]):
        (path := folder / f"{at}.{extension}").write_bytes(data)
        before = cpu_seconds()
        verdict = await client.evaluate(check, "Hello", attachments=path)
        print(f"{name:40}{1000 * (cpu_seconds() - before):8.0f} ms  {verdict.files[0].status}")


async def count_gaps(folder):
    counts = Counter([(path.suffix, (await read_file(path, 60)).gap or "read") for path in folder.iterdir()])
    for (extension, outcome), count in sorted(counts.items()):
        print(f"{extension:8}{count:5}  {outcome}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(count_gaps(Path(sys.argv[1])) if sys.argv[1:] else time_samples(Path(scratch)))
