"""Work from a saved run's own tables, for a recalibration that has no outcomes to measure."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.evaluation.results import RunResults, model_of, table_names
from rareselect.monitoring.recalibration import Cells, Recalibrated, cell_cuts
from rareselect.stats.arrays import Floats
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.ranking import cell_of, share
from rareselect.stats.recalibration import carried, spread_over_steps

# These need each row's probability, which no table has.
_UNKNOWN = {
    "metrics": ("brier", "log_loss"),
    "periods": ("predicted",),
    "segments": ("predicted",),
    "fairness": ("predicted",),
}
_ROUNDING = 1 + 1e-9  # a probability that rounding left just below a band's edge is on that edge


def saved_cells(run: RunResults) -> dict[str, Cells]:
    """Return the cells of the training rows, or of the rows of the run's own recalibration."""
    return {name: Cells(_saved_rows(run, name)) for name in model_of(run).predictors}


def _saved_rows(run: RunResults, name: str) -> Floats:
    model = model_of(run)
    cuts, risk = cell_cuts(model, name), model.predictors[name].calibration
    if run.recalibration is not None:
        scores, rows = run.recalibration.filter(model=name).select("lower", "rows")
    elif model.predictors[name] is model.scorecard:
        scores, rows = run.risk.select("points", "rows")
    else:  # only its bands of probability and its grades were counted
        bands = run.calibration.filter(model=name, split="train")
        by_step = bands["rows"].to_numpy() @ np.array(list(_step_shares(risk, bands)))
        below = dict(zip(risk.cuts, by_step.cumsum(), strict=False))
        if model.grades and run.grades is not None and name == model.lead.name:
            graded = run.grades.filter(split="train")["rows"].cum_sum()
            below |= dict(zip(model.grades.cuts, graded, strict=False))
        return np.diff(np.maximum.accumulate([0, *(below[cut] for cut in cuts), by_step.sum()]))
    cell = cell_of(scores.to_numpy() * 1.0, cuts)
    return np.bincount(cell, rows.to_numpy(), len(cuts) + 1).astype(float)


def _step_shares(risk: StepFunction, bands: pl.DataFrame) -> Iterator[Floats]:
    """Yield, for each line of calibration.parquet, the share of its rows at each step."""
    values = np.array(risk.values)
    for lower, upper, mean in bands.select("lower", "upper", "predicted").iter_rows():
        inside = (values * _ROUNDING >= lower) & ((values * _ROUNDING < upper) | (upper == 1))
        if not inside.any():  # a refit has pooled its steps with those of the next band
            inside = np.isclose(values, upper, rtol=_ROUNDING - 1, atol=0)
        if not inside.any():
            raise DataError(
                "The probabilities in the run's model.json are not those of its "
                "calibration.parquet. Restore the folder, or recalibrate to labelled data."
            )
        shares = np.zeros(len(values))
        shares[inside] = spread_over_steps(values[inside], mean)
        yield shares


def restated_tables(parent: RunResults, made: Recalibrated) -> dict[str, pl.DataFrame]:
    """Return the parent's tables with the new probabilities, and nulls where those are unknown."""
    model = made.model
    tables = {n: t for n in table_names(RunResults) if (t := getattr(parent, n)) is not None}
    for name in _UNKNOWN.keys() & tables.keys():
        unknown = dict.fromkeys(_UNKNOWN[name], pl.lit(None, pl.Float64))
        tables[name] = tables[name].with_columns(**unknown)
    if model.scorecard:
        risks = model.scorecard.calibration(parent.risk["points"].to_numpy())
        tables["risk"] = parent.risk.with_columns(probability=risks)
    bands = []
    for (name,), lines in parent.calibration.group_by("model", maintain_order=True):
        old, new = model_of(parent).calibrations[name], made.fits[name].probabilities
        shares = np.array(list(_step_shares(old, lines)))
        edges = {
            n: carried(lines[n].to_numpy(), np.array(old.values), new) for n in ("lower", "upper")
        }
        bands.append(lines.with_columns(**edges, predicted=shares @ new))
    return tables | {"calibration": pl.concat(bands)} | _grade_tables(parent, made)


def _grade_tables(parent: RunResults, made: Recalibrated) -> dict[str, pl.DataFrame]:
    """Describe the grades on the counted rows. A master scale has moved rows between them."""
    lead, grades = made.model.lead, made.model.grades
    if grades is None or parent.grades is None:
        return {}
    cells = made.table.filter(model=lead.name)
    scores, rows, grade = (cells[name].to_numpy() for name in ("lower", "rows", "grade"))
    sizes, limits = np.bincount(grade - 1, rows, grades.count), grades.limits(lead.calibration)

    def lines(like: pl.DataFrame, risk: StepFunction, **more: object) -> pl.DataFrame:
        predicted = share(np.bincount(grade - 1, rows * risk(scores), grades.count), sizes)
        known = {"grade": np.arange(grades.count) + 1, "split": "recalibration", **more}
        table = pl.DataFrame(known | {"predicted": predicted}).fill_nan(None)
        return pl.concat([like.clear(), table], how="diagonal_relaxed")

    edges = {"lower": limits[:-1], "upper": limits[1:]}
    tables = {"grades": lines(parent.grades, lead.calibration, rows=sizes, **edges)}
    if (curves := parent.term_structure) is not None:
        every = (lines(curves, risk, horizon=h) for h, risk in grades.horizons.items())
        tables["term_structure"] = pl.concat(every).sort("grade", "horizon")
    return tables
