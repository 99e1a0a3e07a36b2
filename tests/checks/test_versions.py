"""A check's version changes with its definition, and with nothing else."""

import os
import subprocess
import sys

import pytest

from guardtrace import custom_check, llm_judge, pii, rules
from tests.checks.models import Judge

SOURCE = """
import functools, re
WORDS = {"one", "two", "three"}
PATTERN = re.compile("a+")
seen = []

def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)
    return wrapper

def helper(text):
    return text.lower() if text else helper("x")

@logged
def rule(text, limit=5):
    seen.append(text)
    return len(text) > limit or any(word in {"x", "y", "z"} for word in WORDS) or PATTERN.match(helper(text))
"""


def version(source, build=rules):
    exec(source, module := {})
    return build(module["rule"]).version


@pytest.mark.parametrize("build", [rules, custom_check])
@pytest.mark.parametrize(
    "edit",
    [("> limit", "< limit"), ("=5", "=6"), ('"y"', '"w"'), ("two", "ten"), ("a+", "b+"), ("lower", "upper")],
)
def test_an_edit_to_the_code_is_a_new_version(build, edit):
    assert version(SOURCE.replace(*edit), build) != version(SOURCE, build)


def test_layout_and_the_data_in_variables_are_no_edit():
    assert version("\n# A comment\n" + SOURCE.replace("seen = []", "seen = [1]")) == version(SOURCE)


def test_another_process_has_the_same_version():
    program = f"{SOURCE}\nfrom guardtrace import rules\nprint(rules(rule).version)"
    env = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True).stdout
    assert printed.strip() == version(SOURCE)


def test_a_local_checks_version_follows_its_arguments():
    class Named(Judge):
        model_name: str

    def judge(rule="Rule", model="a", **options):
        return llm_judge(rule, model=Named(model_name=model).bind(), **options).version

    assert judge() == judge()
    assert len({judge(), judge("Other"), judge(model="b"), judge(threshold=4)}) == 4
    assert pii(["URL", "email"], local=True).version == pii(["Email", "URL"], local=True).version
    assert pii("URL", local=True).version != pii("Email", local=True).version
