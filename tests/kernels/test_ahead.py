import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oddsmill
from oddsmill.kernels import ahead, linking

V3 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
AVX512 = "avx512f avx512bw avx512cd avx512dq avx512vl"
# Risks are a polynomial in vector loops, which the processor could change most easily.
RISKS = """
import hashlib, sys, numpy as np
from oddsmill.kernels import linking
if sys.argv[1:]:
    linking.host_target = lambda: sys.argv[1]
from oddsmill.kernels.probabilities import to_risks
values = np.random.default_rng(0).normal(0, 20, 10_003)
to_risks(values)
print(hashlib.sha256(values).hexdigest(), "numba" in sys.modules)
"""
on_x86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="the levels are x86-64's")


@pytest.fixture
def small_package(tmp_path):
    """The variables that run a copy of the package with one module of kernels, and none built."""
    ignored = shutil.ignore_patterns("built", "__pycache__")
    copy = shutil.copytree(Path(oddsmill.__file__).parent, tmp_path / "oddsmill", ignore=ignored)
    for path in (copy / "kernels").rglob("*.py"):
        if path.stem != "probabilities":
            path.write_text(path.read_text().replace("\n@kernel", ""))
    return {**os.environ, "PYTHONPATH": str(tmp_path), "ODDSMILL_CACHE_DIR": str(tmp_path / "a")}


def python(*words, **settings):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, **settings)


def test_compiled_kernels_are_found_in_the_cache_or_the_package(small_package, tmp_path):
    first, second = (
        json.loads(python("-m", "oddsmill", "compile", "--json", env=small_package).stdout)
        for _ in range(2)
    )
    assert first["compiled"] == first["kernels"] * len(first["processors"]) > 0
    assert second["compiled"] == 0
    bits, compiled = python("-c", RISKS, env=small_package).stdout.split()
    assert compiled == "False"
    (tmp_path / "a").rename(tmp_path / "oddsmill/kernels/built")
    assert python("-c", RISKS, env=small_package).stdout.split() == [bits, "False"]
    assert not (tmp_path / "a").exists()
    if os.uname().machine == "x86_64":
        # The oldest processor has no code built for it, and no vectors of four or fused multiply.
        assert python("-c", RISKS, "x86-64", env=small_package).stdout.split() == [bits, "True"]


def test_compile_fails_if_it_cannot_keep_its_work(small_package, tmp_path):
    (tmp_path / "a").touch()
    done = python("-m", "oddsmill", "compile", "--this-machine", env=small_package)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: Cannot write kernels to {tmp_path / 'a'}")


def test_the_compilers_keep_their_path_whatever_a_site_hook_does(small_package, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nif 'oddsmill.kernels.ahead' in sys.orig_argv:\n    sys.path.clear()"
    )
    done = python("-m", "oddsmill", "compile", "--this-machine", "--json", env=small_package)
    assert json.loads(done.stdout)["compiled"] > 0


def test_a_signal_to_compile_ends_its_compilers(small_package, tmp_path):
    # This compiler tells its id through a pipe, and then outlasts the test.
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "oddsmill/kernels/lowering.py").write_text(
        f"import os, pathlib, time\npathlib.Path({str(pipe)!r}).write_text(str(os.getpid()))\n"
        "time.sleep(60)"
    )
    words = [sys.executable, "-m", "oddsmill", "compile", "--this-machine"]
    with subprocess.Popen(words, env=small_package) as command:
        compiler = int(pipe.read_text())
        command.terminate()
        assert command.wait(30) == 143
    with pytest.raises(ProcessLookupError):
        os.kill(compiler, 0)


def test_compiling_at_first_use_is_told_on_a_terminal(small_package):
    ours, theirs = os.openpty()
    for _ in range(2):
        words = [sys.executable, "-c", RISKS]
        subprocess.run(words, env=small_package, stdout=subprocess.DEVNULL, stderr=theirs)
    os.write(theirs, b".")
    assert os.read(ours, 1 << 16).count(b"Compiling kernels") == 1
    os.close(ours)
    os.close(theirs)


@on_x86
@pytest.mark.parametrize(
    ("features", "target"),
    [
        (f"{V3} {AVX512}", "x86-64-v4"),
        (f"{V3} avx512f avx512cd", "x86-64-v3"),
        (V3, "x86-64-v3"),
        (f"{V3.replace('fma', '')} {AVX512}", "unusual"),
        ("sse3 avx", "unusual"),
    ],
)
def test_a_level_needs_every_one_of_its_instructions(features, target, monkeypatch):
    monkeypatch.setattr(np, "show_config", lambda _: {})  # as before NumPy knew the levels
    known = {name: name in features.split() for name in f"{V3} {AVX512}".split()}
    monkeypatch.setattr(
        linking.llvm, "get_host_cpu_features", lambda: linking.llvm.FeatureMap(known)
    )
    monkeypatch.setattr(linking.llvm, "get_host_cpu_name", lambda: "unusual")
    assert linking.host_target.__wrapped__().split()[0] == target


def test_numpy_and_llvm_find_the_same_level(monkeypatch):
    quickly = linking.host_target.__wrapped__()
    monkeypatch.setattr(np, "show_config", lambda _: {})
    assert quickly == linking.host_target.__wrapped__()


def test_every_kernel_has_a_file_of_its_own():
    kernels = ahead.every_kernel()
    assert len({(each.__module__, each.__name__) for each in kernels}) == len(kernels)
    assert all(kernels.values())


def test_declaring_the_kernels_imports_only_what_a_build_has():
    program = "from oddsmill.kernels import ahead; import sys; ahead.every_kernel(); "
    loaded = python("-c", program + "print(*sys.modules)", check=True).stdout.split()
    assert not {"numba", "polars", "pyarrow", "pydantic", "scipy"} & set(loaded)
