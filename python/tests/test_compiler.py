"""The decode loop's compiler, which emitted folders share, on a stand-in for NVRTC."""

import os
import shutil
import signal
import subprocess

import pytest

from changes.decode_loop import compiler

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

# Like the real one, it takes over SIGTERM as it compiles. The signal then reaches the script.
NVRTC = """
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int nvrtcGetNumSupportedArchs(int* count) { *count = 2; return 0; }
int nvrtcGetSupportedArchs(int* archs) { archs[0] = 75, archs[1] = 90; return 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcCompileProgram() { signal(SIGTERM, _exit); return kill(atoi(getenv("SCRIPT_PID")), SIGTERM); }
int nvrtcGetCUBINSize(void* program, size_t* size) { *size = 4; return 0; }
int nvrtcGetCUBIN(void* program, char* code) { memcpy(code, "code", 4); return 0; }
"""


@pytest.fixture
def signals(tmp_path, monkeypatch):
    """Those that the script's own handler got, which is one for each compilation."""
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "nvrtc.so"], input=NVRTC.encode(), check=True
    )
    monkeypatch.setattr(compiler, "nvrtc", lambda: (str(tmp_path / "nvrtc.so"), "12.0"))
    monkeypatch.setenv("WARPSIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SCRIPT_PID", str(os.getpid()))
    (tmp_path / "kernel.cu").write_text("")
    got = []
    before = signal.signal(signal.SIGTERM, lambda number, _: got.append(number))
    yield got
    signal.signal(signal.SIGTERM, before)


def test_code_is_compiled_once_and_sigterm_stays_the_scripts(tmp_path, signals):
    def compilations():
        assert compiler.machine_code(tmp_path / "kernel.cu", "sm_90a", []) == b"code"
        return len(signals)

    assert [compilations(), compilations()] == [1, 1]
    (stored,) = tmp_path.glob("cache/*/*")
    stored.write_bytes(stored.read_bytes()[:-1])
    assert compilations() == 2
    (tmp_path / "header.cuh").write_text("")
    assert compilations() == 3


@pytest.mark.parametrize("target, advice", [("sm_120", "12.0; .* a newer CUDA"), ("sm_70", "7.0; .* an older CUDA")])
def test_a_card_without_a_target_is_named(tmp_path, signals, target, advice):
    with pytest.raises(compiler.CompileError, match=f"compute capability {advice}"):
        compiler.machine_code(tmp_path / "kernel.cu", target, [])
