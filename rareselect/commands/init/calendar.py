"""Check the calendar that `init` has guessed, as `check` and `run` will."""

import tempfile
from dataclasses import replace

from rareselect.commands.init.events import EventGuess
from rareselect.commands.init.keys import PanelGuess
from rareselect.config.compute import ComputeConfig
from rareselect.config.data import DataConfig
from rareselect.config.sample import SplitConfig
from rareselect.diagnostics.periods import check_periods
from rareselect.errors import DataError, Finding, Problems
from rareselect.panel.index import build_index, divide
from rareselect.panel.periods import toml_time
from rareselect.panel.roles import assign_roles
from rareselect.panel.rows import PanelSpec
from rareselect.panel.summary import DataSummary, strays
from rareselect.runtime.engine import local_engine
from rareselect.source.dataset import Source
from rareselect.verdicts import Verdict

_MOST_ROWS = 50_000_000  # whose keys are read
_SHORT_EXTRACT = 0.1  # the first period's share of the rows


def calendar_findings(
    source: Source, keys: PanelGuess, event: EventGuess | None, zone: str | None
) -> list[Finding]:
    """Return what is wrong with the periods, and the keys that the starter should set."""
    if source.rows > _MOST_ROWS:
        return [Finding("unchecked", "The table is large, so only check will read its calendar.")]
    horizon = event.horizon * keys.step if event else 0
    named = {"entity": keys.entity, "time": keys.time, "period": keys.period, "horizon": horizon}
    named["time_zone"] = zone
    config = DataConfig.model_validate(named | {"path": "", "event": event.event if event else ""})
    roles = assign_roles(source, config, SplitConfig(), Problems())
    spec = PanelSpec(roles.keys, (), roles.outcome if event else None, looks_back=False)
    with tempfile.TemporaryDirectory() as folder, local_engine(ComputeConfig()) as engine:
        partitions, blocks = divide(source, engine.budget, spec)
        try:
            summary = build_index(engine, partitions, spec, blocks, folder).summary()
        except DataError as error:
            return [Finding("refused", str(error))]
    findings = check_periods(summary, spec, [] if keys.spacing else [keys.step])
    findings += [] if keys.spacing else _start(summary)
    # A run makes its own adjustments, so they need no key.
    findings = [replace(f, fix=None) if f.verdict is Verdict.ADJUST else f for f in findings]
    # The earliest end and the latest start mend all that the others do.
    ends = [each for each in reversed(findings) if each.fix and each.fix[0] == "data.end"]
    starts = [each for each in findings if each.fix and each.fix[0] == "data.start"]
    surplus = [*ends[1:], *starts[:-1]]
    return [replace(each, fix=None) if each in surplus else each for each in findings]


def _start(summary: DataSummary) -> list[Finding]:
    early, late = strays(summary.periods)
    periods = summary.periods[early : summary.periods.height - late]
    share = periods["rows"][0] / periods["rows"].sum() if periods.height > 2 else 0
    if share < _SHORT_EXTRACT:
        return []
    message = (
        f"The first period holds {share:.0%} of the rows, and every lag is null there. A model "
        "could mistake that for a risk, so let it give only history. Longer lags need a later "
        "start."
    )
    return [Finding("short_extract", message, ("data.start", toml_time(periods["time"][1])))]
