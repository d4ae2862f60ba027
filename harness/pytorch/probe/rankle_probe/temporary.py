"""Temporary folders that a killed job would leave behind go into Rankle's, which is removed."""

from __future__ import annotations

import os
import sys

from . import internals
from .guard import Call, Guard
from .imports import after_import

TORCHRUNS_LOGS = "torch.distributed.elastic.multiprocessing.api"
LONGEST_SOCKET_FOLDER = 107 - len("/listener-12345678")


def redirect_temporary_folders(guard: Guard) -> None:
    rankles = os.path.dirname(guard.channel.path)
    # Under Landlock, TMPDIR is the only part of it that can be written.
    chosen = os.environ.get("TMPDIR", "")
    folder = chosen if chosen.startswith(rankles + os.sep) else rankles
    if len(os.fsencode(folder)) <= LONGEST_SOCKET_FOLDER:
        internals.choose_multiprocessing_folder(folder)

    def choose_log_folder(call: Call) -> None:
        """Logs that the user has asked for stay where they are."""
        wanted = any(call.named.get(name) for name in ("log_dir", "redirects", "tee"))
        if len(call.positional) == 1 and not wanted:
            call.named["log_dir"] = folder

    def observe_logs() -> None:
        specs = sys.modules[TORCHRUNS_LOGS].DefaultLogsSpecs
        guard.observe(specs, "__init__", before=choose_log_folder)

    after_import(TORCHRUNS_LOGS, lambda: guard.run(observe_logs))
