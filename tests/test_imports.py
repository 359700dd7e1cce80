"""What importing the packages loads."""

import subprocess
import sys

import pytest

import router

EXTRAS = {"dask", "distributed", "numba", "onnx", "onnxruntime", "torch"}


def loaded_by(code):
    listing = subprocess.check_output([sys.executable, "-c", f"{code}\nimport sys\nprint(*sys.modules)"], text=True)
    return set(listing.split())


@pytest.mark.parametrize("package", ["ir", "runners", "router"])
def test_a_package_loads_no_extra_and_nothing_of_the_command(package):
    assert loaded_by(f"from {package} import *") & {*EXTRAS, "click", "rich"} == set()


def test_the_command_loads_no_extra():
    assert loaded_by("import router.cli") & EXTRAS == set()


def test_what_is_slow_to_load_waits_until_it_is_used():
    slow = {"ml_dtypes", "router.tools.view", "runners.remote"}
    assert loaded_by("import router; router.Client().tensor([1.0], 'f16').relu().numpy()") & slow == set()
    assert loaded_by("import ir, router, runners; ir.DType.BF16.numpy, router.view, runners.RemoteRunner") >= slow


def test_tools_that_are_not_loaded_yet_are_listed():
    assert set(router.__all__) <= set(dir(router))
    assert not hasattr(router, "veiw")
