"""What an environment shares with its base follows from the base's metadata."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "describe_python.py"


def install(site, name, files, requires=()):
    metadata = site / f"{name}.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("".join(f"Requires-Dist: {line}\n" for line in requires))
    (metadata / "RECORD").write_text("".join(f"{file},,\n" for file in files))
    for file in files:
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (site / file).touch()


def describe(tmp_path, *sites):
    answer = tmp_path / "answer.json"
    variables = {"PYTHONPATH": ":".join(map(str, sites))}
    subprocess.run([sys.executable, "-S", SCRIPT, answer], env=variables, check=True)
    return json.loads(answer.read_text())


def test_pytorch_comes_with_its_requirements_and_nothing_else(tmp_path):
    site = tmp_path / "lib" / "site"
    install(
        site,
        "torch-2.0+cpu",
        ["torch/__init__.py", "torchgen/a.py", "../bin/torchrun"],
        [
            "Typing_Extensions>=4",
            "absent",
            'optree; extra == "optree"',
            "toolkit[cublas]==1",
            "old",
        ],
    )
    install(site, "typing_extensions-4.1", ["typing_extensions.py", "__pycache__/a.pyc"], ["torch"])
    install(site, "toolkit-1", [], ["cublas; extra == 'cublas'", "cufft; extra == 'cufft'"])
    for name in ("optree", "cublas", "cufft", "peft"):
        install(site, f"{name}-1", [f"{name}/a.py"])
    (site / "old-5-py3.8.egg-info").mkdir()
    (site / "old-5-py3.8.egg-info" / "top_level.txt").write_text("old\n")
    (site / "old.py").touch()

    answer = describe(tmp_path, site)
    shared = {name: [Path(path).name for path in paths] for name, paths in answer["torch"].items()}
    assert shared == {
        "cublas": ["cublas", "cublas-1.dist-info"],
        "old": ["old-5-py3.8.egg-info", "old.py"],
        "toolkit": ["toolkit-1.dist-info"],
        "torch": ["torch", "torch-2.0+cpu.dist-info", "torchgen"],
        "typing-extensions": ["typing_extensions-4.1.dist-info", "typing_extensions.py"],
    }
    assert [answer["installed"][name] for name in ("torch", "old", "peft")] == ["2.0+cpu", "5", "1"]


def test_the_first_on_the_module_path_counts(tmp_path):
    install(tmp_path / "first", "lib-2", ["lib.py"])
    install(tmp_path / "second", "lib-1", ["lib.py"])
    answer = describe(tmp_path, tmp_path / "first", tmp_path / "second")
    assert (answer["installed"], answer["torch"]) == ({"lib": "2"}, {})
