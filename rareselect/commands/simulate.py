"""`rareselect simulate`: write a simulated card panel."""

from typing import Annotated

import typer

from rareselect.runtime import progress


def simulate(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder to write.")],
    accounts: Annotated[int, typer.Option(help="How many accounts.")],
    months: Annotated[int, typer.Option(help="How many months.")] = 12,
    seed: int = 0,
    event_rate: Annotated[float, typer.Option(help="Events per account-month.")] = 0.0075,
    tables: Annotated[
        bool, typer.Option("--tables", help="Write raw tables: panel, accounts, bureau, payments.")
    ] = False,
    bad_year: Annotated[
        int | None, typer.Option(metavar="YEAR", help="A year in which more accounts fail.")
    ] = None,
    payoffs: Annotated[
        bool, typer.Option("--payoffs", help="Mark each closing account's last row in paid_off.")
    ] = False,
) -> None:
    """Write a simulated card panel with a known hazard."""
    from rareselect.simulation.scenario import Scenario
    from rareselect.simulation.write import simulate as write

    scenario = Scenario(bad_year, payoffs)
    with progress.shown(), progress.task("Simulating accounts", accounts) as advance:
        made = write(
            folder,
            accounts,
            months,
            seed,
            lambda done, _: advance(done),
            event_rate,
            tables,
            scenario,
        )
    print(f"Wrote {made.rows:,} simulated rows with {made.events:,} events to {folder}")
