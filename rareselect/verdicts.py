"""What follows from each kind of finding. The checks only say what they saw; this table decides.

A scheduled job reads no warnings, so a kind may warn only if the result is right either way.
"""

from enum import StrEnum


class Verdict(StrEnum):
    """What follows from a finding."""

    ADJUST = "adjust"  # the right reading is plain, so it is applied and listed
    REFUSE = "refuse"  # the data cannot say which reading is right, so the user must
    WARN = "warn"  # the result is right either way


# The right reading is plain. Each kind is listed with what is done about it.
_ADJUSTED = {
    "null_entity": "The rows are left out.",
    "null_time": "The rows are left out.",
    "duplicate": "An exact copy of a row counts once.",
    "stray_log_rows": "The rows are left out, so that they do not stretch the log's panel.",
    "rows_after_exit": "The rows are left out, since the log's panel ends at an entity's exit.",
    "null_event": "The rows serve only as history.",
    "unknown_outcome": "A non-event that was seen for k of its h periods weighs k / h.",
    "event_after_exit": "The entity has left, so the event labels no row.",
    "missing_period": "The outcomes in that period count as unknown.",
    "incomplete_period": "The outcomes of the entities that it lacks count as unknown.",
    "no_events_in_period": "The outcomes in that period count as unknown.",
    "new_entities": "The outcomes across the renumbering count as unknown.",
    "part_loaded_period": "The outcomes end at the last whole period.",
    "stopped_log": "The rows after the log's last whole period are left out.",
    "early_rows": "The few rows from before the log began are left out.",
    "log_gap": "A window that reaches the missing rows is null, and its row has short history.",
    "overlapping_labels": "The split by time gets the gap that the labels need.",
    "sequence": "The serial number is left out, with all that is built from it.",
    "identifier": "The column is left out.",
    "unused_column": "The column gives no feature of its own.",
    "many_levels": "Only the levels with many rows or many events are offered.",
    "numbers_as_text": "The column is read as what it spells.",
    "merged_case": "The spellings are one level.",
    "skipped_files": "The files that are no part of the table are not read.",
    "joined_twice": "The table that was given is used.",
    "fitted_rows": "The rows that a model was fitted to are left out of its evaluation.",
    "reversed_score": "The other score is compared with its other sign.",
    "no_outcome": "Only drift is measured.",
    "level_only": "The probabilities keep their shape, and move to the rate that was given.",
    "no_weight": "Every row weighs the same.",
    "card_support_lowered": "With very few event entities, a line needs the support of half.",
    "given_band_thin": "The band that lacks support shares the points of a neighbour.",
}

# The data cannot say which reading is right. Each kind is listed with what settles it.
_REFUSED = {
    "leakage": "data.exclude or data.trust",
    "copied_events": "split.group",
    "divided_groups": "split.group or split.by",
    "label_as_event": "data.horizon",
    "null_for_no_event": "coalesce in data.event, or data.trust",
    "undated_exit": "data.exit or data.population",
    "unsupported_horizon": "calibration.horizons",
    "unknown_gap": "split.gap",
    "local_midnight": "data.time_zone",
    "late_time": "data.end",
    "undeclared_period": "data.period",
    "short_horizon": "data.period or data.horizon",
    "part_loaded_latest": "--start, with the period's name",
    "part_loaded_column": "--start, with the period's name",
    "part_loaded_table": "--start, with the period's name",
    "log_loaded_twice": "the log itself, or data.trust",
    "unusable_log": "the log itself, or its keys",
    "words_among_numbers": "data.missing_codes or data.categorical",
    "formatted_numbers": "features.derived or data.categorical",
    "miscased_literal": "the condition itself",
    "unread_part": "data.path",
    "empty_fold": "selection.folds",
    "given_level_absent": "scorecard.rules",
    "given_rule_constant": "scorecard.rules",
    "given_rules_alike": "scorecard.rules",
    "card_backwards": "the given points, or scorecard.scaling",
    "refused": "whatever the message names; `init` reports any other refusal under this kind",
}

# The result is right either way. Each kind is listed with the reason.
_WARNED = {
    # The calendar and the joins
    "stray_time": "No other row's label depends on the stray rows.",
    "uneven_times": "The times are stepped as they were in training.",
    "business_days": "A lag that finds no row is null in fitting and in scoring alike.",
    "spacing": "A lag that finds no row is null in fitting and in scoring alike.",
    "thin_period": "No label depends on the period, and its own rows get the right result.",
    "many_exits": "An entity that vanishes counts as an exit, which is the documented rule.",
    "lost_events": "Those events have no row before them, so there is only less to learn from.",
    "null_period": "The nulls are missing values in fitting and in evaluation alike.",
    "low_match": "A row without a match has nulls, in fitting and in scoring alike.",
    "stale_table": "Each row gets what the table knew then, and a very old match has a status.",
    "unread_key": "No score depends on that key.",
    # Values and features
    "mixed_case": "Each spelling is fitted as a level of its own.",
    "padded_literal": "The literal is compared exactly as SQL would compare it.",
    "empty_feature": "A feature without information changes no fit.",
    # The stepwise model
    "no_terms": "The intercept alone is the right model when nothing passes the threshold.",
    "separation": "Firth's penalty keeps the fit finite, and each column passed the leak check.",
    "calendar_term": "The term absorbs what was special about those periods.",
    # The card
    "guide_no_skill": "Nothing predicts the event beyond chance, so nothing is added to the card.",
    "card_no_rules": "No line earns its place, so the constant is the right card.",
    "card_flags_all": "The card ranks and gives probabilities rightly, whatever it flags.",
    "card_flags_none": "The card ranks and gives probabilities rightly, whatever it flags.",
    "card_time_limit": "The card meets every constraint, though a better one may exist.",
    "card_capped": "The card is the best that was found under the cap that was asked for.",
    "given_bands_idle": "The characteristic is on the card as it was asked for.",
    "given_rule_unsupported": "The rule is on the card as it was asked for.",
    "given_points_constant": "The rule and its points are on the card as they were given.",
    "given_points_alike": "The rules and their points are on the card as they were given.",
    "given_rule_unused": "No card was asked for.",
    "unworded": "The reason code is the characteristic's own name, which is true.",
    "miscalled_null": "The points are right, and the reason code names the right feature.",
    "unscaled": "The scaled score is null, and the points and probabilities are right.",
    "scale_pdo": "The scaled score ranks as the card does, and the probability gives the risk.",
    "scale_curve": "The scaled score ranks as the card does, and the probability gives the risk.",
    "scale_separation": "The scaled score ranks as the card does.",
    "large_grade": "No finer grades differ beyond chance, and each row keeps its probability.",
    # Evaluation
    "no_validation": "The figures that cannot be computed are absent.",
    "no_events": "The figures that cannot be computed are null.",
    "few_groups": "No estimate changes, and the message says how far to trust the intervals.",
    "no_group": "No estimate changes, and the message says what the intervals assume.",
    "no_protected": "No score needs the column, and its lines are left out.",
    "uneven_weights": "The intervals allow for the weights.",
    "few_events": "Only folds.parquet is affected, and its counts are true.",
    "failed_fold": "folds.parquet counts the folds that were fitted.",
    "in_sample": "The figures describe the fit, and are called that.",
    "other_task": "Both scores are judged on the same rows and labels.",
    "unscored_rows": "Both scores are measured on the same rows.",
    "reversed_model": "A model has no sign to mistake, so its backward ranking is the result.",
    "unread_characteristic": "No score needs the column, and its lines are left out.",
    "failed_outcomes": "The advice is the result, and a limit turns it into an exit status.",
    # Scoring
    "short_history": "The rows concerned say so in their status.",
    "missing_history": "The rows concerned say so in their status.",
    "unseen_value": "The rows concerned say so in their status.",
    "stale_value": "The rows concerned say so in their status.",
    "unplaced": "A row that lacks a key is scored as a new entity is.",
    "population_share": "Each row's status follows the population's condition.",
    # Comments of `init`, which fits nothing
    "short_extract": "The draft sets data.start.",
    "unchecked": "The run itself checks the calendar.",
}

VERDICTS = (
    dict.fromkeys(_ADJUSTED, Verdict.ADJUST)
    | dict.fromkeys(_REFUSED, Verdict.REFUSE)
    | dict.fromkeys(_WARNED, Verdict.WARN)
)
