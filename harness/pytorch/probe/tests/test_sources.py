"""Rules that the probe's sources keep."""

import ast
import re
from pathlib import Path

import pytest

PROBE = Path(__file__).parents[1]
SOURCES = [*PROBE.glob("*.py"), *PROBE.glob("rankle_probe/**/*.py")]
PYTHONS_OWN = {
    *("_getframe", "_current_frames", "_asdict", "_fields", "_replace"),
    *("_exit", "_shutdown", "_run_exitfuncs"),
}


def dotted_names_in(node):
    if isinstance(node, ast.Attribute):
        yield node.attr
    elif isinstance(node, ast.alias):
        yield node.name
    elif isinstance(node, ast.ImportFrom):
        yield node.module or ""
    elif isinstance(node, ast.Call):  # such as getattr(owner, "_name")
        yield from (word.value for word in node.args if isinstance(word, ast.Constant))
    elif isinstance(node, ast.Subscript):  # such as sys.modules["torch._name"]
        yield from (word.value for word in ast.walk(node.slice) if isinstance(word, ast.Constant))


def private_names_in(text):
    dotted = (name for node in ast.walk(ast.parse(text)) for name in dotted_names_in(node))
    names = {part for name in dotted if isinstance(name, str) for part in name.split(".")}
    return {name for name in names if re.fullmatch(r"_(?!_\w+__$)\w+", name)} - PYTHONS_OWN


@pytest.mark.parametrize(
    "text",
    [
        "torch._C.f()",
        "import torch._C",
        "from torch import _C",
        "from torch._C import f",
        "getattr(torch, '_C')",
        "sys.modules['torch._C']",
    ],
)
def test_the_search_finds_a_private_name_in_each_form(text):
    assert private_names_in(text) == {"_C"}


def test_only_internals_and_virtual_use_private_names():
    users = {source: private_names_in(source.read_text()) for source in SOURCES}
    assert {source.parent.name for source, found in users.items() if found} == {
        "internals",
        "virtual",
    }


@pytest.mark.parametrize("name", ["__init__", "channel", "imports", "signals", "../sitecustomize"])
def test_what_refuses_an_old_pytorch_is_python_3_7(name):
    text = (PROBE / "rankle_probe" / f"{name}.py").read_text()
    assert ast.parse(text, feature_version=(3, 7)).body
