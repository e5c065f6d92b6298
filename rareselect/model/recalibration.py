"""What a model records of how its probabilities came from another model's."""

from rareselect.model.records import Frozen


class Recalibration(Frozen):
    """The `model_id` of each model that this one came from, and any mean that was asked for."""

    ancestors: tuple[str, ...]  # the fitted model comes first, and the parent last
    rate: float | None = None

    @property
    def parent(self) -> str:
        return self.ancestors[-1]
