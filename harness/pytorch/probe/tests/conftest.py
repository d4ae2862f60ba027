"""Imports torch once, so that each test's ranks are cheap forks of this process."""

import os

# A fork has none of its parent's threads, so this process must start none.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import gc

import pytest
import torch
from rankle_probe import internals

internals.import_compiler()
gc.freeze()
pytest.register_assert_rewrite("fake_rankle", "forks", "training")


def pytest_report_header():
    return f"PyTorch {torch.__version__}"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
