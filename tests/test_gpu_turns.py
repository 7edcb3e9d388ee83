"""Steps and turns on a stand-in GPU, whose queue of work runs behind the host."""

import pytest
from support.gpu import write_matrix
from support.nvml import with_gpus

TRAIN = """
import os, time, torch
optimizer = torch.optim.Optimizer()
torch.allocate(2 * int(os.environ["ALLOCATED"]))
torch.allocate(-int(os.environ["ALLOCATED"]))
for step in range(100):
    torch.launch(float(os.environ["KERNEL_S"]))
    with open(os.environ["CARD"] + ".order", "a") as order:
        order.write(os.environ["ROW"])
    time.sleep(0.008)
    optimizer.step()
"""


@pytest.mark.parametrize("wish", ["turns", "auto"])
def test_slower_kernels_show_in_the_steps_and_no_row_meets_anothers_work(project, tmp_path, wish):
    project.write("train.py", TRAIN)
    own = {"a": (0.02, 10**8), "b": (0.04, 10**9)}
    rows = {
        name: {"ROW": name, "KERNEL_S": kernel_s, "ALLOCATED": allocated, "CARD": tmp_path / "card"}
        for name, (kernel_s, allocated) in own.items()
    }
    write_matrix(project, rows, "train.py", repeats=2, schedule=wish)
    project.env["TORCHMATRIX_WRITABLE"] = tmp_path
    done = project.run("run", "--device", "cuda", env=with_gpus("Tesla T4"))

    assert not (tmp_path / "card.shared").exists()
    order = (tmp_path / "card.order").read_text()[-200:]
    assert order.count("ab") >= 3 if wish == "turns" else order.count("ab") <= 1
    assert ("not been shown on a real GPU" in done.text) == (wish == "turns")
    for name, (kernel_s, _) in own.items():  # the host alone would say 8 ms
        assert done.results[name]["timing"]["step_median_s"] == pytest.approx(kernel_s, rel=0.01)
    assert "from 100 MB to 1.0 GB (reserved: from 200 MB to 2.0 GB)" in done.text
