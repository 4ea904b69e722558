import math

import pytest
from pytest import approx

from streamnb import Belief, Beliefs, EventError, NaiveBayes, SettingsError, WindowedID3
from tests.support.streams import trained

PEOPLE = [
    ({"smokes": smokes, "hair": hair, "shoe": shoe}, sex)
    for smokes, hair, shoe, sex in [
        (False, 100, "mid", "F"),
        (True, 100, "small", "F"),
        (True, 10, "big", "M"),
        (False, 20, "mid", "M"),
        (True, 30, "mid", "F"),
        (True, 70, "big", "M"),
        (False, 100, "small", "F"),
        (False, 50, "small", "F"),
    ]
]
PCR = {"ill": {"pos": 0.98, "neg": 0.02}, "well": {"pos": 0.02, "neg": 0.98}}
PRIOR = {"ill": 0.008, "well": 0.992}


def test_two_shooters():
    belief = Belief({"both": 0.5 * 0.6, "a": 0.5 * 0.4, "b": 0.5 * 0.6, "neither": 0.5 * 0.4})
    assert belief.update({"both": 1, "a": 1, "b": 1, "neither": 0}) == approx(0.8)
    assert belief.posterior["both"] + belief.posterior["a"] == approx(0.625)
    assert belief.posterior["both"] + belief.posterior["b"] == approx(0.75)


@pytest.mark.parametrize(
    ("prior", "sensitivity", "specificity", "results", "expected"),
    [
        (0.008, 0.98, 0.98, "pos pos pos", [0.283237, 0.950891, 0.998947]),
        (0.008, 0.98, 0.98, "pos neg", [0.283237, 0.008]),
        (0.008, 0.98, 0.97, "pos pos", [0.208511, 0.895896]),
        (0.01, 0.90, 0.95, "pos pos pos", [0.153846, 0.765957, 0.983308]),
        (0.01, 0.90, 0.95, "pos neg", [0.153846, 0.018779]),
    ],
)
def test_repeated_tests(command, prior, sensitivity, specificity, results, expected):
    flags = (
        "--prior",
        prior,
        "--sensitivity",
        sensitivity,
        "--specificity",
        specificity,
        *results.split(),
    )
    steps = command("belief", *flags, "--json").json["steps"]
    assert [step["probability"] for step in steps] == approx(expected, abs=1e-6)
    assert f"{expected[-1]:.6f}" in command("belief", *flags).out


def test_a_long_run_of_evidence_can_be_undone():
    belief = Belief(PRIOR)
    chances = [
        belief.update({c: PCR[c][result] for c in PRIOR})
        for result in ["pos"] * 500 + ["neg"] * 500
    ]
    assert chances[0] == approx(0.02768)
    assert belief.posterior["ill"] == approx(0.008)


def test_beliefs_refuse_what_cannot_be():
    with pytest.raises(SettingsError, match=r"'pcr' for 'ill' must sum to 1.*0\.99"):
        Beliefs(PRIOR, {"pcr": PCR | {"ill": {"pos": 0.98, "neg": 0.01}}})
    belief = Belief(PRIOR)
    with pytest.raises(EventError, match="impossible"):
        belief.update({"ill": 0, "well": 0})
    assert belief.posterior == approx(PRIOR)


def test_beliefs_per_key_expire_to_the_prior():
    beliefs = Beliefs(PRIOR, {"pcr": PCR}, key="patient", max_keys=2)
    after = [
        beliefs.update_one({"patient": key, "result": "pos"})["ill"] for key in (7, "7", 8, 9, 7)
    ]
    assert after == approx([0.283237, 0.950891, 0.283237, 0.283237, 0.283237], abs=1e-6)
    assert beliefs.describe()["keys_expired"] == 2
    with pytest.raises(EventError, match="'maybe'; pcr gives pos, neg"):
        beliefs.update_one({"patient": 7, "result": "maybe"})


@pytest.mark.parametrize(
    ("feature", "gain", "threshold"),
    [("smokes", 0.048795, None), ("hair", 0.466917, 25), ("shoe", 0.610073, None)],
)
def test_eight_people_gains(feature, gain, threshold):
    root = trained(WindowedID3(), [({feature: x[feature]}, y) for x, y in PEOPLE]).describe()[
        "root"
    ]
    assert (root["entropy"], root["gain"]) == approx((0.954434, gain), abs=1e-6)
    assert root["threshold"] == threshold


def test_eight_people_tree():
    tree = trained(WindowedID3(), [(x | {"id": f"p{n}"}, y) for n, (x, y) in enumerate(PEOPLE)])
    assert tree.describe()["root"]["feature"] == "shoe"
    assert [tree.predict_one(x) for x, _ in PEOPLE] == [y for _, y in PEOPLE]
    path = tree.explain_one({"shoe": "mid", "hair": 15})["path"]
    assert [(node["feature"], node["branch"]) for node in path] == [
        ("shoe", "= mid"),
        ("hair", "<= 25"),
        (None, None),
    ]


def test_eight_people_bayes():
    model = trained(NaiveBayes(alpha=1, shrinkage=0), PEOPLE)
    assert model.predict_proba_one({"smokes": True, "shoe": "mid"})["M"] == approx(
        0.453441, abs=1e-6
    )
    assert model.predict_proba_one({"smokes": True, "shoe": "mid", "hair": 40})["M"] == approx(
        0.653318, abs=1e-6
    )
    classes = model.describe()["classes"]
    assert classes["F"]["features"]["hair"] == approx({"mean": 76, "variance": 904})
    assert classes["M"]["features"]["hair"] == approx(
        {"mean": 33.3333, "variance": 688.889}, abs=1e-3
    )
    assert classes["F"]["features"]["shoe"]["percent"] == approx({"small": 60, "mid": 40, "big": 0})


def test_naive_bayes_as_a_test():
    model, query = (
        trained(NaiveBayes(shrinkage=0), PEOPLE),
        {"smokes": True, "shoe": "mid", "hair": 40},
    )
    belief = Belief({"F": 0.6, "M": 0.4})
    belief.update(model.likelihoods_one(query))
    assert belief.posterior["M"] == approx(0.653318, abs=1e-6)
    density = math.exp(-((40 - 76) ** 2) / (2 * 904)) / math.sqrt(2 * math.pi * 904)
    assert model.likelihoods_one({"hair": 40})["F"] == approx(density)
