"""The kind that says whether a joined table has no row for a row of the panel."""

import numpy as np

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.features.kinds.base import Feature, FeatureKind
from rareselect.features.kinds.flags import is_missing
from rareselect.features.kinds.protocols import Query, Rows
from rareselect.stats.arrays import Floats


class Unmatched(FeatureKind):
    """1 where every source, each a column of the joined table `text`, is null, and otherwise 0.

    It reads the columns and not the join, so data that was joined beforehand scores the same.
    """

    sources, is_flag, has_operator, names_sources = None, True, True, False
    phrase, denial = "no row in {text}", "a row in {text}"
    note = "A joined table counts as having no row where all the columns read from it are missing."

    def name(self, feature: Feature) -> str:
        return f"no row in {feature.text}"

    def value(self, feature: Feature, rows: Rows) -> Floats:
        return np.asarray(np.all([rows.is_null(name) for name in feature.sources], axis=0) * 1.0)

    def sql(self, feature: Feature, query: Query) -> Node:
        return query.flag(n.both(*(is_missing(query.typed(name)) for name in feature.sources)))
