"""Redraw gains.svg, the README's chart, from a run of the Taiwan card panel.

rareselect run benchmarks/pipelines/taiwan_cards.toml --set scorecard.max_terms=3
python docs/images/gains.py runs/taiwan_cards
"""

import sys
from pathlib import Path

import rareselect
from rareselect.report import charts, svg
from rareselect.report.view import View

chart = charts.gains(View.of(rareselect.load(sys.argv[1])))
Path(__file__).with_suffix(".svg").write_text(svg.draw(chart), encoding="utf-8")
