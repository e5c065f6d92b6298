"""All that the page says of the card: its boxes, and the evidence for each line."""

from dataclasses import dataclass
from typing import Self

from rareselect.model.editing import bands_toml
from rareselect.model.predictors import Scorecard
from rareselect.model.reasons import wording
from rareselect.model.totals import INTERCEPT
from rareselect.model.tree import decision_tree
from rareselect.report.banded import MARKS, CharacteristicBox, characteristic_boxes
from rareselect.report.bands import BandTable, boxes
from rareselect.report.glossary import Definition, Glossary
from rareselect.report.view import View
from rareselect.report.wording import counted, rate


@dataclass(frozen=True)
class PrintedCard:
    """A banded card has `characteristics`, and a card of rules has `boxes`.

    `points` and `scaled` have an entry for each band or rule, and `evidence` for each rule. All
    three end with one for the intercept.
    """

    scorecard: Scorecard
    characteristics: list[CharacteristicBox]
    boxes: list[BandTable]
    points: list[int]
    scaled: tuple[int, ...]  # empty without a scale
    evidence: list[str]
    reasons: dict[str, str]  # by characteristic, where the user gave a wording
    definitions: list[Definition]
    notes: list[str]

    @classmethod
    def of(cls, view: View) -> Self | None:
        model = view.model
        if not (model.scorecard and view.has_card):
            return None
        scorecard, words = model.scorecard, Glossary(model, view.unit)
        card = scorecard.card
        return cls(
            scorecard,
            characteristic_boxes(view, scorecard, words),
            boxes(card.rules, model.catalog, words),
            [*(line.points for line in card.lines), card.intercept],
            scorecard.scaling.points if scorecard.scaling else (),
            [_evidence(view, scorecard, place) for place in range(len(card.rules) + 1)],
            {
                name: text
                for name, text in wording(card, model.catalog, scorecard.reasons).items()
                if text != name
            },
            words.definitions(card.features),
            words.notes(card.features),
        )

    @property
    def takes_values(self) -> bool:
        return any(band.per_unit for box in self.boxes for band in box.bands)

    @property
    def forced(self) -> int:
        card = self.scorecard.card
        names = [*(rule.text for rule in card.rules), *(c.feature for c in card.characteristics)]
        return sum(name in self.scorecard.forced for name in names)

    @property
    def size(self) -> int:
        return self.scorecard.card.size

    @property
    def marks(self) -> dict[str, str]:
        """The marks that some characteristic has, and what each means."""
        used = {mark for box in self.characteristics for mark in box.marks}
        return {mark: meaning for mark, meaning in MARKS.items() if mark in used}

    @property
    def extremes(self) -> list[int]:
        """The totals of a banded card's safest and riskiest bands."""
        card = self.scorecard.card
        return [
            card.intercept + sum(end(c.points) for c in card.characteristics) for end in (min, max)
        ]

    @property
    def toml(self) -> str | None:
        return bands_toml(self.scorecard.card)

    @property
    def tree(self) -> str | None:
        return decision_tree(self.scorecard.card)


def _evidence(view: View, scorecard: Scorecard, place: int) -> str:
    """Say on how many training rows a rule holds, whether it was forced, and how stable it is."""
    rule = scorecard.card.rules[place] if place < len(scorecard.card.rules) else None
    text, said = rule.text if rule else INTERCEPT, []
    count = scorecard.counts[place if rule else -1]
    if count.rows is not None and count.events is not None:
        lead = "All " if not rule else "Not zero in " if rule.value_of else "Holds in "
        share = f" ({rate(count.events / count.rows)})" if count.events else ""
        weighted = ", by weight" if view.card_counts_weights else ""
        rows, events = counted(count.rows, "training row"), counted(count.events, "event")
        said.append(f"{lead}{rows}, with {events}{share}{weighted}.")
    if text in scorecard.forced:
        said.append("Forced: no test chose it." if rule else "These points were given.")
    elif view.run.folds is not None:
        total = view.run.manifest["pipeline"]["selection"]["folds"]
        lines = view.run.folds.filter(kind="rule", name=text, in_model=True)
        said += [f"Chosen again in {folds} of {total} folds." for folds in lines["folds"]]
    return " ".join(said)
