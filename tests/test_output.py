import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.measure import output, tracebacks


def numbers(text, declared=None):
    return output.numbers(text, declared or {})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("loss: 0.5\nloss: 0.25", {"loss": 0.25}),
        (
            "Epoch 3 Train Loss: 1.5e-3, Val Loss: 2, acc=97.5%",
            {"Train Loss": 1.5e-3, "Val Loss": 2, "acc": 97.5},
        ),
        ("{'loss': 0.5, 'lr': 1e-05}", {"loss": 0.5, "lr": 1e-5}),
        ("loss: tensor(0.25, grad_fn=<Mean>)", {"loss": 0.25}),
        ("PyTorch accuracy: 0.5\niter 10: loss inf", {"PyTorch accuracy": 0.5, "loss": math.inf}),
        ("parameters: 79,510", {"parameters": 79510}),
        ("損失: 0.5 経過時間: 3.2", {"損失": 0.5}),
        ("loss: 0.5 time: 3.2 acc: 0.9", {"loss": 0.5, "acc": 0.9}),
        ("loss: 0.5 s=2", {"loss": 0.5, "s": 2}),
        ("dropout_ms: 3.1\nelapsedTime=4\nepoch: 3.2s\nrate: 9 it/s\nfit: 2 seconds", {}),
        ("peak_growth_mb: 132.0\nimages/sec: 9\nsamples_per_second: 4\nTime (s): 3", {}),
        ("torch: 2.6.0\nat: 12:30:01\nday: 2026-01-02\nid: 0x1f\nlevel: info", {}),
    ],
)
def test_printed_numbers(text, expected):
    assert numbers(text) == expected


def test_nan_is_a_number():
    assert math.isnan(numbers("loss: nan")["loss"])


def test_declared_metrics_replace_the_guesses():
    assert numbers("a: 1\nscore is 3\nscore is 4", {"score": r"score is (\S+)"}) == {"score": 4}


@given(st.floats(allow_nan=False), st.sampled_from([": ", "=", " = ", ":\t"]))
def test_any_float_is_read_back(value, separator):
    assert numbers(f"step 1, loss{separator}{value!r}\n") == {"loss": value}


PIECES = [
    *'ae1.:=-, \n"(',
    "Traceback (most recent call last):\n",
    '  File "a.py", line 3',
    "Original ",
    "x.py:1: UserWarning: ",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text())
def test_no_output_breaks_the_readers(text):
    assert isinstance(tracebacks.error(text)[0], str)
    assert len(output.numbers(text, {})) <= output.MAX_NUMBERS
    assert len(output.warnings(text)) <= output.MAX_WARNINGS


def test_the_error_is_not_the_last_line():
    stderr = """Traceback (most recent call last):
  File "train.py", line 9, in <module>
    load()
  File "/env/torch/serialization.py", line 1470, in load
    raise pickle.UnpicklingError(message)
_pickle.UnpicklingError: Weights only load failed.

Check the documentation.
Exception ignored in: <function close>
Traceback (most recent call last):
  File "/env/x.py", line 1, in close
OSError: closed
"""
    assert tracebacks.error(stderr) == (
        "_pickle.UnpicklingError: Weights only load failed. Check the documentation.",
        "train.py:9",
    )


def test_a_loader_workers_error_is_unwrapped():
    stderr = """Traceback (most recent call last):
  File "train.py", line 20, in <module>
KeyError: Caught KeyError in DataLoader worker process 0.
Original Traceback (most recent call last):
  File "data.py", line 4, in __getitem__
KeyError: 'label'
"""
    assert tracebacks.error(stderr) == (
        "KeyError: 'label' (in DataLoader worker process 0)",
        "data.py:4",
    )


def test_only_the_scripts_own_log_is_read_from_stderr():
    stderr = """[W101 10:00:00.1 NNPACK.cpp:61] Could not initialize NNPACK! code=3
train.py:4: UserWarning: Implicit dimension.
Pass dim=1 instead.
  softmax(x, scale=2)
Training: 12%|#   | 12/100 [00:01<00:09, loss=0.41]
INFO:root:accuracy: 0.9
"""
    assert numbers(output.own_log(stderr)) == {"accuracy": 0.9}


def test_a_long_error_keeps_its_cause_and_so_does_a_chained_one():
    frame = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
    advice = "\n".join(["Some advice that goes on and on." * 8] * 9)
    long = f"{frame}E: It failed.\n{advice}\nUnpickler error: Unsupported global X\n{advice}\n"
    assert "Unsupported global X" in tracebacks.error(long)[0]
    link = "\n\nThe above exception was the direct cause of the following exception:\n\n"
    chained = f"{frame}KeyError: 'k'{link}{frame}RuntimeError: no\n"
    assert tracebacks.error(chained)[0] == "RuntimeError: no (caused by KeyError: 'k')"
