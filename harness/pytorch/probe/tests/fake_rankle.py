"""Rankle's end of the channel. It keeps what the probes say, and judges nothing."""

import json
import os
import selectors
import socket
import tempfile
import time

PATIENCE_SECONDS = 100


class FakeRankle:
    def __init__(self, answer=None):
        """`answer(message)` may return bytes, which are sent back."""
        self.answer = answer
        self.connections = []  # a list of messages for each
        self.folder = tempfile.TemporaryDirectory()
        self.path = os.path.join(self.folder.name, "channel")
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(self.path)
        self.listener.listen(64)
        self.selector = selectors.PollSelector()
        self.selector.register(self.listener, selectors.EVENT_READ)

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        for key in self.selector.get_map().values():
            key.fileobj.close()
        self.folder.cleanup()

    def variables(self, rank=0, world_size=1, checks=None, extra=None, **more):
        checks = sorted(ALL_CHECKS if checks is None else checks)
        settings = dict(rank=rank, world_size=world_size, checks=checks, extra=extra, **more)
        return {"RANKLE_CHANNEL": self.path, "RANKLE_SETTINGS": json.dumps(settings)}

    def serve_until(self, has_ended):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not has_ended():
            assert time.monotonic() < deadline, f"the job hangs, after {self.messages()[-5:]}"
            self.serve(0.005)
        while self.serve(0):
            pass

    def serve(self, seconds):
        events = self.selector.select(seconds)
        for key, _ in events:
            if key.fileobj is self.listener:
                self.connections.append([])
                state = bytearray(), self.connections[-1]
                self.selector.register(self.listener.accept()[0], selectors.EVENT_READ, state)
            else:
                self.read(key.fileobj, *key.data)
        return bool(events)

    def read(self, connection, unread, messages):
        try:
            data = connection.recv(1 << 20)
        except ConnectionResetError:  # the probe has left an answer unread
            data = b""
        if not data:
            self.selector.unregister(connection)
            connection.close()
        *lines, unread[:] = (unread + data).split(b"\n")
        for line in lines:
            messages.append(json.loads(line.decode()))
            answer = self.answer and self.answer(messages[-1])
            if answer:
                connection.sendall(answer)

    def messages(self, kind=None, rank=None):
        """Of one kind, or all; and from one rank, or from every process."""
        chosen = [c for c in self.connections if rank is None or (c and c[0].get("rank") == rank)]
        return [message for c in chosen for message in c if kind in (None, message["is"])]

    def reasons(self, extent):
        return sorted({gap["reason"] for gap in self.messages("gap") if gap["extent"] == extent})

    def lost_checks(self):
        """A gap that names no checks is about them all."""
        gaps = [gap for gap in self.messages("gap") if gap["extent"] == "lost"]
        return {check for gap in gaps for check in gap.get("checks", ALL_CHECKS)} & ALL_CHECKS

    def observations(self, what, rank=None):
        return [m for m in self.messages("observation", rank) if m["what"] == what]

    def operations(self, rank=0):
        """Without the making of stores and groups."""
        return [post for post in self.messages("post", rank) if not post.get("is_setup")]

    def checks_with_evidence(self):
        evidence = {
            "collectives": self.operations(),
            "replicas": self.messages("replicas"),
            "data": self.messages("rows"),
            "updates": self.messages("update"),
        }
        return {check for check, messages in evidence.items() if messages}


# Those of the user's own run. The check `reference` has extra runs.
ALL_CHECKS = frozenset(["collectives", "replicas", "data", "updates"])
