from dataclasses import replace

from jitney_core.control.page import read_page
from jitney_operator.nudges import Nudges
from tests.core.control.traffic import RESNET, metrics_of

PAGE = read_page(metrics_of(RESNET).page().decode())


def at(version):
    return {"pod": replace(PAGE, tuning_version=version), "silent": None}


def test_a_new_version_is_nudged_at_once_and_no_more_when_it_has_arrived():
    nudges = Nudges()
    scrapes = [(1, at(1)), (2, None), (2, None), (2, at(1)), (2, at(2)), (2, at(2))]
    assert [nudges.due(*scrape) for scrape in scrapes] == [{}, {"pod": "2.1"}, {}, {"pod": "2.2"}, {}, {}]


def test_a_pod_that_never_follows_is_nudged_ever_more_rarely():
    nudges = Nudges()
    assert [scrape for scrape in range(1, 20) if nudges.due(2, at(1))] == [1, 2, 4, 8, 16]
