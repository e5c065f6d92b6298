import pytest

from rareselect.stats.thresholds import threshold


@pytest.mark.parametrize(
    ("rule", "size", "expected"),
    [
        ("aic", 1, 1.41421),
        ("cp", 39, 1.41421),
        ("bic", 1, 3.10094),
        ("mdl", 39, 3.10094),
        ("ric", 1, 4.71433),
        ("hard", 39, 4.71433),
        ("adaptive", 1, 4.71433),
        ("adaptive", 2, 4.56493),
        ("adaptive", 39, 3.85976),
        (2.5, 39, 2.5),
    ],
)
def test_thresholds_at_the_papers_size(rule, size, expected):
    found = threshold(rule, candidates=67_000, rows=15_000, size=size)
    assert found == pytest.approx(expected, abs=2e-5)


def test_the_adaptive_threshold_never_rises_and_stays_real():
    thresholds = [
        threshold("adaptive", candidates=20, rows=100, size=size) for size in range(1, 25)
    ]
    assert thresholds == sorted(thresholds, reverse=True)
    assert thresholds[0] > thresholds[-1] == pytest.approx(2**0.5)
