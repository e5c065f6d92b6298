"""The values that predictors read from some rows, each computed only once."""

from collections.abc import Hashable, Iterable, Mapping

from rareselect.features.compute import Calculator
from rareselect.features.scales import Input
from rareselect.model.bands import Characteristic
from rareselect.stats.arrays import Floats, Ints


class FeatureValues(dict[str, Floats]):
    """Numeric features in their own units, for so many rows.

    Categories and missing codes are not numbers, so their bands are read from the `calculator`.
    """

    def __init__(
        self, values: Mapping[str, Floats], rows: int, calculator: Calculator | None = None
    ) -> None:
        super().__init__(values)
        self.rows, self._calculator = rows, calculator
        self._scaled, self._bands = dict[str, Floats](), dict[Hashable, Ints]()

    @classmethod
    def of(cls, calculator: Calculator, numbers: Iterable[str]) -> "FeatureValues":
        """Compute these numeric features for the calculator's rows."""
        return cls(calculator.by_name(numbers), len(calculator.positions), calculator)

    def add(self, numbers: Iterable[str]) -> None:
        """Compute any of these numeric features that are not here yet."""
        assert self._calculator, "features are computed from the raw rows"
        self.update(self._calculator.by_name(name for name in numbers if name not in self))

    def at(self, places: Ints) -> "FeatureValues":
        """Return the values of some of the rows."""
        calculator = self._calculator and self._calculator.at(self._calculator.positions[places])
        values = {name: column.take(places) for name, column in self.items()}
        return FeatureValues(values, len(places), calculator)

    def scaled(self, inputs: Iterable[Input]) -> Mapping[str, Floats]:
        """Return these inputs on their learned scales, by name."""
        for each in inputs:
            if each.name not in self._scaled:
                self._scaled[each.name] = each.scale(self[each.feature])
        return self._scaled

    def band_of(self, characteristic: Characteristic) -> Ints:
        """Return each row's band. The caller must not change the array."""
        each, name = characteristic, characteristic.feature
        if (key := (name, each.cuts, each.strict, each.groups, each.codes)) not in self._bands:
            if each.is_category or each.codes:
                assert self._calculator, "levels and codes are read from the raw rows"
                self._bands[key] = each.band_of(self._calculator, self.get(name))
            else:
                self._bands[key] = each.band_of_numbers(self[name])
        return self._bands[key]
