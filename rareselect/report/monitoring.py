"""The tables and charts of the page that `monitor` writes."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from rareselect.model.model import Model
from rareselect.monitoring.advice import Span
from rareselect.report.advice import HEADLINES, AdviceWords
from rareselect.report.charts import LOOKS, period_axis
from rareselect.report.svg import Chart, ChartAxis, Series
from rareselect.report.table import OBSERVED, Cell, HtmlTable, cell, interval, tabulate
from rareselect.report.view import support
from rareselect.report.wording import MODELS, percent, rate

_MOST_LINES = 36  # of a chart or a table by period
_MOST_VARIABLES = 15


def judged_lines(stability: pl.DataFrame) -> pl.DataFrame:
    return stability.filter(~pl.col("warm_up") & ~pl.col("follows_time"))


def worst_lines(stability: pl.DataFrame) -> pl.DataFrame:
    """Return the worst period of each thing that is watched for drift, the worst thing first."""
    ranked = judged_lines(stability).sort("drifted", "change", descending=True, maintain_order=True)
    return ranked.unique(["kind", "variable"], keep="first", maintain_order=True)


def span_table(words: AdviceWords, spans: Sequence[Span]) -> HtmlTable:
    """Show some lines of outcomes.parquet, and mark those that fail a test."""

    def failures(span: Span) -> str:
        level = "rate too high" if span["rate_ratio"] > 1 else "rate too low"
        return ", ".join([level] * span["rate_fails"] + ["AUC too low"] * span["auc_fails"])

    repeat = any(span["event_entities"] != span["events"] for span in spans)
    columns: dict[str, Cell] = {
        "Period": words.span,
        "Rows": cell("rows", "amount"),
        "Events": cell("events", "amount"),
        **({"Event entities": cell("event_entities", ",")} if repeat else {}),
        "Predicted": lambda span: rate(span["predicted"], support(span)),
        "Observed": OBSERVED["Observed"],
        "Ratio": cell("rate_ratio", ".2f"),
        "95% interval": interval("rate_ratio", ".2f"),
        "AUC": cell("auc", ".3f"),
        "AUC's 95% interval": interval("auc", ".3f"),
        "Beyond chance": failures,
    }
    return tabulate(spans, columns, ["Period", "Beyond chance"], failures)


@dataclass(frozen=True)
class MonitoringPage:
    """All that the page shows. `tables` has the folder's tables by name."""

    words: AdviceWords
    tables: Mapping[str, pl.DataFrame]
    max_psi: float
    left_early: Mapping[str, int] | None
    adjustments: Sequence[str]
    warnings: Sequence[str]

    @property
    def model(self) -> Model:
        return self.words.model

    @property
    def headline(self) -> str:
        return HEADLINES[self.words.advice.action]

    @property
    def finished(self) -> str:
        return dt.datetime.now(dt.UTC).isoformat()

    @property
    def models(self) -> list[str]:
        return [name for name in MODELS if name in self.words.advice.whole]

    @property
    def left_out(self) -> float:
        """The rows with a matured outcome that are not judged."""
        whole = self.words.whole
        matured = self.tables["performance"].filter(model=self.model.lead.name)["rows"].sum()
        return round(float(matured - whole["rows"]), 6) if whole else 0

    @property
    def changed_from(self) -> str | None:
        """The first period of the span that shows a wrong level most clearly."""
        faults = (f for f in self.words.faults if f in self.words.advice.standing("rate"))
        first = next((fault.span["first"] for fault in faults), None)
        return None if first is None else self.words.time(first)

    def by_period(self, name: str) -> list[Span]:
        """Return the shortest spans that cover the judged periods in few enough lines."""
        spans = self.tables["outcomes"].filter(model=name)
        count = int(spans["periods"][-1])
        length = next(n for n in self._latest(name)["periods"] if count <= n * _MOST_LINES)
        whole = spans.filter(periods=length)
        start = spans.filter(pl.col("first").eq_missing(spans["first"][-1]), periods=count % length)
        return pl.concat([start, whole]).to_dicts()

    def periods(self, name: str) -> HtmlTable:
        return span_table(self.words, self.by_period(name))

    def pools(self, name: str) -> HtmlTable:
        """List the longer spans that reach the latest period, and any other that fails."""
        spans, shown = self.tables["outcomes"].filter(model=name), self.by_period(name)
        is_latest = pl.col("last").eq_missing(pl.col("last").last())
        kept = spans.filter(is_latest | pl.col("rate_fails") | pl.col("auc_fails")).to_dicts()
        longer = [span for span in kept if span["periods"] > shown[-1]["periods"]]
        return span_table(self.words, longer[-_MOST_LINES:])

    def _latest(self, name: str) -> pl.DataFrame:
        spans = self.tables["outcomes"].filter(model=name)
        return spans.filter(pl.col("last").eq_missing(pl.col("last").last()))

    def rates(self) -> Chart | None:
        series = [self._series(MODELS[n], n, "predicted", LOOKS[n]) for n in self.models]
        seen = self._series("Observed", self._lead, "observed", (LOOKS["validation"][0], "D"), True)
        return self._chart("rates", ChartAxis("Event rate", percent, includes=[0]), [*series, seen])

    def aucs(self) -> Chart | None:
        series = [self._series(MODELS[n], n, "auc", LOOKS[n], n == self._lead) for n in self.models]
        if all(value is None for value in series[0].y):
            return None
        if (least := self.by_period(self._lead)[0]["min_auc"]) is not None:
            ends = series[0].x[0], series[0].x[-1]
            series.append(Series("Limit", ends, [least] * 2, LOOKS["validation"][0], ":"))
        return self._chart("auc", ChartAxis("AUC", includes=(0.5, 1)), series)

    @property
    def _lead(self) -> str:
        return str((self.words.whole or {})["model"])

    def _series(
        self, label: str, name: str, column: str, look: tuple[str, str], has_limits: bool = False
    ) -> Series:
        spans = self.by_period(name)
        y, lower, upper = (
            [s.get(f"{column}{end}") for s in spans] for end in ("", "_lower", "_upper")
        )
        return Series(label, range(len(y)), y, *look, (lower, upper) if has_limits else None)

    def _chart(self, name: str, up: ChartAxis, series: list[Series]) -> Chart | None:
        spans = self.by_period(self._lead)
        title = "First period of each span" if spans[-1]["periods"] > 1 else "Period"
        across = period_axis([self.words.time(span["first"]) for span in spans], title)
        return Chart(name, f"{up.title} by period", across, up, series) if len(spans) > 1 else None

    @property
    def judged_for_drift(self) -> int:
        return judged_lines(self.tables["stability"]).height

    @property
    def drifted(self) -> list[str]:
        """The things that have drifted in some period, the worst first."""
        lines = worst_lines(self.tables["stability"]).filter("drifted")
        return lines["variable"].unique(maintain_order=True).to_list()

    def drift(self) -> HtmlTable:
        columns: dict[str, Cell] = {
            "What is watched": lambda row: row["variable"],
            "Kind": lambda row: row["kind"],
            "Worst period": lambda row: self.words.time(row["period"]),
            "Rows": cell("rows", "amount"),
            "Change": cell("change", ".3f"),
            "PSI": cell("psi", ".3f"),
            "Share": lambda row: "" if row["share"] is None else rate(row["share"]),
            "Usual share": lambda row: "" if row["share"] is None else rate(row["expected_share"]),
            "Note": lambda row: "drifted" * bool(row["drifted"]),
        }
        lines = worst_lines(self.tables["stability"]).head(_MOST_VARIABLES)
        return tabulate(lines, columns, ["What is watched", "Kind", "Note"], lambda r: r["drifted"])
