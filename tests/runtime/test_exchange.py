"""The exchange between partitions and blocks: exact, linear, and skipped where it can be."""

import json
import pickle
from collections import Counter
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.config.load import load_compute
from rareselect.runtime import engine as engine_module
from rareselect.runtime import exchange, store
from rareselect.runtime.exchange import Exchange
from rareselect.runtime.start import start_engine
from tests.runs.harness import SMALL_MEMORY, assert_same_run, write_parts
from tests.support import folder_of, score_files

TINY_MEMORY = "compute.memory_limit=1MB"  # blocks and partitions of 1,024 rows


@contextmanager
def counting():
    """Count this process's tasks, the bytes of their arguments, and the work files they open."""
    counts, written = Counter(), []
    each, reading, writing, hold = engine_module._each, store.reading, store.writing, store.hold

    def tasks(function, items):
        counts["tasks"] += len(items)
        counts["bytes"] += sum(len(pickle.dumps((function, item))) for item in items)
        return each(function, items)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine_module, "_each", tasks)
        patch.setattr(store, "reading", lambda at: counts.update(["reads"]) or reading(at))
        patch.setattr(store, "writing", lambda at: written.append(at) or writing(at))
        patch.setattr(store, "hold", lambda at, contents: written.append(at) or hold(at, contents))
        yield counts, written
    counts["files"] = len(written)


def scores(run, data, output, *settings):
    score_files(str(run), data, output, overrides=settings)
    return pl.read_parquet(output / "*.parquet")


def sent_rows(sender, receivers):
    """Some senders have no rows, and each narrows its integers in its own way."""
    random, rows = np.random.default_rng(sender), 200 * (sender % 4)
    return pl.DataFrame(
        {
            "to": random.integers(1, receivers, rows),
            "count": pl.Series(random.integers(0, 10 ** (sender % 7), rows)).shrink_dtype(),
            "wide": pl.Series([2**70 + sender] * rows, dtype=pl.Int128),
            "texts": pl.Series([[f"{sender}-{k}"] * (k % 3) for k in range(rows)], dtype=list[str]),
        }
    )


@pytest.mark.parametrize(
    ("senders", "receivers", "workers", "place"),
    [(3, 40, 2, "disk"), (40, 37, 2, "disk"), (40, 37, 22, "disk"), (7, 5, 512, "s3")],
)
def test_each_receiver_gets_its_rows_in_the_senders_order(
    senders, receivers, workers, place, tmp_path, request, monkeypatch
):
    monkeypatch.setattr(exchange, "_SMALLEST_RUN", 1)
    monkeypatch.setattr(exchange, "LANES", 3)
    monkeypatch.setattr(exchange, "_FEW", 1)
    folder = str(tmp_path) if place == "disk" else request.getfixturevalue("bucket")
    way, frames = Exchange(folder, senders, receivers), []
    for sender in range(senders):
        frames.append(sent_rows(sender, receivers))
        way.send(sender, frames[-1], frames[-1]["to"].to_numpy())
    with start_engine(load_compute([TINY_MEMORY])) as engine:  # many runs a lane
        monkeypatch.setattr(engine, "parallelism", lambda: workers)
        exchange.deliver(engine, way)
    assert store.names(folder) == ["sent" if senders == 3 else "delivered"]
    every = pl.concat(frames, how="vertical_relaxed")
    for receiver in range(receivers):
        assert_frame_equal(way.receive(receiver), every.filter(to=receiver))


@pytest.mark.parametrize("workers", [4, 64, 512])
def test_every_worker_gets_a_relay_and_files_stay_linear(workers, tmp_path, monkeypatch):
    """The relays are counted and not run. The test above shows that they are right."""
    relays = []
    with start_engine(load_compute([])) as engine:
        monkeypatch.setattr(engine, "parallelism", lambda: workers)
        monkeypatch.setattr(engine, "map", lambda _, items, label: relays.append(len(items)))
        monkeypatch.setattr(exchange, "_routed", lambda *_: False)
        for parties in (1000, 10_000):
            exchange.deliver(engine, Exchange(str(tmp_path), parties, parties))
    assert relays == [max(workers, exchange.LANES)] * 2


def test_a_relay_writes_one_file_and_a_receiver_reads_one_of_each_team(tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "_FEW", 1)
    way, rows = Exchange(str(tmp_path), 64, 20), np.arange(20)
    with counting() as (counts, _), start_engine(load_compute([])) as engine:
        monkeypatch.setattr(engine, "parallelism", lambda: 64)
        for sender in range(way.senders):
            way.send(sender, pl.DataFrame({"sender": np.full(20, sender)}), rows)
        exchange.deliver(engine, way)
        assert all(way.receive(k)["sender"].to_list() == list(range(64)) for k in rows.tolist())
    assert (counts["tasks"], counts["files"]) == (64 + 64, 64 + 64)
    assert counts["reads"] == 64 + 64 * 16 + 20 * 4  # for routes, by relays, and by receivers


@pytest.mark.parametrize("scattering", [None, 7])
def test_senders_with_few_receivers_need_no_relay(scattering, tmp_path, monkeypatch):
    """One sender that scatters its rows is enough for all to be relayed. Some code their texts."""
    monkeypatch.setattr(exchange, "_FEW", 1)
    way, frames = Exchange(str(tmp_path), 20, 40), []
    for sender in range(way.senders):
        rows = sent_rows(sender, 39 if sender == scattering else 4)
        rows = rows.with_columns(pl.col("to") + sender * (sender != scattering))
        frames.append(rows.with_columns(level=pl.format("{}", pl.col("count") % 3)))
        coded = frames[-1].cast({"level": pl.Categorical if sender % 3 else pl.String})
        way.send(sender, coded, coded["to"].to_numpy())
    with start_engine(load_compute([])) as engine:
        exchange.deliver(engine, way)
    assert store.names(str(tmp_path)) == (["delivered"] if scattering else ["routes", "sent"])
    every = pl.concat(frames, how="vertical_relaxed")
    for receiver in range(way.receivers):
        found = way.receive(receiver).cast(every.schema)
        assert_frame_equal(found, every.filter(to=receiver))


def test_scratch_files_stay_in_memory_until_it_is_full(tmp_path):
    """Of these files of 80,000 bytes, the first is held as it is, and the next ones compressed."""
    frame, work = (
        pl.DataFrame({"level": np.random.default_rng(0).integers(0, 99, 10_000)}),
        tmp_path,
    )
    places = [f"{work}/stage/{name}" for name in ("kept", *(f"scratch/{k}" for k in range(9)))]
    with store.scratch_in_memory(str(work), 250_000):
        for place in places:
            exchange.save(place, frame)
        assert all(exchange.load(place).equals(frame) for place in places)
        assert store.names(f"{work}/stage/scratch") == list("012345678")
        sizes = {path.name: path.stat().st_size for path in work.rglob("*") if path.is_file()}
        assert {"kept", "8"} <= sizes.keys() <= {"kept", *"45678"} and max(sizes.values()) < 40_000
        store.remove(f"{work}/stage")
        assert not store.names(str(work)) and store.has_room(places[1], 250_000)


@pytest.mark.parametrize("kind", [pl.Int64, pl.String])
def test_files_in_order_of_entity_make_blocks_of_ranges(kind, job, tmp_path, monkeypatch):
    """A few rows lack their entity, and one file is in no order."""
    monkeypatch.setattr(exchange, "LANES", 2)
    monkeypatch.setattr(exchange, "_WORTH_A_READ", 16)
    account = pl.col("account").rank("dense").cast(pl.Int64).cast(kind)
    rows = job.rows.with_columns(pl.when(pl.int_range(pl.len()) % 997 > 0).then(account))
    parts = rows.sort("month", "account").partition_by("month")
    parts[0] = parts[0].reverse()
    write_parts(tmp_path / "data", parts)
    with counting() as (_, written):
        found = scores(job.expected, tmp_path / "data", tmp_path / "scores", TINY_MEMORY)
    assert any("/ranges" in at for at in written) and not any("/delivered" in at for at in written)
    assert_frame_equal(found, rareselect.load(job.expected).score(pl.concat(parts)))


def test_lanes_and_teams_change_no_result(job, tmp_path, monkeypatch):
    settings = "split.group=account", "evaluation.segments=['housing']", "sample.method=risk"
    job.run(tmp_path / "direct", *settings)
    monkeypatch.setattr(exchange, "LANES", 2)
    monkeypatch.setattr(exchange, "_FEW", 0)
    monkeypatch.setattr(engine_module._Threads, "parallelism", lambda _: 6)
    with counting() as (_, written):
        job.run(tmp_path / "lanes", *settings, SMALL_MEMORY)
    assert any("/delivered/1-1" in location for location in written)
    assert_same_run(tmp_path / "lanes", tmp_path / "direct")


def test_blocks_of_ranges_give_the_same_run(job, tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "LANES", 2)
    write_parts(tmp_path / "data", job.rows.sort("month", "account").partition_by("month"))
    with counting() as (_, written):
        job.run(tmp_path / "run", f"data.path={tmp_path / 'data'}", SMALL_MEMORY)
    assert any("/ranges" in location for location in written)
    assert_same_run(tmp_path / "run", job.expected)
    samples = (pl.read_parquet(run / "sample.parquet") for run in (tmp_path / "run", job.expected))
    assert_frame_equal(*samples)


def test_more_rows_take_more_tasks_files_and_reads_in_proportion(job, tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "LANES", 2)
    monkeypatch.setattr(exchange, "_FEW", 1)
    costs, model = [], rareselect.load(job.expected)
    for copies in (1, 3):
        shifted = pl.col("account").rank("dense").cast(pl.Int64) * copies
        rows = pl.concat(job.rows.with_columns(shifted + k) for k in range(copies))
        rows = rows.sample(fraction=1, shuffle=True, seed=0).sort("month", maintain_order=True)
        write_parts(tmp_path / f"data{copies}", list(rows.iter_slices(1000)))
        with counting() as (counts, _):
            found = scores(job.expected, tmp_path / f"data{copies}", tmp_path / "out", TINY_MEMORY)
        costs.append(counts)
    assert_frame_equal(found, model.score(pl.read_parquet(tmp_path / "data3/*.parquet")))
    assert all(
        costs[1][name] < 3.3 * costs[0][name] for name in ("tasks", "files", "reads", "bytes")
    )


def test_files_of_whole_entities_stay_put_and_give_the_same_run(job, tmp_path):
    parts = job.rows.with_columns(part=pl.col("account").hash() % 7).partition_by(
        "part", include_key=False
    )
    write_parts(tmp_path / "data", parts)
    settings = f"data.path={tmp_path / 'data'}", SMALL_MEMORY
    with counting() as (_, written):
        job.run(tmp_path / "run", *settings)
        found = scores(job.expected, tmp_path / "data", tmp_path / "scores", SMALL_MEMORY)
    assert not any("/asked" in location or "/results" in location for location in written)
    assert_same_run(tmp_path / "run", job.expected)
    samples = (pl.read_parquet(run / "sample.parquet") for run in (tmp_path / "run", job.expected))
    assert_frame_equal(*samples)
    assert_frame_equal(found, rareselect.load(job.expected).score(pl.concat(parts)))


def test_one_entity_in_two_files_is_enough_to_move_the_rows(job, tmp_path):
    parts = job.rows.with_columns(part=pl.col("account").hash() % 7).partition_by(
        "part", include_key=False
    )
    parts[0], parts[-1] = parts[0][1:], pl.concat([parts[-1], parts[0][:1]])
    write_parts(tmp_path / "data", parts)
    with counting() as (_, written):
        found = scores(job.expected, tmp_path / "data", tmp_path / "scores", SMALL_MEMORY)
    assert any("distinct" in at for at in written) and any("/asked" in at for at in written)
    assert_frame_equal(found, rareselect.load(job.expected).score(pl.concat(parts)))


def test_a_model_with_no_history_moves_only_its_keys(job, tmp_path):
    job.run(tmp_path / "run", "features.lags=[]", "features.changes=[]", "features.windows=[]")
    rows = job.rows.with_columns(bankrupt=pl.col("days_late") > 0).sort(
        "month", maintain_order=True
    )
    write_parts(tmp_path / "data", rows.partition_by("month"))
    with counting() as (_, written):
        found = scores(tmp_path / "run", tmp_path / "data", tmp_path / "scores", SMALL_MEMORY)
    assert not any("/asked" in location or "/results" in location for location in written)
    assert_frame_equal(found, rareselect.load(tmp_path / "run").score(rows))
    assert {"after_event", "scored"} <= set(found["status"])


def test_a_flat_table_stays_put_and_gives_the_same_run(job, tmp_path):
    rows = job.rows.drop("account", "month").unique(maintain_order=True)
    rows.write_parquet(tmp_path / "whole.parquet")
    write_parts(tmp_path / "parts", list(rows.reverse().iter_slices(1000)))
    pipeline = tmp_path / "pipeline.toml"
    pipeline.write_text(
        f"[data]\npath = {json.dumps(str(tmp_path / 'whole.parquet'))}\nevent = 'bankrupt'\n"
        "[sample]\nnon_event_rate = 0.5\n[selection]\nmax_terms = 3\n[scorecard]\nenabled = false"
    )
    rareselect.run(pipeline, output=tmp_path / "one")
    with counting() as (_, written):
        settings = f"data.path={tmp_path / 'parts'}", SMALL_MEMORY
        rareselect.run(pipeline, output=tmp_path / "many", overrides=settings)
    assert any("/drawn/" in at for at in written) and not any("/asked" in at for at in written)
    assert_same_run(tmp_path / "many", tmp_path / "one")
    assert_frame_equal(
        *(pl.read_parquet(tmp_path / run / "sample.parquet") for run in ("one", "many"))
    )


def test_long_ids_make_smaller_tasks_also_where_scoring_only_copies_them(fit, panel, tmp_path):
    rows = panel.with_columns(pl.col("id").cast(pl.String).str.pad_start(2000, "x"))
    run, parts = fit(rows, data={"horizon": 0}), {}
    for name, frame in (("long", rows), ("short", panel)):
        frame.write_parquet(file := tmp_path / f"{name}.parquet")
        found = scores(folder_of(run), file, tmp_path / name, "compute.memory_limit=200MB")
        assert_frame_equal(found, run.score(frame))
        parts[name] = len(list((tmp_path / name).glob("*.parquet")))
    assert parts["long"] > parts["short"] == 1
