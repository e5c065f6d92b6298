"""The stages of a run, each with its checkpoint.

A checkpoint's key covers the settings that its stage names and those of all earlier stages. So the
seed, which the split names, counts for all that follow, and skipping a stage changes later keys.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from rareselect.config.selection import SelectionConfig
from rareselect.diagnostics.nulls import null_findings
from rareselect.diagnostics.periods import check_periods
from rareselect.diagnostics.stretches import stretch_findings
from rareselect.errors import DataError, Finding, InputError, accepted
from rareselect.evaluation.challenge import Challenge, plan_challenge
from rareselect.evaluation.evaluate import LabelledData, evaluate_model
from rareselect.evaluation.folds import Choices, fold_findings, folds_table, merged
from rareselect.evaluation.tally import require_event_room
from rareselect.features.terms import quoted
from rareselect.fit import assemble_model, stepwise_of
from rareselect.model.model import Model
from rareselect.model.other_columns import OtherColumns
from rareselect.monitoring.baseline import with_references
from rareselect.panel.blocks import Panel
from rareselect.panel.index import Index, build_index
from rareselect.panel.joins.files import Joined, join_files
from rareselect.panel.keys import Keys
from rareselect.panel.periods import time_format
from rareselect.panel.roles import declared_columns
from rareselect.runs.job import Job
from rareselect.runtime import store
from rareselect.runtime.checkpoints import Checkpoints
from rareselect.runtime.engine import Engine
from rareselect.runtime.progress import log
from rareselect.sample.draw import InclusionProbabilities, SamplingPlan, draw_sample
from rareselect.sample.folds import Fold
from rareselect.sample.inputs import LearnedInputs, learn_inputs
from rareselect.sample.pilot import inclusion_probabilities
from rareselect.sample.split import SplitCounts, Splitter, count_splits, overlap_findings
from rareselect.sample.stored import Sample
from rareselect.scorecard.explain import with_explanations
from rareselect.scorecard.find import card_settings, find_card
from rareselect.scorecard.given_rules import GivenCard, with_given_rules
from rareselect.scorecard.result import CardFit
from rareselect.scorecard.risk import CalibratedCard, calibrate_card, temper_stepwise
from rareselect.selection.chunks import build_design
from rareselect.selection.findings import refuse_collinear
from rareselect.selection.gram import Grid
from rareselect.selection.limits import require_room
from rareselect.selection.result import Selection
from rareselect.selection.stepwise import collinear_terms, select
from rareselect.source.reader import long_text_bytes

_PILOT = SelectionConfig(model="logistic", max_terms=10, backward=False)  # of main effects


@dataclass
class Stages:
    """Runs the stages of a job, and gathers what they find in the data as a whole."""

    job: Job
    engine: Engine
    checkpoints: Checkpoints
    findings: list[Finding] = field(default_factory=list)
    _rests: list[Sample] = field(init=False, default_factory=list)  # the sample less each fold
    _before_selection: Checkpoints | None = field(init=False, default=None)
    given: GivenCard = field(default_factory=GivenCard)  # read once the features are known
    _challenge: Challenge = field(default_factory=Challenge)

    def join(self) -> Job:
        """Bring the joined tables' columns to the panel, and return the job that can read them."""
        job = self.job
        if not job.tables:
            return job
        sources = job.source, *(table.source for table in job.tables)
        files = [[(file.name, file.version) for file in source.files] for source in sources]
        settings = (
            files,
            [table.join for table in job.tables],
            job.spec.keys,
            job.spec.outcome,
            job.spec.bounds.end,
        )
        compute = partial(join_files, self.engine, job.source, job.tables, job.spec)
        joined = self.checkpoints.stage("joins", settings, Joined, compute)
        self.job = job.with_joined(joined)
        self.findings += joined.findings(job.spec, job.wanted)
        return self.job

    def label(self) -> Index:
        """Place every row by its entity and period, and label those whose outcome is known."""
        job = self.job
        files = [(file.name, file.version) for file in job.source.files]
        sizes = [partition.rows for partition in job.partitions], job.blocks
        settings = files, job.pipeline.data, job.pipeline.split.column, job.spec, sizes
        compute = partial(build_index, self.engine, job.partitions, job.spec, job.blocks)
        index = self.checkpoints.stage("panel", settings, Index, compute)
        self.findings += [*index.findings, *check_periods(index.summary(), job.spec, job.plan.lags)]
        self.findings += overlap_findings(index.summary(), job.pipeline)
        accepted(self.findings)
        return index

    def split(self, index: Index) -> SplitCounts:
        """Count the rows and events that train, and those that validate."""
        splitter = self.splitter(index)
        splits = self.checkpoints.stage(
            "split", splitter, SplitCounts, lambda _: count_splits(self.engine, index, splitter)
        )
        require_event_room(sum(splits.events), self.job.budget)
        return splits

    def challenge(self, index: Index, scratch: str) -> None:
        """Read the columns of [evaluation] before the long work, outside the checkpoints' chain."""
        job, mask = self.job, self.splitter(index).labelled
        panel, config = index.over(job.partitions), job.pipeline.evaluation
        self._challenge = plan_challenge(
            self.engine, job.source, panel, mask, config, self._other_columns(), scratch
        )

    def _other_columns(self) -> OtherColumns:
        job, data = self.job, self.job.pipeline.data
        return OtherColumns(
            columns=declared_columns(job.source, data, job.pipeline.evaluation.columns),
            categorical=data.categorical,
            joins=tuple(job.joined.joins(job.wanted)),
            segments=tuple(each for _, each in self._challenge.segments if each.is_pooled),
        )

    def sample(self, index: Index, splits: SplitCounts) -> Sample:
        """Keep every training event and a share of the non-events, with their history."""
        job, panel = self.job, index.over(self.job.partitions)
        text_bytes = long_text_bytes(job.source, [*job.spec.placing, *job.plan.columns])
        plan = SamplingPlan(
            splitter=self.splitter(index),
            rate=splits.rate(job.pipeline.sample.non_event_rate),
            columns=job.plan.columns,
            history=job.plan.history,
            block_rows=job.budget.chunk_rows(job.plan.expected_features) // 4,
            most_held=job.budget.block_rows(len(job.plan.columns), text_bytes) // 2,
        )
        if job.pipeline.sample.method == "risk" and plan.rate < 1:
            plan = replace(plan, probabilities=self._pilot(panel, plan))
        if job.pipeline.scorecard.is_guided:
            plan = replace(plan, held_out=splits.held_out_shares())

        def compute(folder: str) -> Sample:
            columns = job.plan.catalog.columns
            counter = index.null_counter(job.partitions, columns, f"{folder}/nulls")
            sample = draw_sample(self.engine, replace(panel, nulls=counter), plan, folder)
            store.write_parquet(f"{folder}/data_nulls.parquet", counter.table(index.summary()))
            return replace(sample, nulls=f"{folder}/data_nulls.parquet")

        sample = self.checkpoints.stage("sample", plan, Sample, compute)
        nulls = store.read_parquet(sample.nulls)
        self.findings += null_findings(nulls, job.spec.keys.time, index.first_line(job.plan.lags))
        if count := job.pipeline.selection.folds:
            folds = (Fold(number + 1, count, job.pipeline.seed) for number in range(count))
            self._rests = [sample.without(self.engine, fold) for fold in folds]
            self.findings += accepted(fold_findings(job.pipeline, sample, self._rests))
        return sample

    def features(self, sample: Sample) -> LearnedInputs:
        """Learn from the sample which features exist, and the scale of each."""
        plan, force = self.job.plan, self.job.pipeline.selection.force

        def compute(folder: str) -> LearnedInputs:
            learned = learn_inputs(self.engine, plan, sample, force)
            if learned.refusals:
                raise DataError("\n".join(learned.refusals))
            if learned.forced:
                few, scratch = learned.only_forced(), f"{folder}/scratch"
                design = build_design(self.engine, sample, few, len(few.forced), scratch)
                refuse_collinear(few, collinear_terms(self.engine, design, few.forced))
                store.remove(scratch)
            return learned

        settings = plan.config.model_dump(exclude={"labels"}), force
        learned = self.checkpoints.stage("features", settings, LearnedInputs, compute)
        self._before_selection = self.checkpoints.branch()
        learned = learned.warn_of_unused_features(self.job.pipeline, plan)
        self.given, learned = with_given_rules(
            self.engine, self.job.pipeline, plan, self.job.roles, sample, learned
        )
        return learned

    def select(self, sample: Sample, learned: LearnedInputs) -> Selection | None:
        """Search the inputs and their products for the terms that predict the event."""
        config = self.job.pipeline.selection
        if config.model == "none":
            return None
        compute = partial(self._search, sample, learned, config, self.job.interactions)
        settings = config.model_dump(exclude={"folds"})
        selection = self.checkpoints.stage("selection", settings, Selection, compute)
        refuse_collinear(learned, selection.collinear)
        if selection.stopped == "max_terms":
            log.info("selection: stopped at selection.max_terms = %s", config.max_terms)
        return selection

    def scorecard(
        self, index: Index, sample: Sample, learned: LearnedInputs, selection: Selection | None
    ) -> CalibratedCard | None:
        """Fit a card to the features that survived, and find the risk at each of its totals."""
        config, engine = self.job.pipeline.scorecard, self.engine
        if not config.enabled:
            return None

        def compute(folder: str) -> CalibratedCard:
            fitted = sample, learned, selection, self.given
            fit = find_card(engine, self.job.pipeline, *fitted, compare=True)
            panel, splitter = index.over(self.job.partitions), self.splitter(index)
            return calibrate_card(
                engine, panel, splitter, learned.catalog, fit, f"{folder}/scratch"
            )

        return self.checkpoints.stage("scorecard", card_settings(config), CalibratedCard, compute)

    def model(
        self,
        index: Index,
        sample: Sample,
        learned: LearnedInputs,
        selection: Selection | None,
        card: CalibratedCard | None,
    ) -> Model:
        """End the fitting, with the model that is measured, saved and deployed."""
        keys, outcome = self._keys(index), self.job.roles.outcome
        model = assemble_model(keys, outcome, learned, selection, card)
        counted = {"population": self.job.roles.population, "group": self.job.spec.group}
        model, summary = model.model_copy(update=counted), index.summary()
        model, doubts = with_explanations(model, self.job.pipeline, card)
        self.findings += doubts
        self.findings += stretch_findings(self.engine, model, sample, summary.calendar)
        model = model.model_copy(update={"other_columns": self._other_columns()})
        model = temper_stepwise(self.engine, model.with_joins(model.other_columns.joins), sample)
        partitions = self.job.partitions
        return with_references(self.engine, model, sample, partitions, summary)

    def evaluate(self, index: Index, model: Model) -> str:
        """Measure the model on every labelled row. Return the folder of the Parquet tables."""
        config = self.job.pipeline.evaluation
        panel = index.over(self.job.partitions)
        data = LabelledData(panel, index.summary(), self.splitter(index), self._challenge)

        def compute(folder: str) -> tuple[str, list[Finding]]:
            scratch, tables = f"{folder}/scratch", f"{folder}/tables"
            predictions = tables if config.predictions else None
            made, findings = evaluate_model(self.engine, model, data, scratch, predictions)
            store.remove(scratch)
            for name, table in made.items():
                store.write_parquet(f"{tables}/{name}.parquet", table)
            return tables, findings

        # A solver that meets its time limit may find other cards under the same settings.
        settings = (
            config,
            model.scorecard,
            model.labels,
            model.alternatives and model.alternatives.cards,
        )
        tables, findings = self.checkpoints.stage(
            "evaluation", settings, tuple[str, list[Finding]], compute
        )
        self.findings += findings
        return tables

    def folds(
        self,
        sample: Sample,
        learned: LearnedInputs,
        selection: Selection | None,
        card: CalibratedCard | None,
    ) -> pl.DataFrame | None:
        """Repeat the fitting without each fold, and count how often each choice is made again."""
        if not self._rests:
            return None
        repeats = [self._repeat(k, rest, learned) for k, rest in enumerate(self._rests, 1)]
        final = Choices(learned, selection, card.fit if card else None)
        return folds_table(self.engine, sample, final, [each for each in repeats if each])

    def splitter(self, index: Index) -> Splitter:
        return Splitter.of(self.job.pipeline, self._keys(index).time_format)

    def _keys(self, index: Index) -> Keys:
        """Add the form of the times to the keys. The model's SQL must know it."""
        keys, times = self.job.roles.keys, index.summary().periods["time"]
        if keys.time is None or times.is_empty():
            return keys
        return replace(keys, time_format=time_format(times.alias(keys.time), keys.period))

    def _pilot(self, panel: Panel, plan: SamplingPlan) -> InclusionProbabilities:
        def compute(folder: str) -> InclusionProbabilities:
            sample = draw_sample(self.engine, panel, plan, f"{folder}/uniform")
            learned = learn_inputs(self.engine, self.job.plan, sample)
            pilot = stepwise_of(learned, self._search(sample, learned, _PILOT, 1, folder))
            store.remove(f"{folder}/uniform")
            return inclusion_probabilities(self.engine, panel, plan, pilot, learned.catalog, folder)

        settings = plan, self.job.plan.config.model_dump(exclude={"labels"})
        return self.checkpoints.stage("pilot", settings, InclusionProbabilities, compute)

    def _repeat(self, number: int, rest: Sample, final: LearnedInputs) -> Choices | None:
        """Learn the inputs, select and fit the card, on a branch of the chain of checkpoints.

        Fewer rows may not support what the pipeline asks for. That is a warning, since the model
        itself is sound.
        """
        assert self._before_selection
        checkpoints, pipeline = self._before_selection.branch(), self.job.pipeline
        config, choices = pipeline.selection, None

        def search(folder: str) -> Choices:
            force = [quoted(each.name for each in final.factors(term)) for term in final.forced]
            learned = learn_inputs(self.engine, self.job.plan, rest, force)
            if config.model == "none":
                return Choices(learned, None)
            degree = self.job.interactions
            return Choices(learned, self._search(rest, learned, config, degree, folder))

        try:
            choices = checkpoints.stage(f"fold_{number}_selection", config, Choices, search)
            if pipeline.scorecard.enabled:
                # A given rule may read a feature that these rows alone would not offer.
                catalog = merged([final.catalog, choices.learned.catalog])
                learned = replace(choices.learned, catalog=catalog)
                fitted = self.engine, pipeline, rest, learned, choices.selection, self.given
                settings = card_settings(pipeline.scorecard)
                card = checkpoints.stage(
                    f"fold_{number}_scorecard", settings, CardFit, lambda _: find_card(*fitted)
                )
                choices = replace(choices, card=card)
        except InputError as error:
            lost = "no card could be fitted" if choices else "nothing could be fitted"
            message = (
                f"selection.folds: without fold {number}, {lost}, so folds.parquet counts one "
                f"fold fewer{' for the rules' * bool(choices)}. {error}"
            )
            self.findings.append(Finding("failed_fold", message))
        return choices

    def _search(
        self,
        sample: Sample,
        learned: LearnedInputs,
        config: SelectionConfig,
        degree: int,
        folder: str,
    ) -> Selection:
        require_room(len(learned.inputs), degree, self.job.budget)
        scratch = f"{folder}/scratch"
        design = build_design(self.engine, sample, learned, config.max_terms, scratch)
        grid = Grid.of(design.features, degree)
        selection = select(self.engine, design, grid, config, learned.forced)
        store.remove(scratch)
        return selection
