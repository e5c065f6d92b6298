"""Simulated books in which nothing is wrong. benchmarks/false_refusals.py draws from them too."""

import datetime as dt

import numpy as np
import polars as pl

KEYS = {"entity": "id", "time": "t", "event": "event"}


def book(seed=0, accounts=3000, months=24, *, entry=0.0, leaving=0.0, slope=1.0, fixed=0.8, **risk):
    """Return monthly rows up to each account's default, whose true risk has an AUC near .83.

    A share `entry` of the accounts open after the first month, and a share `leaving` close each
    month. The log-odds of default are `base`, plus `slope` times last month's `usage`, plus `fixed`
    times the account's standardised `bureau` score, plus a `season` and the account's `extra`.
    """
    rng, t = np.random.default_rng(seed), np.arange(months)
    quality, usage = rng.normal(size=accounts), rng.normal(size=(accounts, months))
    for month in t[1:]:
        usage[:, month] = 0.7 * usage[:, month - 1] + 0.71 * usage[:, month]
    own = risk.get("base", -5.6) + risk.get("extra", 0) - fixed * quality
    odds = own[:, None] + slope * np.roll(usage, 1, 1) + risk.get("season", 0) * np.sin(t / 1.91)
    start = (rng.integers(1, months, accounts) * (rng.random(accounts) < entry))[:, None]
    event = (rng.logistic(size=odds.shape) < odds) & (t > start)
    ends = event | ((rng.random(odds.shape) < leaving) & (t >= start))
    account, month = np.nonzero((t >= start) & (np.cumsum(ends, axis=1) - ends == 0))
    return pl.DataFrame(
        {
            "id": account,
            "t": month,
            "event": event[account, month] * 1,
            "usage": usage[account, month].round(3),
            "bureau": np.round(680 + 55 * quality[account]),
        }
    )


def arrears(seed=0, accounts=3000, months=24, *, rolls=(0.03, 0.5, 0.75), entry=0.0):
    """Return accounts that roll from one 30-day bucket to the next, or cure, and then default."""
    rng, t = np.random.default_rng(seed), np.arange(months)
    start = rng.integers(1, months, accounts) * (rng.random(accounts) < entry)
    bucket, chance = np.zeros((accounts, months), int), np.append(rolls, 1)
    for month in t[1:]:
        before = bucket[:, month - 1]
        rolled = (rng.random(accounts) < chance[np.minimum(before, len(rolls))]) & (month > start)
        bucket[:, month] = (before + 1) * rolled
    account, month = np.nonzero((t >= start[:, None]) & (bucket <= len(rolls)))
    late = bucket[account, month]
    columns = {"id": account, "t": month, "event": (late == len(rolls)) * 1, "dpd": 30 * late}
    return pl.DataFrame(columns | {"usage": rng.normal(size=len(late)).round(3)})


def dealers(seed=0, accounts=3000, months=24, extra=4.0):
    """Return a book of 100 dealers, four of them small and very bad."""
    shares = np.append(np.full(4, 0.6), np.ones(96))
    dealer = np.random.default_rng(seed + 1).choice(100, accounts, p=shares / shares.sum())
    frame = book(
        seed, accounts, months, slope=0.5, fixed=0.3, base=-6.6, extra=(1 + extra) * (dealer < 4)
    )
    return frame.with_columns(dealer=pl.Series([f"d{d}" for d in dealer]).gather(frame["id"]))


def honest(kind, seed, accounts=1500):
    """Return the arguments of `rareselect.check` for a book of one of the `KINDS`."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    months, data, sections, joins = int(rng.integers(12, 30)), dict(KEYS), {}, None
    entry, leaving = rng.choice([0, 0.3]), rng.choice([0, 0.01])
    usual = {"seed": seed, "accounts": accounts, "months": months, "entry": entry}
    frame = book(**usual, leaving=leaving, base=rng.uniform(-6, -4.5))
    match kind:
        case "growing":
            frame = book(**usual | {"entry": rng.uniform(0.6, 0.97)}, base=-4.5)
        case "run_off":
            frame = book(**usual | {"entry": 0}, leaving=rng.uniform(0.02, 0.1), base=-5)
        case "strong":
            frame = book(**usual, slope=rng.uniform(2.5, 4), base=rng.uniform(-10, -8))
        case "strong_and_fixed":
            frame = book(**usual, slope=0.3, fixed=rng.uniform(1.5, 3.5), base=rng.uniform(-8, -6))
        case "arrears":
            rolls = (0.03, 0.5, 0.75, 0.85, 0.9, 0.93)[: rng.integers(3, 7)]
            frame = arrears(**usual, rolls=rolls).with_columns(bucket=pl.format("b{}", "dpd"))
            sections["features"] = {"changes": [1, 3]}
        case "dealers":
            frame = dealers(seed, accounts, months, rng.uniform(2, 5))
        case "small":
            frame = book(**usual | {"accounts": int(rng.integers(60, 250))}, base=-4)
        case "seasonal":
            frame = book(**usual, season=rng.uniform(0.5, 1.5))
            frame = frame.with_columns(month=pl.col("t") % 12, rate=(pl.col("t") / 5).sin())
        case "nulls":
            thin = pl.Series(rng.random(frame.height)) < 0.3 + 0.15 * frame["usage"]
            frame = frame.with_columns(
                pl.when(pl.col("bureau") > 610).then("bureau"), pl.when(~thin).then("usage")
            )
        case "categories" | "joins":
            table = pl.DataFrame(
                {
                    "id": np.arange(accounts),
                    "region": [f"r{k}" for k in rng.zipf(1.5, accounts) % 300],
                    "score": rng.integers(300, 850, accounts),
                    "income": np.round(rng.lognormal(10, 0.5, accounts)),
                    "opened": rng.integers(0, 3000, accounts),
                }
            )
            if kind == "joins":
                joins = {"accounts": table.sample(fraction=0.9, seed=seed)}
                data["joins"] = {"accounts": {"on": "id"}}
            else:
                frame = frame.join(table, "id")
        case "long_horizon":
            data["horizon"] = int(rng.integers(3, months // 2 + 1))
        case "by_time":
            sections["split"] = {
                "by": "time",
                "validation_from": f"{2020 + (at := 2 * months // 3) // 12}-{at % 12 + 1:02}",
            }
        case "recurring":
            again = pl.Series(rng.logistic(size=frame.height)) < (680 - frame["bureau"]) / 40 - 4.5
            frame = frame.with_columns(event=again.cast(pl.Int64))
            frame = frame.with_columns(claims=pl.col("event").cum_sum().over("id"))
            data["recurring"] = True
        case "flat" | "flat_and_coarse":
            x = rng.normal(size=(5, 3 * accounts))
            odds = rng.uniform(1, 4) * (x[0] - rng.uniform(1.5, 2.5)) + x[1] - 1
            x = x.round(3) if kind == "flat" else np.round(x * rng.uniform(0.5, 2))
            frame = pl.DataFrame({f"x{k}": each for k, each in enumerate(x)})
            frame = frame.with_columns(event=rng.logistic(size=len(odds)) < odds)
            data = {"event": "event"}
    if "time" in data:
        dates = pl.date_range(dt.date(2020, 1, 1), dt.date(2023, 1, 1), "1mo", eager=True)
        frame, data["period"] = frame.with_columns(t=dates.gather(frame["t"])), "month"
    if rng.random() < 0.3 and kind != "small":  # as thin a sample as a large book gets
        sections["sample"] = {"non_event_rate": 0.05}
    return {"pipeline": {"seed": seed, "data": data, **sections}, "data": frame, "joins": joins}


KINDS = (
    *("growing", "run_off", "strong", "strong_and_fixed", "arrears", "dealers", "small"),
    *("seasonal", "nulls", "categories", "joins", "long_horizon", "by_time", "recurring"),
    *("flat", "flat_and_coarse"),
)
