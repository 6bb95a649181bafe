from datetime import UTC, datetime

from jitney.explain.report import as_text
from jitney.explain.rules import advise
from jitney.explain.situation import Blocker
from jitney_core.spec.status import LastDecision
from tests.cli.explain.situations import situation, stream

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def rows(now):
    return [" ".join(line.split()) for line in as_text(now, advise(now), NOON, 110).splitlines()]


def test_the_times_are_shares_of_the_whole():
    shown = rows(situation(window_wait=0.01, backlog_wait=0.02, compute=0.06, outside_model=0.01))
    assert "backlog wait 20ms 20% #### the model was busy" in shown
    assert "compute 60ms 60% ############ in the model" in shown


def test_generation_shows_each_time_against_its_own_limit():
    shown = rows(situation(verdict="ObjectiveMissed", goals=stream(0.3, 0.07)))
    assert "time to first token 300ms, against 1s" in shown
    assert "time per output token 70ms, against 50ms: missed" in shown


def test_only_the_latest_decisions_are_shown_with_their_ages():
    times = [f"2030-01-01T11:{minute}:00Z" for minute in range(52, 60)]
    decisions = tuple(LastDecision(time=time, reason="ScaledUp", message="why") for time in times)
    ages = [row.split()[0] for row in rows(situation(decisions=decisions)) if "ScaledUp" in row]
    assert ages == ["5m", "4m", "3m", "2m", "60s"]


def test_what_a_server_or_an_event_says_stays_text():
    hostile = "[bold]\x1b]0;title\x07\x9b2J\u202e\r\nend"
    decision = LastDecision(time=hostile, reason=hostile, message=hostile)
    now = situation(name=hostile, blocker=Blocker(hostile, hostile), decisions=(decision,))
    text = as_text(now, advise(now), NOON, 110)
    assert text.replace("\n", "").isprintable()
    assert r"[bold]\x1b]0;title\x07" in text
