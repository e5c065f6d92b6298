"""What a model records of how its probabilities came from another model's."""

from rareselect.model.records import Frozen


class Recalibration(Frozen):
    """The `model_id` of the parent, and the mean probability that was asked for, if any was."""

    parent: str
    rate: float | None = None
