"""A banded card as a committee signs it: a box for each characteristic, with its evidence."""

from dataclasses import dataclass

from rareselect.model.bands import Band
from rareselect.model.predictors import Scorecard
from rareselect.report.glossary import Glossary
from rareselect.report.view import View
from rareselect.report.wording import opening

GIVEN, TURNS, AGAINST = "given", "turns", "against its own trend"
MARKS = {
    GIVEN: "The pipeline file put it on the card, so it did not have to earn its place.",
    TURNS: "Its points do not only rise or only fall as its value rises.",
    AGAINST: "Its points run against its own event rates, so it needs a reason that you can state.",
}


@dataclass(frozen=True)
class BandLine:
    """A band, and its training rows. The figures are None where they were never counted."""

    band: Band
    scaled: int | None
    share: float | None
    events: float | None
    entities: int | None
    rate: float | None


@dataclass(frozen=True)
class CharacteristicBox:
    """One characteristic. `folds` counts the searches on folds that chose it, if any were made."""

    feature: str
    title: str
    lines: list[BandLine]
    marks: list[str]
    folds: int | None

    @property
    def highest_rate(self) -> float:
        return max(line.rate or 0 for line in self.lines)


def characteristic_boxes(
    view: View, scorecard: Scorecard, words: Glossary
) -> list[CharacteristicBox]:
    """Return the boxes in the card's own order, which its SQL and its tables share."""
    card, everyone, boxes = scorecard.card, scorecard.counts[-1].rows, []
    scaled = scorecard.scaling.points if scorecard.scaling else [None] * len(card.lines)
    entities, folds = {}, {}
    if view.is_fitted and view.entities_heading and view.run.characteristics is not None:
        table = view.run.characteristics.filter(split="train")
        counted = table.select("characteristic", "band", "event_entities").iter_rows()
        entities = {(name, band): count for name, band, count in counted}
    if view.run.folds is not None:
        folds = dict(view.run.folds.filter(kind="characteristic").select("name", "folds").rows())
    for each, span in zip(card.characteristics, card.spans, strict=True):
        lines = [
            BandLine(
                band,
                points,
                count.rows / everyone if everyone and count.rows is not None else None,
                count.events,
                entities.get((each.feature, band.label)),
                count.events / count.rows if count.rows and count.events is not None else None,
            )
            for band, points, count in zip(
                each.bands, scaled[span], scorecard.counts[span], strict=True
            )
        ]
        holds = each.feature in scorecard.forced, each.turns, each.against_trend
        marks = [mark for mark, is_true in zip(MARKS, holds, strict=True) if is_true]
        title = opening(words[each.feature])
        boxes.append(CharacteristicBox(each.feature, title, lines, marks, folds.get(each.feature)))
    return boxes
