"""What the probe tells Rankle of a job, and how it takes Rankle's requests."""

import array
import json
import os
import re
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from fake_rankle import ALL_CHECKS
from forks import run, run_well
from rankle_probe import channel
from training import STEPS, join, new_model, train, train_with_ddp


@pytest.fixture(scope="module")
def ddp():
    return run_well(train_with_ddp, 2)


def numbers_in(digits):
    return array.array("d", bytes.fromhex(digits)).tolist()


def test_each_rank_begins_with_a_hello_and_ends_with_an_exit(ddp):
    assert len(ddp.rankle.connections) == 2
    for rank in 0, 1:
        hello, *_, last = ddp.rankle.messages(rank=rank)
        assert hello["is"] == "hello"
        assert (hello["protocol"], hello["pytorch"]) == (channel.PROTOCOL, torch.__version__)
        assert (hello["slot"], hello["size"]) == (rank, 2)
        assert last == {"is": "exit", "code": ""}


def test_the_protocol_has_the_version_that_rankle_expects():
    headers = (Path(__file__).parents[2] / "exec").glob("*.h")
    text = "".join(header.read_text() for header in headers)
    assert re.findall(r"RK_PROBE_PROTOCOL\W+(\d+)", text) == [str(channel.PROTOCOL)]


def test_a_plain_job_feeds_every_check_and_has_no_gap(ddp):
    assert ddp.rankle.checks_with_evidence() == ALL_CHECKS
    assert ddp.rankle.messages("gap") == []
    assert len(ddp.rankle.messages("step", rank=1)) == STEPS


def test_the_norms_are_those_of_the_weights(ddp):
    weights = [array.array("f", bits).tolist() for bits in ddp.results[0][:4]]
    first, *_, last = ddp.rankle.messages("replicas", rank=0)
    names = [series["name"] for series in first["new"] if series["kind"] == "stepped"]
    assert names == ["0.weight", "0.bias", "2.weight", "2.bias"]
    norms = [sum(x * x for x in weight) ** 0.5 for weight in weights]
    assert numbers_in(last["numbers"])[:4] == pytest.approx(norms, rel=1e-14)


def test_every_post_is_told_to_have_ended(ddp):
    messages = ddp.rankle.messages(rank=0)
    ended = sorted(ticket for message in messages for ticket in message.get("ended", []))
    assert ended == [post["ticket"] for post in ddp.rankle.messages("post", rank=0)]


def test_a_process_that_does_not_train_takes_no_place():
    assert run_well(lambda: torch.ones(2).sum().item()).rankle.connections == []


def test_a_loaders_workers_are_silent():
    def job():
        join()
        return len(list(torch.utils.data.DataLoader(range(4), num_workers=2)))

    outcome = run_well(job)
    assert outcome.results == [4]
    assert len(outcome.rankle.connections) == len(outcome.rankle.messages("exit")) == 1


def test_under_a_launcher_a_rank_is_who_it_tells_pytorch():
    rankle = run_well(train_with_ddp, 2, launched=True).rankle
    hellos = sorted((h["rank"], h["size"], h["slot"]) for h in rankle.messages("hello"))
    assert hellos == [(0, 2, None), (1, 2, None)]


def test_under_a_launcher_the_exit_has_its_code():
    def job():
        join()
        sys.exit(7)

    outcome = run(job, launched=True)
    assert os.WEXITSTATUS(outcome.statuses[0]) == 7
    assert outcome.rankle.messages("exit") == [{"is": "exit", "code": "7"}]


def test_an_exception_is_told_with_its_line_and_its_end():
    def job():
        join()
        raise ValueError("\0\ud800" + "x" * 100_000 + " the cause")

    (failure,) = run(job).rankle.messages("failure")
    assert re.fullmatch(r"ValueError:  \?x+ \.\.\. x+ the cause", failure["message"])
    assert len(failure["message"]) < 5000
    assert failure["at"].endswith(f"test_protocol.py:{job.__code__.co_firstlineno + 2}")


@pytest.mark.parametrize("text", ["C:\\u0000", "\\\0", "é\n"])
def test_text_survives_encoding_but_for_nul(text):
    assert json.loads(channel.encode("gap", reason=text))["reason"] == text.replace("\0", " ")


def test_a_rank_pauses_between_steps_until_it_may_go_on():
    def answer(message):
        if message["is"] == "pause":
            time.sleep(0.1)
            Path("resumed").touch()
        return {"hello": b"p", "pause": b"r"}.get(message["is"])

    def job():
        join()
        time.sleep(0.3)
        train(new_model(), steps=1)
        return Path("resumed").exists()

    assert run_well(job, answer=answer).results == [True]


def test_the_store_listens_on_loopback_only():
    def job():
        dist.init_process_group("gloo")
        port = f":{int(os.environ['MASTER_PORT']):04X}"
        tables = filter(Path.exists, map(Path, ["/proc/net/tcp", "/proc/net/tcp6"]))
        rows = [line.split() for table in tables for line in table.read_text().splitlines()]
        return [row[1][: -len(port)] for row in rows if row[1].endswith(port) and row[3] == "0A"]

    outcome = run_well(job)
    assert outcome.results == [["0100007F"]]
    assert [post["op"] for post in outcome.rankle.messages("post")] == [
        "rendezvous",
        "init_process_group",
    ]


def test_an_exception_that_is_only_logged_is_no_failure():
    def job():
        join()
        sys.excepthook(ValueError, ValueError("handled"), None)

    assert run_well(job).rankle.messages("failure") == []


def test_jobs_with_other_stores_have_other_keys():
    keys = [
        [hello["job"] for hello in run_well(join, 2, launched=True).rankle.messages("hello")]
        for _ in range(2)
    ]
    assert keys[0][0] == keys[0][1] != keys[1][0] == keys[1][1]


def test_temporary_folders_go_into_rankles_unless_they_hold_logs():
    def job():
        from multiprocessing.util import get_temp_dir

        from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, Std

        logged = DefaultLogsSpecs(tee=Std.ALL).root_log_dir
        os.rmdir(logged)
        return get_temp_dir(), DefaultLogsSpecs().root_log_dir, logged

    outcome = run_well(job)
    sockets, unwanted, logged = outcome.results[0]
    assert sockets == unwanted == os.path.dirname(outcome.rankle.path)
    assert "torchelastic_" in logged
