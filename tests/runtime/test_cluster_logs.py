"""A log on real `dask worker` processes, and in a run that is killed."""

import rareselect
from tests.logs.harness import book
from tests.runs.harness import finish, paused_in_selection

_PIPELINE = """
[data]
path = "panel.parquet"
entity = "id"
time = "t"
period = "month"
event = "event"
horizon = 0
joins.pay = { path = "log.parquet", on = "id", time = "at", log = true, windows = [3] }
[features]
interactions = 1
[selection]
force = ["pay_sum_amount_3", "pay_latest_amount"]
[scorecard]
enabled = false
"""


def test_workers_and_a_killed_run_give_the_same_model(cluster, tmp_path):
    panel, log = book(accounts=100)
    panel.write_parquet(tmp_path / "panel.parquet")
    log.write_parquet(tmp_path / "log.parquet", row_group_size=500)
    (pipeline := tmp_path / "pipeline.toml").write_text(_PIPELINE)
    small, killed = "compute.memory_limit=4MB", tmp_path / "killed"
    spread = rareselect.run(pipeline, output=tmp_path / "a", overrides=[small, *cluster.settings])
    with paused_in_selection("run", pipeline, "--output", killed, "--set", small) as process:
        process.kill()
        assert finish(process)[0] == -9
    resumed = rareselect.run(pipeline, output=killed, overrides=[small])
    assert resumed.manifest["resumed"][0] == "joins"
    assert (killed / "model.json").read_text() == (tmp_path / "a" / "model.json").read_text()
    assert "pay_sum_amount_3" in spread.terms["term"]
