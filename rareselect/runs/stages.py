"""The stages of a run.

Each is checkpointed by the settings that it names and by those of the stages that ran before it.
So the seed, which the split names, counts for all that follow, and skipping a stage changes the
keys of the later ones.
"""

from dataclasses import dataclass, replace
from functools import partial

from rareselect.config.sections import SelectionConfig
from rareselect.evaluation.evaluate import Evaluation, evaluate
from rareselect.evaluation.scorers import Scorers
from rareselect.fitting.assemble import stepwise_of
from rareselect.fitting.design import build_design
from rareselect.fitting.inputs import Learned, learn_features
from rareselect.fitting.pilot import risk_chances
from rareselect.fitting.survivors import card_data
from rareselect.panel.index import Panel, build_index
from rareselect.runs.checkpoints import Checkpoints
from rareselect.runs.job import Job
from rareselect.runtime import progress, store
from rareselect.runtime.engine import Engine
from rareselect.sample.census import Census, take_census
from rareselect.sample.draw import InclusionProbabilities, Request, draw_sample
from rareselect.sample.parts import Sample
from rareselect.sample.split import Splitter
from rareselect.scorecard.result import CardFit
from rareselect.selection.gram import Grid
from rareselect.selection.limits import require_room
from rareselect.selection.result import Selection
from rareselect.selection.stepwise import select

_PILOT = SelectionConfig(model="logistic", max_terms=10, backward=False)  # of main effects


@dataclass(frozen=True)
class Stages:
    job: Job
    engine: Engine
    checkpoints: Checkpoints

    def label(self) -> Panel:
        job = self.job
        settings = (
            job.source.fingerprints,
            job.pipeline.data,
            job.pipeline.split.column,
            job.reading.split_column,
            [partition.rows for partition in job.partitions],
            job.buckets,
        )
        compute = partial(build_index, self.engine, job.partitions, job.reading, job.buckets)
        return self.checkpoints.stage("panel", settings, Panel, compute)

    def split(self, panel: Panel) -> Census:
        splitter = self._splitter(panel)
        return self.checkpoints.stage(
            "split", splitter, Census, lambda _: take_census(self.engine, panel, splitter)
        )

    def sample(self, panel: Panel, census: Census) -> Sample:
        plan = self.job.plan
        request = Request(
            splitter=self._splitter(panel),
            rate=census.rate(self.job.pipeline.sample.non_event_rate),
            columns=tuple(plan.columns),
            history=plan.history,
            part_rows=self.job.budget.chunk_rows(plan.expected_features) // 4,
        )
        if self.job.pipeline.sample.method == "risk" and request.rate < 1:
            request = replace(request, chances=self._pilot(panel, request))
        compute = partial(draw_sample, self.engine, self.job.partitions, panel, request)
        return self.checkpoints.stage("sample", request, Sample, compute)

    def features(self, sample: Sample) -> Learned:
        return self.checkpoints.stage(
            "features", self.job.plan.config, Learned, lambda _: self._learn(sample)
        )

    def select(self, sample: Sample, learned: Learned) -> Selection | None:
        config = self.job.pipeline.selection
        if config.model == "none":
            return None
        compute = partial(self._search, sample, learned, config, self.job.interactions)
        return self.checkpoints.stage("selection", config, Selection, compute)

    def compress(
        self, sample: Sample, learned: Learned, selection: Selection | None
    ) -> CardFit | None:
        config, seed = self.job.pipeline.scorecard, self.job.pipeline.seed
        if not config.enabled:
            return None

        def compute(_: str) -> CardFit:
            from rareselect.scorecard.fit import fit_card  # the solver loads only if it is needed

            data = card_data(self.engine, config, self.job.plan, sample, learned, selection, seed)
            with progress.task("Solving the scorecard", None):
                return fit_card(config, data, seed)

        return self.checkpoints.stage("scorecard", config, CardFit, compute)

    def evaluate(
        self, panel: Panel, learned: Learned, selection: Selection | None, card: CardFit | None
    ) -> Evaluation:
        scorers = Scorers.of(self.job.plan.columns, learned, selection, card)
        splitter = self._splitter(panel)
        compute = partial(evaluate, self.engine, self.job.partitions, panel, splitter, scorers)
        # A solver that meets its time limit may find other cards under the same settings.
        cards = (scorers.card, scorers.frontier)
        return self.checkpoints.stage("evaluation", cards, Evaluation, compute)

    def _pilot(self, panel: Panel, request: Request) -> InclusionProbabilities:
        job = self.job

        def compute(folder: str) -> InclusionProbabilities:
            sample = draw_sample(self.engine, job.partitions, panel, request, f"{folder}/uniform")
            learned = self._learn(sample)
            found = self._search(sample, learned, _PILOT, 1, folder)
            store.remove(f"{folder}/uniform")
            pilot = stepwise_of(learned, found)
            columns = job.plan.columns
            return risk_chances(self.engine, job.partitions, panel, request, pilot, columns, folder)

        return self.checkpoints.stage(
            "pilot", (request, job.plan.config), InclusionProbabilities, compute
        )

    def _learn(self, sample: Sample) -> Learned:
        return learn_features(self.engine, self.job.plan, sample, self.job.pipeline.seed)

    def _search(
        self, sample: Sample, learned: Learned, config: SelectionConfig, degree: int, folder: str
    ) -> Selection:
        require_room(len(learned.inputs), degree, self.job.budget)
        scratch, columns = f"{folder}/scratch", self.job.plan.columns
        design = build_design(self.engine, sample, columns, learned, config.max_terms, scratch)
        selection = select(self.engine, design, Grid.of(design.features, degree), config)
        store.remove(scratch)
        return selection

    def _splitter(self, panel: Panel) -> Splitter:
        return Splitter.of(self.job.pipeline, panel.time_format)
