"""Instances and regrouping in a real server, and the metrics from which they are tuned."""

import json
import statistics
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.runtime.server.echo import INFER, EchoServer, copy_handlers, outputs, tensor
from tests.runtime.server.harness import PATIENCE, Server, at_once, eventually
from tests.runtime.server.test_lifecycle import refuses_connections


def serving(folder, handler, rows):
    model = {"uri": f"file://{folder}", "handler": f"handlers:{handler}"}
    return EchoServer.start(folder, {"model": model, "batching": {"maxBatchSize": rows}})


def objects_that_meet(server):
    replies = at_once(lambda n: server.http.post(INFER, json={"inputs": [tensor([n])]}), range(2))
    return {outputs(reply)["object"][0] for reply in replies}


@pytest.mark.parametrize(("handler", "most", "objects"), [("Meeting", 1, 2), ("SafeMeeting", 4, 1)])
def test_instances_change_live_and_share_only_a_thread_safe_handler(tmp_path, handler, most, objects):
    with serving(tmp_path, handler, rows=1) as server:
        page = server.ready().metrics()
        assert (page("instances"), page("max_instances")) == (1, most)
        server.tune(instances=2)
        assert len(objects_that_meet(server)) == objects
        for asked, in_force in [(100, 8), (1, 1)]:
            server.tune(instances=asked)
            server.wait_for_metric("instances", in_force)


def test_serve_runs_the_instances_that_it_is_given_from_the_first_request(tmp_path):
    copy_handlers(tmp_path)
    command = [str(Path(sys.executable).with_name("jitney")), "serve", str(tmp_path), "--port", "0"]
    for setting in ("model.handler=handlers:Meeting", "metadata.name=m", "resources.gpus=0"):
        command += ["--set", setting]
    command += ["--set", "batching.instances=2", "--set", "batching.maxBatchSize=1"]
    with Server(command, tmp_path) as server:
        assert len(objects_that_meet(server.ready())) == 2


def test_sigterm_finishes_the_batch_of_every_instance(tmp_path):
    with serving(tmp_path, "Echo", rows=1) as server:
        server.ready().tune(instances=2)
        with server.busy() as first:
            rest = [server.submit(tensor([n])) for n in range(2)]
            server.wait_for_metric("arrival_gap_seconds_count", 2)
            server.wait_for_metric("queue_depth", 1)
            server.process.terminate()
            eventually(lambda: refuses_connections(server), "it drains")
        assert [each.result().status_code for each in (first, *rest)] == [200] * 3
        assert server.process.wait(PATIENCE) == 0


def closed_loop_batch_size(server, clients=8, turns=30):
    """The median, while all the clients are at work."""

    def client(_):
        connection = HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
        sizes = []
        for _ in range(turns):
            connection.request("POST", INFER, json.dumps({"inputs": [tensor([1])]}))
            sizes += json.load(connection.getresponse())["outputs"][0]["data"]
        connection.close()
        return sizes[5:-5]

    return statistics.median(size for sizes in at_once(client, range(clients)) for size in sizes)


def test_closed_loop_clients_take_turns_until_they_are_regrouped(tmp_path):
    with serving(tmp_path, "Sleeper", rows=32) as server:
        assert closed_loop_batch_size(server.ready()) < 8
        # Far longer than any client takes to return, even on a crowded machine.
        server.tune(regroup=True, queueDelay=0.5, maxQueueDelay=0.5, prefillBudget=64)
        assert closed_loop_batch_size(server) == 8
        page = server.metrics()
    assert (page("regrouping"), page("prefill_budget_tokens"), page("kv_cache_tokens")) == (1, 0, 0)
    assert 2 * 8 * 30 - 8 <= page("return_gap_seconds_count") < 2 * 8 * 30
    assert 0 < page("device_active_seconds_total") < page("device_busy_seconds_total") / 2, "it only sleeps"
    assert page("startup_seconds") > 0
