import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rareselect.errors import PipelineError
from rareselect.features.catalog import Catalog
from rareselect.model.card import Condition, Rule
from rareselect.scorecard.hints import why_unread
from rareselect.scorecard.parse import RuleParser
from rareselect.source.values import Column

PIECES = ["x", "y", " ", " and ", " or ", "'", '"', " >= ", "<", " = ", "(", ")", "[", "1", "-"]
PIECES += [" is missing", "not ", "coalesce(", ", ", "\n", "\u2019", "é", "e5"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)
CUTS = st.floats(allow_nan=False, allow_infinity=False)


@st.composite
def printable(draw):
    """Return a parser of oddly named columns, and a rule that a fit could make from them."""
    number, category, other = draw(st.lists(TEXTS, min_size=3, max_size=3, unique=True))
    level = draw(TEXTS)
    # A column that has a flag's name gives the flag a prime.
    clash = [f"{category} is missing", f"{category} = 'a'", f"{number} = -1"]
    numbers = list({number, other, *draw(st.sets(st.sampled_from(clash)))} - {category})
    columns = [Column(name, "number", (-1.0, 1e-7, "n/a")) for name in sorted(numbers)]
    catalog = Catalog.of([*columns, Column(category, "text", ("none",))])
    numbers += [catalog.add("lag", number, periods=2), catalog.add("ratio", number, other)]
    flags = [catalog.add("level", category, text=text) for text in ("a", level)]
    flags += [catalog.add("code", number, text=code) for code in ("-1", "1e-07", "n/a")]
    flags += [catalog.add("code", category, text="none"), catalog.add("missing", category)]
    name = st.sampled_from(sorted(numbers))
    operators = st.sampled_from([">=", "<", ">", "<="])
    condition = (
        st.builds(Condition, feature=name, op=operators, cut=CUTS, or_missing=st.booleans())
        | st.builds(Condition, feature=name, op=st.sampled_from(["missing", "present"]))
        | st.builds(Condition, feature=st.sampled_from(flags), op=st.sampled_from(["yes", "no"]))
    )
    conditions = st.lists(condition, min_size=1, max_size=3).map(tuple)
    rule = st.builds(Rule, conditions=conditions, points=st.just(0))
    rule |= st.builds(Rule, value_of=name, fill=CUTS, points=st.just(0))
    return RuleParser(catalog, numbers, [category]), draw(rule)


def plain():
    numbers = [Column(name, "number", (-1.0,)) for name in ("days late", "score", "a and b")]
    others = [Column("home", "text"), Column("grade", "integer"), Column("flag", "boolean")]
    catalog = Catalog.of([*numbers, *others])
    names = [*(column.name for column in numbers), "flag", catalog.add("lag", "score", periods=1)]
    return RuleParser(catalog, names, ["home", "grade"])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(printable())
@example((plain(), Rule(conditions=(Condition(feature="a and b", op="<", cut=-1e-300),), points=0)))
def test_every_printed_rule_reads_back_as_itself(case):
    parser, rule = case
    assert parser.parse(rule.text, values=True) == rule


def test_a_text_that_two_rules_print_is_refused():
    names = ["a", "b", "a > 1 and b"]
    parser = RuleParser(Catalog.of(Column(name, "number") for name in names), names, [])
    with pytest.raises(PipelineError, match="can be read as"):
        parser.parse("a > 1 and b > 2")


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ("  score<600.0 AND days  late>=+3e1 ", "score < 600 and days late >= 30"),
        ("score IS NULL OR score < .5", "(score < 0.5 or score is missing)"),
        ("lag(score,1) Is Not Null", "lag(score, 1) is not missing"),
        ("NOT home=\u2018it\u2019\u2019s\u2019", "not (home = 'it''s')"),
        ('"days late" \u2265 \u22123 and home = "x"', "days late >= -3 and home = 'x'"),
        ("(score > 1) and (score <= 2) and grade = 3", "score > 1 and score <= 2 and grade = '3'"),
        ("score = 0", "score >= 0 and score <= 0"),
        ("score = -1.0", "score = -1"),
        ("flag = 1", "flag > 0"),
        ("flag and not (home is null)", "flag > 0 and home is not missing"),
        ("flag = FALSE", "flag <= 0"),
        ("COALESCE( score,3.0 )", "coalesce(score, 3)"),
    ],
)
def test_other_spellings_are_read(typed, printed):
    assert plain().parse(typed).text == printed


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("scor < 600 and hom = 'x'", "Did you mean \"score < 600 and home = 'x'\"?"),
        ("(scor < 6 or scor is missing)", 'Did you mean "(score < 6 or score is missing)"?'),
        ("score => 1,000", 'Did you mean "score >= 1000"?'),
        ("score > 85%", 'Did you mean "score > 0.85"?'),
        ("score between 1 and 2", 'Did you mean "score >= 1 and score <= 2"?'),
        ("1 < score <= 2", 'Did you mean "score > 1 and score <= 2"?'),
        ("home = rent", "Did you mean \"home = 'rent'\"?"),
        ("home != 'rent'", "Did you mean \"not (home = 'rent')\"?"),
        ("intercept", 'Did you mean "(intercept)"?'),
        ("lag(score, 3) > 1", "3 in features.lags"),
        ("sd(score, 6) > 1", '6 in features.windows and "sd" in features.summaries'),
        ("score / days late > 1", "features.ratios"),
        ("lag(secret, 1) > 1", '"secret": it is in data.exclude'),
        ("home > 1", "is a category"),
        ("score", "needs a cut"),
        ("score > 1e999", "Write"),
        ("not (score > 1)", "Write"),
        ("flag and score < 1 or score is missing", "features.derived"),
        ("score < 1 or days late is missing", "features.derived"),
        ("", "Write"),
    ],
)
def test_a_mistyped_rule_gets_the_nearest_one_or_the_key(typed, hint):
    parser = plain()
    assert parser.parse(typed) is None
    assert hint in why_unread(typed, parser, {"secret": "in data.exclude"})
