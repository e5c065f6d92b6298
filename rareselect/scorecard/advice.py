"""Warnings about a card that is not what its settings asked for, with the keys to change."""

from rareselect.config.sections import ScorecardConfig
from rareselect.errors import Finding
from rareselect.model.card import Card
from rareselect.scorecard.data import CardData
from rareselect.scorecard.result import FrontierCard, SolverReport


def card_warnings(
    config: ScorecardConfig,
    data: CardData,
    card: Card,
    frontier: tuple[FrontierCard, ...],
    solver: SolverReport,
) -> tuple[Finding, ...]:
    """Warn of a search cut short, of a card with no rules, and of one that flags no row."""
    messages = {}
    if solver.status == "time_limit":
        messages["card_time_limit"] = (
            f"The scorecard search stopped at scorecard.time_limit = {config.time_limit:g} s. "
            "The card meets every constraint, but a rerun may give another. Raise the limit."
        )
    if data.inputs and not card.rules:
        messages["card_no_rules"] = (
            f"The scorecard has no rules: {_why_empty(config, frontier, data)}"
        )
    elif card.rules and not (card.total(data.columns, len(data.label)) > 0).any():
        capped = config.max_false_positive_rate is not None
        remedy = "raise scorecard.max_false_positive_rate or " if capped else ""
        messages["card_flags_none"] = (
            "The scorecard ranks rows but flags none: no cut-off that is allowed does better than "
            f"flagging nothing. To flag some, {remedy}raise scorecard.miss_cost."
        )
    return tuple(Finding(kind, message) for kind, message in messages.items())


def _why_empty(config: ScorecardConfig, frontier: tuple[FrontierCard, ...], data: CardData) -> str:
    rows = len(data.label)
    if any(len(set(found.card.total(data.columns, rows) > 0)) > 1 for found in frontier) or (
        config.loss == "logistic" and any(found.loss < 1 - 1e-9 for found in frontier)
    ):
        return f"none was found to be worth scorecard.c0 = {config.c0:g}. Lower it."
    binding = []
    if config.loss == "zero_one" and config.max_false_positive_rate is not None:
        binding.append(f"scorecard.max_false_positive_rate = {config.max_false_positive_rate:g}")
    if config.loss == "zero_one" and config.miss_cost != "balanced":
        binding.append(f"scorecard.miss_cost = {config.miss_cost:g}")
    if any(feature.sign for feature in data.inputs):
        binding.append("scorecard.signs")
    if not binding:
        return "none was found that tells events from non-events."
    return (
        f"under {' and '.join(binding)}, no card was found that does better than treating all "
        f"rows alike. Change {'it' if len(binding) == 1 else 'one of them'}, or raise "
        "scorecard.max_terms."
    )
