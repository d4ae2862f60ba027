"""A new Python that finds the probe on its PYTHONPATH."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from fake_rankle import ALL_CHECKS, FakeRankle
from training import STEPS

TESTS = Path(__file__).parent


def python(*arguments, path=(), probed=True):
    """What it printed, and the Rankle that has listened. It must succeed."""
    with FakeRankle() as rankle, tempfile.TemporaryFile("w+") as output:
        variables = {**os.environ, "RANK": "0", **(rankle.variables() if probed else {})}
        variables["PYTHONPATH"] = os.pathsep.join(map(str, [TESTS.parent] * probed + [*path]))
        words = [sys.executable, *arguments]
        with subprocess.Popen(words, env=variables, stdout=output, stderr=output) as process:
            try:
                rankle.serve_until(lambda: process.poll() is not None)
            finally:
                process.kill()
        output.seek(0)
        printed = output.read()
        assert process.returncode == 0, printed
        return printed, rankle


def library(name, text):
    folder = Path("library").resolve()
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(text)
    return [folder]


@pytest.mark.parametrize("path", [[], ["/first", "second"]], ids=str)
def test_the_module_path_is_as_without_the_probe(path):
    script = "import sys; print(sys.path, 'torch' in sys.modules)"
    printed, rankle = python("-c", script, path=path)
    assert printed == python("-c", script, path=path, probed=False)[0]
    assert rankle.connections == []


def test_the_users_sitecustomize_runs_once_and_keeps_its_name():
    path = library("sitecustomize", "print('started'); owner = 'the user'")
    printed, _ = python("-c", "import sitecustomize; print(sitecustomize.owner)", path=path)
    assert printed == "started\nthe user\n"


@pytest.mark.parametrize("text", ["import nothing_of_this_name", "1 / 0"])
def test_a_fault_in_the_users_sitecustomize_shows_as_without_the_probe(text):
    path = library("sitecustomize", text)
    printed, _ = python("-c", "pass", path=path)
    assert "Error in sitecustomize" in printed
    assert printed == python("-c", "pass", path=path, probed=False)[0]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("__version__ = '2.3.1+cpu'", "cannot check PyTorch 2.3.1+cpu, as it needs 2.4 or later"),
        ("__version__ = '1.13.0'", "cannot check PyTorch 1.13.0, as it needs 2.4 or later"),
        ("", "cannot check a torch that has no version"),
        ("__version__ = '2.10.0a0'", "could not start on PyTorch 2.10.0a0: ModuleNotFoundError"),
    ],
)
def test_an_old_or_fake_torch_is_refused_and_the_program_runs(text, reason):
    printed, rankle = python("-c", "import torch; print('ran')", path=library("torch", text))
    assert printed == "ran\n"
    assert rankle.lost_checks() == ALL_CHECKS
    (told,) = rankle.reasons("lost")
    assert reason in told


def test_a_torch_that_cannot_be_imported_raises_its_own_exception():
    script = "try: import torch\nexcept OSError as error: print(error)"
    printed, rankle = python("-c", script, path=library("torch", "raise OSError('no library')"))
    assert printed == "no library\n"
    assert rankle.connections == []


def test_the_real_torch_is_probed_from_its_import_on():
    script = """
import importlib.util, sys, warnings
importlib.util.find_spec("torch")  # as libraries do, to see whether it is there
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import torch
print([str(warning.message) for warning in caught if "rankle_probe" in warning.filename])
print("torch._dynamo" in sys.modules)
import training
training.train_alone()
"""
    printed, rankle = python("-c", script, path=[TESTS])
    assert printed == "[]\nFalse\n"
    assert len(rankle.messages("update")) == STEPS
    assert rankle.lost_checks() == set()
