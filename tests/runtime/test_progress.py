"""What a long job says about its progress, in a log and on a terminal."""

import io
import logging
import re
import sys
import time
from types import SimpleNamespace

import pytest

from rareselect.runtime import progress
from tests.support import check_pipeline


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.monotonic())
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def wait_for(text, read):
    deadline = time.monotonic() + 30
    while text not in read():
        assert time.monotonic() < deadline, read()
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("step", "done", "waited", "expected"),
    [
        ({"total": 100}, 25, 0, "25 of 100 (25%), about 3 min left"),
        ({"total": 100}, 25, 120, "25 of 100 (25%), about 60 s left"),
        ({"total": 100}, 25, 540, "25 of 100 (25%), 10 min so far"),  # the pace has fallen
        ({"total": 4000}, 16, 0, "16 of 4,000 (0%), about 4 h 9 min left"),
        ({"total": 100}, 0, 0, "0 of 100 (0%), 60 s so far"),
        ({"total": 40, "may_stop_early": True}, 3, 0, "3 of at most 40, 60 s so far"),
        ({"total": None}, 0, 0, "60 s so far"),
    ],
)
def test_the_time_left_follows_the_pace_so_far(clock, step, done, waited, expected):
    clock.now = 0
    step = progress._Step("Reading", started=0, **step)
    clock.now += 60
    step.advance(done)
    clock.now += waited
    assert step.state() == expected


def test_a_log_gets_few_lines_and_is_never_silent_for_long():
    times = [0]
    while times[-1] < 24 * 3600:
        times.append(times[-1] + progress._pause(times[-1]))
    assert times[1] == 15
    assert times[-1] - times[-2] == 300
    assert sum(each < 3600 for each in times) < 50


def test_a_log_names_the_stage_and_the_pass_while_one_task_runs(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SHORTEST_PAUSE", 0.01)
    monkeypatch.setattr(sys, "stderr", written := io.StringIO())
    with progress.shown(), progress.stage("sample"), progress.task("Reading", 4) as advance:
        advance(1)
        with progress.task(None, 9):
            wait_for("INFO sample: Reading: 1 of 4 (25%), ", written.getvalue)
    assert "\x1b" not in written.getvalue()
    assert capsys.readouterr().out == ""


def test_a_terminal_gets_a_bar_with_the_users_text_as_it_is(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", written := Terminal())
    with progress.shown(), progress.task("Joining [bold]", 4) as advance:
        advance(2)
        wait_for("Joining [bold]: 2 of 4 (50%), ", written.getvalue)
    assert "━" in written.getvalue()


def test_a_job_counts_the_stages_that_it_runs(job, tmp_path, monkeypatch):
    labels, stage = [], progress.stage
    monkeypatch.setattr(progress, "stage", lambda label: labels.append(label) or stage(label))
    for work in (lambda: check_pipeline(job.pipeline), lambda: job.run(tmp_path)):
        labels.clear()
        work()
        places = [re.fullmatch(r"\w+ \(stage (\d) of (\d)\)", label).groups() for label in labels]
        assert places == [(str(k + 1), str(len(labels))) for k in range(len(labels))]


def test_python_reports_only_to_a_logger_that_listens(caplog, monkeypatch):
    monkeypatch.setattr(progress, "_SHORTEST_PAUSE", 0.01)
    with caplog.at_level(logging.WARNING, "rareselect"), progress.logged():
        assert progress._board.get() is None
    with caplog.at_level(logging.INFO, "rareselect"), progress.logged(), progress.task("Sums", 2):
        wait_for("Sums: 0 of 2", lambda: caplog.text)
