"""Comparing what two rows print, and numbers that do not repeat."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.analysis.results import lines, noise, texts
from torchmatrix.analysis.results.texts import Allowance, Versions
from torchmatrix.config.settings import Gate


def compare(old, new, nudged=(), again=None, hurried=None):
    versions = Versions([old, again or old], [new, new], list(nudged), hurried)
    return texts.compare("stdout", versions, Allowance(1e-5, 1e-8), set())


@pytest.mark.parametrize(
    "form",
    [
        "step 100: train loss {}, val loss 2",
        " *   Acc@1 {} Acc@5 99",
        "accuracy    : {}",
        "| test_acc | {} |",
        "tensor([[0.1234, {}]], grad_fn=<AddmmBackward0>)",
        '{{"loss": "{}"}}',
        "损失：{}",
        "MS-SSIM: {}",
        "bbox_mAP_s: {}",
        "PyTorch output: {}",
        "loss on cuda: {}",
        "time: 3.1s, loss: {}",
        "\r 50%|##  | 5/10 [00:01<00:01, loss=9]\r100%|####| 10/10 [00:01<00:00, 9.9it/s, loss={}]",
        "I1226 06:24:44.123456 140 train.py:12] loss: {}",
        "2026-01-02 03:04:05,678 INFO Finished with loss {}",
    ],
)
@pytest.mark.parametrize("value", ["3.6512", "nan", "3.2e200", "-2.4312"])
def test_a_changed_number_is_found_in_any_form(form, value):
    (change,) = compare(form.format("2.4312"), form.format(value)).changes
    assert change.after.figures[change.slot].written == value


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("torch 2.6.0+cu124 loss: 0.5", "torch 2.7.1+cu126 loss: 0.5"),
        ("CUDA: 12.4, cuDNN version 90100", "CUDA: 12.6, cuDNN version 90501"),
        ("loaded /env/a/lib/torch/x.py:12", "loaded /env/b/lib/torch/x.py:99"),
        ("took 0.9s, 12 it/s", "took 850 ms, 1.2 s/it"),
        ("peak_growth_mb: 132.0", "peak_growth_mb: 10.0"),
        ("Time (s): 3  images/s: 10", "Time (s): 4  images/s: 7"),
        ("at 12:30:01 on 2026-01-02 <Net at 0x7f00>", "at 12:31:59 on 2026-01-03 <Net at 0x7faa>"),
        ("a.py:3: UserWarning: old\n  f()\nx 1", "x 1"),
        ("[W101 10:00:00.1 NNPACK.cpp:61] no NNPACK\nx 1", "x 1"),
        (" 10%|#   | 1/10\n100%|####| 10/10", "100%|====| 10/10"),
        ("loss: 0.0123", "loss: 0.0124"),
    ],
)
def test_what_the_clock_or_the_environment_decides_is_no_change(old, new):
    assert compare(old, new).changes == []


@pytest.mark.parametrize("new", ["a dog\nend", "end", "a cat\nend\nmore", "end\na cat"])
def test_words_and_their_order_count(new):
    assert compare("a cat\nend", new).changes


def test_a_number_is_held_to_the_nudges():
    assert not compare("loss 1.859", "loss 1.805", nudged=["loss 1.879"]).changes
    assert compare("loss 1.859", "loss 1.805", nudged=["loss 1.860"]).changes
    assert not compare("a cat", "a dog", nudged=["a cow"]).changes


@pytest.mark.parametrize(
    ("counts_vary", "episodes", "is_changed"), [(True, 9, False), (True, 1, True), (False, 9, True)]
)
def test_chance_may_shorten_a_series_of_lines_but_only_so_far(counts_vary, episodes, is_changed):
    old, new = ("episode ended\n" * count for count in (10, episodes))
    allowance = Allowance(1e-5, 1e-8, counts_vary=counts_vary)
    found = texts.compare("stdout", Versions([old, old], [new, new], [], None), allowance, set())
    assert bool(found.changes) == is_changed


def test_a_number_that_no_nudge_moves_does_not_follow_the_drift():
    def changes(old, new, nudged):
        versions = Versions([old], [new], [nudged], None)
        return texts.compare("stdout", versions, Allowance(0.25, 0, True), set()).changes

    assert changes("kept 1000 rows", "kept 900 rows", "kept 1000 rows")
    assert not changes("loss 0.512", "loss 0.45", "loss 0.513")
    assert not changes("accuracy 1.000", "accuracy 0.969", "accuracy 1.000")


def test_a_label_that_ends_in_a_digit_is_no_clock():
    assert compare("Top1:76.53", "Top1:71.20").changes
    assert not compare("at 2026-01-02T03:04:05", "at 2026-01-02T03:09:59").changes
    assert not compare("x 1", "W0102 03:04:05.1 77 /env/lib/torch/a.py:9] odd\nx 1").changes


@pytest.mark.parametrize(
    ("new", "is_harmless"),
    [("scheduler _is_initial: False", True), ("scheduler verbose: True", False)],
)
def test_a_checkpoints_keys_may_come_and_go_but_keep_their_values(new, is_harmless):
    changes = compare("scheduler verbose: False", new).changes
    assert texts.is_chatter("last.pt", changes) == is_harmless


def test_a_number_that_the_baseline_does_not_repeat_is_not_exact():
    found = compare("id 4, loss 1", "id 9, loss 1", again="id 5, loss 1")
    assert (found.changes, len(found.varying), found.numbers) == ([], 1, 1)


def test_a_timer_under_any_name_is_known_by_a_hurried_clock():
    assert compare("cost: 0.20", "cost: 0.10", hurried="cost: 0.20").changes
    assert not compare("cost: 0.20", "cost: 0.10", hurried="cost: 200.41").changes


def test_outputs_that_are_cut_at_different_lines_are_compared_at_their_ends():
    def output(head, tail):
        start, end = (f"n {n}" for n in range(head)), (f"n {n}" for n in range(100 - tail, 100))
        return "\n".join([*start, "n", "[9 bytes of output left out]", "3", *end])

    found = compare(output(10, 20), output(12, 17))
    assert (found.changes, found.is_cut, found.lines) == ([], True, 27)


PIECES = [*"ae1.:-+/, \n\r%|~#", "nan", "inf", "e400", "time", "٣", "[1 bytes of output left out]"]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join) | st.text()


@given(TEXTS, TEXTS)
def test_no_text_differs_from_itself_or_breaks_the_comparison(text, other):
    assert compare(text, text).changes == []
    compare(text, other, nudged=[other], hurried=other)
    lines.finals({"stdout": text})


def verdict(draw_old, draw_new):
    """As `repeats: auto` does: five rounds at least, until it is clear, and sixty at most."""
    pairs = []
    while len(pairs) < 60:
        pairs.append((draw_old(), draw_new()))
        shifts = noise.judge({"x": pairs}, Gate(), sequential=True)
        if len(pairs) >= 5 and not shifts.open:
            return "fail" if shifts.moved else "pass"
    return "open"


@pytest.mark.parametrize("kind", ["fine", "coarse", "skewed"])
def test_equal_rows_hardly_ever_fail_and_mostly_pass(kind):
    draws = random.Random(kind)
    draw = {
        "fine": lambda: draws.gauss(0.8, 0.08),
        "coarse": lambda: (28 + (draws.random() < 0.85)) / 30,
        "skewed": lambda: draws.lognormvariate(0, 0.5),
    }[kind]
    verdicts = [verdict(draw, draw) for _ in range(400)]
    assert verdicts.count("fail") <= 4 and verdicts.count("pass") >= 380


@pytest.mark.parametrize(("mean", "scatter"), [(0.56, 0.08), (0.72, 0.01)])
def test_a_large_change_hardly_ever_passes(mean, scatter):
    draws = random.Random(mean)
    verdicts = [
        verdict(lambda: draws.gauss(0.8, scatter), lambda: draws.gauss(mean, scatter))
        for _ in range(400)
    ]
    assert verdicts.count("pass") <= 4 and verdicts.count("fail") >= 380
