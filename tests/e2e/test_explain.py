"""`jitney explain` on what the real operator writes."""

import shlex

from dev.waiting import wait_for
from tests.cli.explain.running import report
from tests.e2e.models import sleeping_model, wait_until_serving
from tests.e2e.test_tuning import load


def test_following_the_advice_gets_an_overloaded_model_its_replicas(cluster):
    def explained(wanted):
        found = report("cramped", "--kubeconfig", cluster.kubeconfig)
        return found if wanted(found) else None

    # Two rows take 70 ms, so one replica serves 28 requests a second of the 40 that are sent.
    spec = {
        "batching": {"maxBatchSize": 2, "instances": 1, "maxQueueSize": 4096},
        "objective": {"latency": "1s"},
    }
    with sleeping_model(cluster, "cramped", **spec):
        wait_until_serving(cluster, "cramped")
        with load(cluster, "cramped", every=1 / 40):
            found = wait_for(
                lambda: explained(lambda found: found["advice"]["reason"] == "AtMaxReplicas"),
                "advice",
                every=3,
            )
            needed = found["advice"]["settings"]["scaling.maxReplicas"]
            assert f"{needed} replicas are needed" in found["verdict"]["message"]
            assert found["measured"]["backlogWait"] > found["measured"]["compute"] >= 0.06

            cluster.kubectl(*shlex.split(found["advice"]["command"])[1:])
            found = wait_for(lambda: explained(lambda found: found["replicas"] > 1), "more replicas", every=3)
            assert "ScaledUp" in [decision["reason"] for decision in found["decisions"]]
