"""Arguments of `guardtrace check`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from guardtrace.cli.oncall.arguments import AsJson
from guardtrace.cli.sandbox import JudgeModelOption, JudgeUrlOption, PhraseOption, sandbox_from_options

_MODEL = "gpt-4o-2024-08-06"
_THRESHOLD = 2.0


def check(
    text: Annotated[str | None, typer.Argument(help="The text to check. Default: standard input.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="Read the text from a file.")
    ] = None,
    attach: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A local file, or an attachment's ID or ID:NAME. Repeatable."),
    ] = None,
    cases: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run labelled examples, one JSON object a line.")
    ] = None,
    text_field: Annotated[
        str | None, typer.Option(metavar="KEY", help="The key of a case's text.", show_default="text")
    ] = None,
    label_field: Annotated[
        str | None, typer.Option(metavar="KEY", help="The key of a case's label.", show_default="expect")
    ] = None,
    violated_label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL", help="A label that means violated; any other then means passed. Repeatable."
        ),
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An agent.json, or a list of guardrails.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this guardrail of the policy. Repeatable.")
    ] = None,
    rule: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A rule for an LLM judge, in place of a policy.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The service's model for --rule.", show_default=_MODEL)
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=6, help="For --rule; lower is stricter.", show_default=f"{_THRESHOLD:g}"),
    ] = None,
    scope: Annotated[
        Literal["agent", "llm", "tool"] | None,
        typer.Option(case_sensitive=False, help="Run this scope's guardrails.", show_default="agent and llm"),
    ] = None,
    stage: Annotated[
        Literal["pre", "post"] | None,
        typer.Option(
            case_sensitive=False, help="Run this stage's guardrails.", show_default="either; pre for a tool"
        ),
    ] = None,
    tool: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Run this tool's guardrails. The text is its arguments; at post, its result."
        ),
    ] = None,
    arguments: Annotated[
        str | None, typer.Option("--input", metavar="JSON", help="At post, the tool's arguments.")
    ] = None,
    sandbox: Annotated[
        bool, typer.Option("--sandbox", help="Ask an embedded sandbox, not the configured service.")
    ] = False,
    phrase: PhraseOption = None,
    judge_url: JudgeUrlOption = None,
    judge_model: JudgeModelOption = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Cases to run at once.")] = 8,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="For one evaluation.", show_default="30, or 150 with files"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Try a policy or a rule on text and files, or on labelled cases. No action runs.

    Exits with 0 if passed, 1 if violated (for cases, on a miss or false alarm), 2 on an error, 3 if a
    file went unjudged.
    """
    one_sample = attach or any(each is not None for each in (text, file, arguments))
    for wrong, message in (
        ((policy is None) == (rule is None), "give either --policy or --rule"),
        (policy and (model or threshold is not None), "--model and --threshold go with --rule"),
        (rule is not None and not rule.strip(), "--rule is empty"),
        (only and not policy, "--only goes with --policy"),
        (cases and one_sample, "with --cases, the text, attachments and input come from each case"),
        (
            not cases and (text_field or label_field or violated_label),
            "--text-field, --label-field and --violated-label go with --cases",
        ),
        (not sandbox and (phrase or judge_url or judge_model), "--phrase and --judge-* go with --sandbox"),
    ):
        if wrong:
            raise typer.BadParameter(message)

    from guardtrace.cli.check.cases import Layout
    from guardtrace.cli.check.command import Options, run_check

    options = Options(
        text=text,
        file=file,
        attach=attach or (),
        cases=cases,
        layout=Layout(text_field or "text", label_field or "expect", violated_label or ()),
        policy=policy,
        only=only or (),
        rule=rule,
        model=model or _MODEL,
        threshold=_THRESHOLD if threshold is None else threshold,
        scope=scope,
        stage=stage,
        tool=tool,
        input=arguments,
        sandbox=sandbox_from_options(phrase, judge_url, judge_model) if sandbox else None,
        concurrency=concurrency,
        timeout=timeout,
        as_json=as_json,
    )
    raise typer.Exit(run_check(options))
