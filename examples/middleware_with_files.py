"""Middleware judges a run's files. Runs offline: `python examples/middleware_with_files.py`."""

from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel

from guardtrace import Guard, GuardrailViolation, llm_judge
from guardtrace.langgraph import GuardrailMiddleware
from guardtrace.sandbox import Sandbox

judge = llm_judge("No salary data.", model="gpt-4o-2024-08-06", name="HR", applies_to="Both")

with Sandbox(phrases=["salary"]) as sandbox, sandbox.in_environment():
    agent = create_agent(
        FakeListChatModel(responses=["A scripted summary."]),
        middleware=[GuardrailMiddleware(Guard(judge, scopes=["agent"], stage="pre"))],
    )
    notes = sandbox.add_file("notes.txt", "The office closes on Friday.")
    payroll = sandbox.add_file("payroll.csv", "name,salary")
    for files in ([notes], [notes, payroll]):
        try:
            print(
                agent.invoke({"messages": ["Summarise these."], "job_attachments": files})["messages"][
                    -1
                ].text
            )
        except GuardrailViolation as violation:
            print("Blocked:", [file.status for file in violation.verdict.files])
