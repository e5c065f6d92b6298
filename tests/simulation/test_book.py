"""The simulated book of raw tables."""

import duckdb
import polars as pl
import pytest
import statsmodels.api as sm
from typer.testing import CliRunner

from rareselect.cli import app
from rareselect.errors import InputError
from rareselect.simulation import write
from rareselect.simulation.book import TABLES
from rareselect.simulation.hazard import COEFFICIENTS, intercept, true_terms
from rareselect.simulation.write import simulate

RATE = 0.015


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    folder = tmp_path_factory.mktemp("book")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(write, "BLOCK_ROWS", 60_000)
        made = simulate(folder, 12_000, event_rate=RATE, tables=True)
    tables = [pl.read_parquet(folder / name) for name in TABLES]
    assert (made.rows, made.events) == (tables[0].height, tables[0]["bankrupt"].sum())
    return tables


def test_the_tables_share_only_their_keys(book):
    panel, accounts, bureau, _ = book
    assert set(panel.columns) & {*accounts.columns, *bureau.columns} == {"account"}
    assert set(accounts.columns) & set(bureau.columns) == {"customer"}
    assert accounts["account"].sort().to_list() == list(range(1, 12_001))
    assert accounts.height / accounts["customer"].n_unique() == pytest.approx(1.67, abs=0.05)
    personal = accounts.select("customer", "sex", "income", "noise_customer").unique()
    assert personal["customer"].is_unique().all()
    months = bureau.select("customer", pl.col("reported").dt.truncate("1mo"))
    assert months.is_unique().all()
    assert months.group_by("customer").len()["len"].n_unique() > 5


def test_the_hazard_reads_the_reports_of_earlier_months(book):
    database = duckdb.connect()
    for name, table in zip(TABLES, book, strict=True):
        database.register(name, table)
    joined = database.sql(
        "FROM panel JOIN accounts USING (account) ASOF JOIN bureau "
        "ON accounts.customer = bureau.customer AND month > reported ORDER BY account, month"
    ).pl()
    assert joined.height == book[0].height
    label = pl.col("bankrupt").shift(-1, fill_value=0).over("account")
    rows = true_terms(joined).with_columns(joined["bankrupt"]).with_columns(label=label)
    rows = rows.filter(pl.col("bankrupt") == 0, pl.col("month") < pl.col("month").max())
    terms = sm.add_constant(rows.select(list(COEFFICIENTS)).to_numpy())
    fit = sm.Logit(rows["label"].to_numpy(), terms).fit(disp=False)
    assert (abs(fit.params - [intercept(RATE), *COEFFICIENTS.values()]) < 4.5 * fit.bse).all()


def test_a_customers_accounts_tend_to_fail_together(book):
    panel, accounts, *_ = book
    events = panel.filter(bankrupt=1).join(accounts, "account")
    assert events.select("customer", "month").is_duplicated().mean() > 0.2


def test_payments_add_up_to_the_statements_and_cash_warns_of_a_bankruptcy(book):
    panel, *_, payments = book
    left = pl.col("bankrupt").reverse().cum_count().reverse() - 1
    is_warning = (left.is_between(1, 3) & pl.col("bankrupt").any()).over("account")
    panel = panel.cast({"bankrupt": pl.Boolean}).sort("month").with_columns(warning=is_warning)
    rows = payments.with_columns(month=pl.col("posted").dt.month_start())
    rows = rows.join(panel, ["account", "month"])
    assert rows.height == payments.height
    paid = rows.group_by("account", "month").agg(pl.col("amount").sum() - pl.first("payment"))
    assert paid.height == (panel["payment"] > 0).sum() and paid["amount"].abs().max() < 1e-6
    shares = rows.group_by("warning").agg((pl.col("channel") == "cash").mean()).sort("warning")
    assert shares["channel"].to_list() == pytest.approx([0.08, 0.25], rel=0.08)


def test_either_layout_replaces_the_other_but_no_file_of_the_users(tmp_path):
    def names():
        return sorted(path.name for path in tmp_path.iterdir())

    simulate(tmp_path, 20, months=3)
    flat = names()
    command = ["simulate", str(tmp_path), "--accounts", "1", "--months", "2", "--tables"]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert names() == ["accounts", "bureau", "panel", "payments"]
    (own := tmp_path / "bureau" / "part-000.parquet").write_text("mine")
    with pytest.raises(InputError, match=r"bureau/part-000\.parquet"):
        simulate(tmp_path, 20, months=3)
    own.unlink()
    simulate(tmp_path, 20, months=3)
    assert names() == flat
