import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import streamnb
from streamnb import NaiveBayes, SettingsError, WindowedID3
from tests.support.streams import mixed, one_by_one, trained


@given(seed=st.integers(0, 999), cuts=st.lists(st.integers(0, 90), min_size=1, max_size=3))
def test_merged_parts_equal_the_whole(seed, cuts):
    stream, total = mixed(90, seed), NaiveBayes(text=["note"])
    edges = [0, *sorted(cuts), 90]
    for start, stop in zip(
        edges[-2::-1], edges[:0:-1], strict=True
    ):  # the last part first, and each backwards
        total.merge(trained(NaiveBayes(text=["note"]), stream[start:stop][::-1]))
    later, whole = mixed(20, seed + 1), trained(NaiveBayes(text=["note"]), stream)
    assert total.describe()["rows_learned"] == 90
    assert one_by_one(total, later) == [approx(p, abs=1e-12) for p in one_by_one(whole, later)]


def test_equal_bins_merge():
    stream = [({"x": n % 3}, n % 2) for n in range(40)]
    merged = trained(NaiveBayes(bins=4), stream[:25]).merge(
        trained(NaiveBayes(bins=4), stream[25:])
    )
    assert merged.predict_proba_one({"x": 1}) == approx(
        trained(NaiveBayes(bins=4), stream).predict_proba_one({"x": 1})
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "reason"),
    [
        (NaiveBayes(), NaiveBayes(alpha=2), "alpha is 1.0 and 2.0"),
        (NaiveBayes(half_life=9), NaiveBayes(half_life=9), "forget"),
        (NaiveBayes(bins=4), NaiveBayes(bins=4), "bins for 'late' are unequal"),
        (NaiveBayes(), WindowedID3(), "only naive Bayes"),
    ],
)
def test_refusals_give_the_reason(ours, theirs, reason):
    before = trained(ours, mixed(30)).describe()
    with pytest.raises(SettingsError, match=reason):
        ours.merge(trained(theirs, mixed(30, seed=1)))
    assert ours.describe() == before


def test_the_command_reports_what_is_dropped(command):
    for part in "ab":
        trained(NaiveBayes(max_values=16), [({"c": f"{part}{n}"}, part) for n in range(12)]).save(
            f"{part}.snb"
        )
    assert (
        "24 rows; 16 rare values were dropped"
        in command("merge", "a.snb", "b.snb", "--save", "sum.snb").out
    )
    assert streamnb.load("sum.snb").classes == ["a", "b"]
    assert "named twice" in command("merge", "a.snb", "./a.snb", "--save", "sum.snb").err
    assert command("merge", "a.snb", "b.snb", "--save", ".").status == 1
