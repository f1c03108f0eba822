import os

# Tests run in several processes, whose idle threads must not spin. torch reads this when it loads.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pytest

import torch_tfops as tfops

# With oneDNN, TensorFlow disagrees with itself on several edge cases.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture(params=[*tfops.backend_info().available_instruction_sets, "portable"])
def backend(request, monkeypatch):
    """Runs a test on each instruction set, and on the forms in plain torch ops."""
    before = tfops.backend_info().instruction_set
    if request.param == "portable":
        monkeypatch.setattr("torch_tfops._function.has_kernels", lambda tensor: False)
    else:
        tfops.set_instruction_set(request.param)
    yield request.param
    tfops.set_instruction_set(before)
