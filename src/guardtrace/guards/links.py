"""Links into UiPath's web pages, for a reviewer in Action Center."""

import os
from typing import Any
from urllib.parse import quote

from uipath.platform.common import UiPathConfig, UiPathUrl

from guardtrace._core.files import entries_of, plain_entry
from guardtrace.verdict import Verdict


def flagged_files(verdict: Verdict, attachments: Any) -> dict[str, str]:
    """A link for each flagged file, by its name. Outside a job the links are empty."""
    names = {entry["id"]: entry["fileName"] for entry in map(plain_entry, entries_of(attachments))}
    links: dict[str, str] = {}
    for file in verdict.files:
        if file.id and file.status == "flagged":
            name = "".join(each if each.isprintable() else " " for each in names.get(file.id) or file.id)
            page = _page("agents_", "attachments", UiPathConfig.tenant_id, file.id)
            # The app would take a dot or a tilde in a link for the end of it.
            query = quote(name, safe="").replace(".", "%2E").replace("~", "%7E")
            links[f"{name} ({file.id})" if name in links else name] = page and f"{page}?name={query}"
    return links


def trace() -> str:
    """A link to the job's trace; empty outside a job."""
    job = UiPathConfig
    if job.project_id:
        page = _page("studio_", "designer", job.project_id)
        return page and page + (
            f"?solutionId={quote(solution)}" if (solution := job.studio_solution_id) else ""
        )
    process = (job.folder_key, job.process_uuid, job.project_key, job.process_version)
    return _page("agents_", "deployed", *process, "traces", job.trace_id)


def _page(*path: str | None) -> str:
    parts = (UiPathConfig.organization_id, *path)
    if not (all(parts) and (url := os.getenv("UIPATH_URL"))):
        return ""
    return "/".join([UiPathUrl(url).base_url, *(quote(str(part), safe="") for part in parts)])
