"""From stored samples to diagnoses, the loss finding, sweeps and published figures."""

import json
import math
import random

import pytest

from torchmatrix.analysis.checks import learning
from torchmatrix.analysis.summarise import summarise
from torchmatrix.basics.errors import UsageError
from torchmatrix.config.load import load
from torchmatrix.facts.host import Gpu, Host
from torchmatrix.measure.curve import printed_curve
from torchmatrix.plan.rows import make_plan
from torchmatrix.records.run import Request, Run
from torchmatrix.records.samples import Sample
from torchmatrix.records.store import Stored
from torchmatrix.report.insight_blocks import of_insights
from torchmatrix.report.layout import render

WITH_GPU = Host(gpus=[Gpu(uuid="GPU-0", name="card", sm=86)])
OLD_AND_NEW = [{"name": "old", "device": "cpu"}, {"name": "new", "device": "cpu"}]


@pytest.fixture
def summary_of(tmp_path):
    """`sample(workload, row, round)` gives the fields of each sample, and round 0 is the pilot."""

    def make(sample, host=WITH_GPU, command="run", rounds=4, **keys):
        (tmp_path / "train.py").touch()
        (tmp_path / "m.yaml").write_text(json.dumps({"environments": OLD_AND_NEW, **keys}))
        matrix = load(tmp_path / "m.yaml", tmp_path)
        plan = make_plan(matrix, host, "docker")
        run = Run(
            version="0",
            started="",
            request=Request(command=command),
            reproduce="",
            host=host,
            settings=matrix.settings,
            plan=plan,
            workloads=matrix.workloads,
            finished=True,
        )
        pilots, samples = [], []
        for workload in run.workloads:
            for place, row in enumerate(plan.runnable):
                for number in range(rounds + 1):
                    fields = {"seconds": 2.0, **sample(workload, row.name, number)}
                    fields["seconds"] *= 1 + 0.002 * place * (-1) ** number
                    names = {"workload": workload.name, "environment": row.name}
                    (samples if number else pilots).append(Sample(**names, round=number, **fields))
        return summarise(Stored(run, pilots, samples, []))

    return make


def text_of(summary):
    return " ".join(render(of_insights(summary)).split())


def test_the_pilot_counts_and_the_rounds_give_the_time(summary_of):
    def sample(workload, row, number):
        usage = {"loading_s": 1, "transfer_s": 0.4, "items": 1000}
        return {"seconds": 2} if number else {"seconds": 4, "steps": 10, "usage": usage}

    breakdown = summary_of(sample).insights.breakdowns[0]
    assert (breakdown.steps_per_s, breakdown.items_per_s) == (5, 500)
    assert breakdown.shares == pytest.approx({"loading": 0.25, "transfer": 0.1, "compute": 0.65})


def test_a_script_that_loads_by_hand_is_not_called_all_compute(summary_of):
    summary = summary_of(lambda *_: {"usage": {"transfer_s": 0}}, workloads="train.py")
    assert [breakdown.shares for breakdown in summary.insights.breakdowns] == [{}, {}]
    assert text_of(summary) == ""


@pytest.mark.parametrize(
    ("usage", "gpu", "steps", "kinds", "evidence"),
    [
        ({"loading_s": 1.8}, {"utilisation": 0.08}, 20, ["loader"], "90% of the time goes to"),
        ({"loading_s": 1.8}, {"utilisation": 0.95}, 20, [], "95%"),
        ({"loading_s": 1.8}, {}, 20, [], "90%"),
        ({"loading_s": 0.1}, {"utilisation": 0.15}, 1000, ["small-steps"], "takes 2 ms"),
        ({"loading_s": 0.1}, {"utilisation": 0.15}, 4, [], "15%"),
        ({"loading_s": 0.1}, {"utilisation": 0.8}, 1000, [], "80%"),
        ({}, {"utilisation": 0.15}, 1000, [], "15%"),
        ({"reads": 900}, {"utilisation": 0.6}, 30, ["synchronisations"], "450 times a second"),
        ({"reads": 900}, {"utilisation": 0.9}, 30, [], "450"),
        ({"reads": 4}, {"utilisation": 0.3}, 4, [], "30%"),
        (
            {},
            {"throttled": ["heat"], "clock_mhz": 900, "most_clock_mhz": 1800},
            4,
            ["throttled"],
            "by heat, at 900 of 1800 MHz",
        ),
        ({}, {"other_processes": 2}, 4, ["shared-gpu"], "2 other processes"),
    ],
)
def test_a_gpu_is_diagnosed_only_on_evidence(summary_of, usage, gpu, steps, kinds, evidence):
    fields = {"steps": steps, "used_gpu": True, "usage": {**usage, "gpu": gpu}}
    summary = summary_of(lambda *_: fields, environments={"device": "cuda"}, workloads="train.py")
    assert [d.kind for d in summary.insights.breakdowns[0].diagnoses] == kinds
    assert evidence in text_of(summary)


@pytest.mark.parametrize(
    ("torch", "card", "said", "verdict"),
    [
        (True, {"utilisation": 0.03}, "never used the GPU", "inconclusive"),
        (True, {"utilisation": 0.9, "other_processes": 1}, "never used the GPU", "inconclusive"),
        (True, {"utilisation": 0.9}, "could not be confirmed", "pass"),
        (False, {"utilisation": 0.03}, "could not be confirmed", "pass"),
        (False, {"utilisation": 0.9}, None, "pass"),
    ],
)
def test_a_gpu_that_others_keep_busy_does_not_count_as_used(summary_of, torch, card, said, verdict):
    fields = {"imported_torch": torch, "used_gpu": False, "usage": {"processes": 1, "gpu": card}}
    rows = [{"name": name, "device": "cuda"} for name in ("old", "new")]
    for command, expected in (("run", None), ("check", verdict)):
        summary = summary_of(lambda *_: fields, command=command, environments=rows)
        doubts = [text for text in summary.not_tested if text.startswith("CUDA")]
        assert [said in text and "in old and new" in text for text in doubts] == [True] * bool(said)
        assert summary.verdict == expected


def test_a_script_that_was_cut_short_says_what_it_did_not_reach(summary_of):
    workload = {"script": "train.py", "max_steps": 5}
    summary = summary_of(lambda *_: {"steps": 5}, command="check", workloads=workload)
    assert "all that the script does after optimizer step 5" in summary.not_tested


def test_a_sweep_without_intervals_names_no_winner_and_no_tie(summary_of):
    workloads = {"builtin": "autoencoder", "params": {"width": [8, 128]}}
    summary = summary_of(
        lambda _, row, n: {"seconds": 1 + 3 * (row == "new")}, rounds=1, workloads=workloads
    )
    assert "is open: it is not settled at width 8 and 128" in text_of(summary)


def test_a_pilot_too_short_for_nvml_says_so(summary_of):
    fields = {"seconds": 0.4, "used_gpu": True}
    summary = summary_of(lambda *_: fields, environments={"device": "cuda"})
    assert [d.kind for d in summary.insights.breakdowns[0].diagnoses] == ["too-short"]


@pytest.mark.parametrize(
    ("device", "sm", "noted"), [("cpu", 86, True), ("cuda:1", 75, True), ("cuda:1", 86, False)]
)
def test_tf32_is_no_label_for_hardware_without_it(summary_of, device, sm, noted):
    summary = summary_of(
        lambda *_: {},
        host=Host(gpus=[*WITH_GPU.gpus, Gpu(uuid="GPU-1", name="card", sm=sm)]),
        environments={"device": device, "params": {"precision": "tf32"}},
    )
    assert ("had no effect" in text_of(summary)) == noted


def noisy(shape, noise, seed, points=60):
    draws = random.Random(seed)
    return [shape(n / points) + draws.gauss(0, noise) for n in range(points)]


FALLING = {
    "steadily": (lambda x: 2 - x, 0.1),
    "in the first step only": (lambda x: 0.5 if x else 2.3, 0.05),
    "by half a percent": (lambda x: 2 - x / 100, 0.0005),
    "after a long plateau": (lambda x: 2.3 if x < 0.85 else 1, 0.05),
    "after rising": (lambda x: 2 + 4 * x - 6 * x * x, 0.05),
    "below zero": (lambda x: -1 - x, 0.05),
    "through zero": (lambda x: 0.5 - x, 0.05),
}


@pytest.mark.parametrize("way", FALLING)
def test_a_loss_that_falls_is_never_called_flat(way):
    assert not any(learning.is_flat(noisy(*FALLING[way], seed)) for seed in range(200))


@pytest.mark.parametrize("noise", [0, 0.005, 0.5])
def test_a_flat_loss_is_never_said_to_learn_in_three_runs(noise):
    learnt = [learning.learns(noisy(lambda x: 2.3, noise, seed)) for seed in range(600)]
    assert not any(all(learnt[start : start + 3]) for start in range(0, 600, 3))


def with_curves(old, new):
    def sample(workload, row, number):
        shape = {"old": old, "new": new}[row]
        losses = noisy(lambda x: shape(x, number), 0.005, f"{row} {number}")
        return {"curve": list(enumerate(losses, 1))}

    return sample


def falls(x, number):
    return 2.3 - 2 * x


def stays(x, number):
    return 2.3


def explodes(x, number):
    return 2.3 if x < 0.2 else math.nan


def not_learning(summary):
    return {
        result.environment: finding.fails
        for result in summary.results
        for finding in result.findings
        if finding.kind == "not-learning"
    }


@pytest.mark.parametrize(
    ("old", "new", "found", "verdict"),
    [
        (falls, falls, {}, "pass"),
        (falls, stays, {"new": True}, "fail"),
        (falls, explodes, {"new": True}, "fail"),
        (stays, stays, {"old": False, "new": False}, "pass"),
        (stays, falls, {"old": False}, "pass"),
        (falls, lambda x, number: (falls if number == 3 else stays)(x, number), {}, "pass"),
        (
            lambda x, number: (stays if number == 3 else falls)(x, number),
            stays,
            {"new": False},
            "pass",
        ),
    ],
)
def test_not_learning_fails_only_where_the_baseline_learns(summary_of, old, new, found, verdict):
    summary = summary_of(with_curves(old, new), command="check")
    assert (not_learning(summary), summary.verdict) == (found, verdict)
    assert ("new does not learn" in summary.conclusion) == (verdict == "fail")


def test_a_printed_loss_is_judged_only_against_a_baseline_that_learns(summary_of):
    assert not_learning(summary_of(with_curves(stays, stays), workloads="train.py")) == {}
    assert not_learning(summary_of(with_curves(falls, stays), workloads="train.py")) == {
        "new": True
    }


def test_a_few_steps_are_too_few_to_judge(summary_of):
    assert not_learning(summary_of(lambda *_: {"curve": [(n, 2.3) for n in range(5)]})) == {}


def test_the_curve_is_the_loss_that_is_printed_most():
    text = "loss scale: 8\nloss: 3 acc: 1\nloss scale: 8\nloss=2\nval loss: 9\nloss scale: 8\n"
    assert printed_curve(text, {}) == [(1, 3), (2, 2)]
    assert printed_curve("L 3\nL 2\n", {"loss": r"L (\d)"}) == [(1, 3), (2, 2)]
    assert printed_curve("loss: 3\n", {}) == []
    assert 100 <= len(printed_curve("loss: 1\n" * 50_000, {})) <= 200


@pytest.mark.parametrize(
    ("ratios", "message"),
    [
        (
            [3, 1, 0.5],
            "The winner changes with width, between 8 and 128: old is faster at width 8; "
            "new is faster at width 128; they are the same at width 32.",
        ),
        ([3, 2, 2], "No change of winner is seen: old is faster at width 8, 32 and 128."),
        ([0.5, 2, 0.5], "The winner changes with width, between 8 and 32 and between 32 and 128:"),
    ],
)
def test_a_sweep_names_where_the_winner_changes(summary_of, ratios, message):
    by_width = dict(zip([8, 32, 128], ratios, strict=True))
    summary = summary_of(
        lambda w, row, _: {"seconds": by_width[w.params["width"]] if row == "new" else 1},
        workloads={"builtin": "autoencoder", "params": {"width": [128, 8, 32]}},
    )
    (sweep,) = summary.insights.sweeps
    assert (sweep.environment, sweep.values) == ("new", ["8", "32", "128"])
    assert message in text_of(summary)


def test_a_sweep_holds_everything_else_still(summary_of):
    grid = {"builtin": "autoencoder", "params": {"width": [8, 32], "batch_size": [1, 2]}}
    apart = {"builtin": "autoencoder", "params": {"width": 64, "batch_size": 3}}
    sweeps = summary_of(lambda *_: {}, workloads=[grid, apart]).insights.sweeps
    assert sorted(sweep.values for sweep in sweeps) == [["1", "2"]] * 2 + [["8", "32"]] * 2
    rows = [OLD_AND_NEW[0], {**OLD_AND_NEW[1], "params": {"width": 16}}]
    sweeps = summary_of(lambda *_: {}, workloads=grid, environments=rows).insights.sweeps
    assert {sweep.parameter for sweep in sweeps} == {"batch_size"}


@pytest.mark.parametrize(
    ("figures", "ratio", "inside"),
    [
        ({"seconds": {"old": 80, "new": 40}}, 0.5, True),
        ({"seconds": {"new": 40, "old": 80}}, 0.5, True),
        ({"per_second": {"old": 100, "new": 200}}, 0.5, True),
        ({"seconds": {"old": 80, "new": 20}}, 0.25, False),
    ],
)
def test_published_figures_become_ratios_to_the_baseline(summary_of, figures, ratio, inside):
    summary = summary_of(lambda _, row, n: {"seconds": 1 + (row == "old")}, published=figures)
    (entry,) = summary.insights.published
    assert (entry.environment, entry.ratio, entry.inside) == ("new", ratio, inside)
    assert ("outside our interval" in text_of(summary)) != inside


@pytest.mark.parametrize(
    ("rows", "rounds", "note"),
    [
        ([{"name": "old", "device": "cpu"}, {"name": "new", "device": "cuda"}], 4, "not run here"),
        (
            [
                {"name": "old", "torch": "2.6.0", "cuda": "11.8"},
                {"name": "new", "torch": "2.6.0", "cuda": "12.4"},
            ],
            4,
            "folded into torch2.6.0 here",
        ),
        ([{"name": "first"}, *OLD_AND_NEW], 4, "the source has no figure for the baseline"),
        (OLD_AND_NEW, 2, "too few rounds for an interval"),
    ],
)
def test_a_published_ratio_without_ours_says_why(summary_of, rows, rounds, note):
    published = {"seconds": {"old": 2, "new": 1}}
    summary = summary_of(
        lambda *_: {}, host=Host(), rounds=rounds, environments=rows, published=published
    )
    assert [(e.ratio, e.inside, e.note) for e in summary.insights.published] == [(0.5, None, note)]


@pytest.mark.parametrize(
    ("published", "message"),
    [
        ({"seconds": {"old": 1, "neww": 2}}, "no row is named `neww`. Did you mean `new`"),
        ({"workload": "opps", "seconds": {"old": 1, "new": 2}}, "no workload is named `opps`"),
        ({"seconds": {"old": 1}}, "two rows or more"),
        ({"seconds": {"old": 1, "new": 2}, "per_second": {"old": 1}}, "either `seconds` or"),
        ({"seconds": {"old": 1, "new": 0}}, "greater than"),
        ({"per_second": {"old": 1, "new": "nan"}}, "`new`"),
    ],
)
def test_bad_published_figures_name_their_line(summary_of, published, message):
    with pytest.raises(UsageError, match=rf"m\.yaml:1: .*{message}"):
        summary_of(lambda *_: {}, published=published)
