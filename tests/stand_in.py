"""A stand-in for ExecuTorch's repository, made from `tests/upstream`, and for its vendors' archives.

main:  old ─ first ─ second          old has the pins of 1.0.1; second changes the format
               │       └ one-file    changes one C file, under test/
               └ pr/7                does twice the work
release/1.N: a branch off `old` for each form that the pin files have had, with its tag
"""

import hashlib
import io
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

from tests.support import REPO

FILES = REPO / "tests/upstream"
XNNPACK = "backends/xnnpack/third-party/XNNPACK"
WORK = "runtime/executor/test/work.c"
NDK = "/dl.google.com/android/repository/android-ndk-{}-linux.zip"
KLEIDIAI = "/kleidi.invalid/kleidiai/-/archive/v1.21.0/kleidiai-v1.21.0.zip"
# Its loop crashes Debian 12's GCC for aarch64, as one of the real KleidiAI's does.
KAI = """\
#include <math.h>
#include <string.h>

const char* kai_version(void) { return "KleidiAI 1.21.0"; }

float kai_run_largest_bf16_neon(const unsigned short* row, int length) {
  float largest = -INFINITY;
  for (int i = 0; i < length; i++) {
    const unsigned widened = (unsigned)row[i] << 16;
    float value;
    memcpy(&value, &widened, sizeof value);
    largest = fmaxf(largest, value);
  }
  return largest;
}
"""

_FIXED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "stand-in"), ("EMAIL", "stand-in@example.invalid"), ("DATE", "1700000000 +0000"))
}
_SUBMODULES = {
    "third-party/flatcc": "flatcc",
    "third-party/gflags": "gflags",
    "third-party/unneeded": "unneeded",
    XNNPACK: "XNNPACK",
    "kernels/optimized/third-party/eigen": "eigen",
    "extension/llm/tokenizers": "tokenizers",
}
_PYTHON = {
    "devtools/etrecord.py": "",
    "kernels/quantized/__init__.py": "",
    "backends/xnnpack/partition/xnnpack_partitioner.py": "class XnnpackPartitioner: ...\n",
    "backends/xnnpack/quantizer/xnnpack_quantizer.py": "",
}
_ARM = "backends/arm"


def git(folder, *arguments, given=None):
    command = ["git", "-C", str(folder), "-c", "protocol.file.allow=always", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | _FIXED, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    """None removes a file."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True) if text is None else (folder / name).write_text(text)


def commit(folder, message, files=(), links=()):
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "-q", "-b", "main")
    write(folder, dict(files))
    git(folder, "add", "--all", "--force")
    for path, target in dict(links).items():
        (folder / path).mkdir(parents=True, exist_ok=True)
        git(folder, "update-index", "--add", "--cacheinfo", f"160000,{target},{path}")
    git(folder, "commit", "-q", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def gitmodules(urls):
    return "".join(f'[submodule "{path}"]\n\tpath = {path}\n\turl = {url}\n' for path, url in urls.items())


def archive(files, links=()):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as zipped:
        for mode, entries in ((0o100755, files), (0o120777, dict(links))):
            for name, text in entries.items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr, entry.create_system = mode << 16, 3
                zipped.writestr(entry, text)
    return data.getvalue()


def ndk(version, clang):
    """In the real layout. Its compilers are links to scripts that call the image's GCC, and link statically."""
    top, tools = f"android-ndk-{version}", "toolchains/llvm/prebuilt/linux-x86_64"
    toolchain = f"""
        set(CMAKE_SYSTEM_NAME Linux)
        set(CMAKE_SYSTEM_PROCESSOR x86_64)
        if(ANDROID_ABI STREQUAL arm64-v8a)
          set(CMAKE_SYSTEM_PROCESSOR aarch64)
        endif()
        set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ANDROID_ABI)
        set(NDK_CLANG {clang})
        set(platform ${{ANDROID_PLATFORM}})
        set(CMAKE_C_COMPILER ${{CMAKE_CURRENT_LIST_DIR}}/../../{tools}/bin/${{CMAKE_SYSTEM_PROCESSOR}}-linux-gnu-gcc)
        set(CMAKE_CXX_COMPILER ${{CMAKE_CURRENT_LIST_DIR}}/../../{tools}/bin/${{CMAKE_SYSTEM_PROCESSOR}}-linux-gnu-g++)
        set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
    """
    files = {
        "source.properties": f"Pkg.Desc = Android NDK\nPkg.Revision = {clang + 9}.0.1\n",
        "build/cmake/android.toolchain.cmake": toolchain,
        f"{tools}/bin/driver": '#!/bin/sh\nexec "/usr/bin/${0##*/}" "$@"\n',
    }
    names = [f"{machine}-linux-gnu-{driver}" for machine in ("aarch64", "x86_64") for driver in ("gcc", "g++")]
    links = {f"{top}/{tools}/bin/{name}": "driver" for name in names}
    return archive({f"{top}/{name}": text for name, text in files.items()}, links)


def _pyproject(python, cmake, dependencies=""):
    return f"""
[build-system]
requires = ["cmake>={cmake},<4.0.0", "pyyaml", "setuptools"]  # cmake==1.0 would be too old.
build-backend = "setuptools.build_meta"
[project]
name = "executorch"
version = "1.5.0"
requires-python = "{python}"
dependencies = [{dependencies}]
"""


def _tools(sdk, gnu, fvp):
    return {
        f"{_ARM}/scripts/toolchain_utils.sh": (
            f'toolchain_url="https://a.invalid/sdk-ng/releases/download/v{sdk}/toolchain.tar.xz"\n'
            f'toolchain_url="https://a.invalid/binrel/arm-gnu-toolchain-{gnu}-x86_64-arm-none-eabi.tar.xz"\n'
        ),
        f"{_ARM}/scripts/fvp_utils.sh": (
            f'corstone300_url="https://a.invalid/FVP_Corstone_SSE-300_{fvp}_Linux64.tgz?rev=1"\n'
            'corstone320_url="https://a.invalid/FVP_Corstone_SSE-320_11.27_25_Linux64.tgz"\n'
        ),
    }


_OLD = {
    "pyproject.toml": _pyproject(">=3.10,<3.13", "3.29", '"torchao==0.14.0", "torch>=2.9.0,<2.10.0"'),
    "install_requirements.py": '# Once "torch==2.8.0".\nTORCH = ["torchaudio==1.0", "torch==2.9.0"]\n',
    ".ci/docker/build.sh": "ANDROID_NDK_VERSION=r27b\n  ANDROID_NDK_VERSION=r27b\n",
    f"{_ARM}/requirements-arm-ethos-u.txt": "ethos-u-vela == 4.4.1\n",
    f"{_ARM}/requirements-arm-tosa.txt": "tosa-tools @ git+https://a.invalid/tosa/tosa-reference-model.git@v2025.07.1\n",
    f"{_ARM}/scripts/corstone_utils.cmake": 'set(ethos_u_base_tag "25.05")\n',
    **_tools("0.17.2", "13.3.rel1", "11.22_20"),
}
_STALE_TORCH_PIN = {
    "pyproject.toml": _pyproject(">=3.10,<3.14", "3.29", '"torchao>=0.17.0"'),
    "install_requirements.py": 'TORCH = ["torch==2.10.0"]\n',
    "torch_pin.py": 'TORCH_VERSION = "2.11.0"\nNIGHTLY_VERSION = "dev20251222"\n',
    ".ci/docker/build.sh": "ANDROID_NDK_VERSION=r28c\n",
    f"{_ARM}/requirements-arm-tosa.txt": "ml_dtypes == 0.5.1\n",
    "examples/arm/setup.sh": "git clone https://a.invalid/tosa-tools.git\npushd tosa-tools\ngit checkout v2025.11.0\n",
    "zephyr/README.md": "# Zephyr\n\n    west init --manifest-rev v4.3.0\n",
}
_NIGHTLY = _STALE_TORCH_PIN | {"install_requirements.py": 'TORCH = [f"torch=={TORCH_VERSION}.{NIGHTLY_VERSION}"]\n'}
_TODAY = _STALE_TORCH_PIN | {
    "pyproject.toml": _pyproject(">=3.10,<3.15", "3.24"),
    "install_requirements.py": 'TORCHAO_NIGHTLY_VERSION = "0.18.0.dev20260729"\nTORCH = ["torch==2.13.0"]\n',
    "torch_pin.py": 'TORCH_VERSION = "2.13.0"\n',
    ".ci/docker/build.sh": "ANDROID_NDK_VERSION=r98\n",
    f"{_ARM}/requirements-arm-ethos-u.txt": "ethos-u-vela == 5.1.0\n",
    f"{_ARM}/requirements-arm-tosa.txt": "tosa-tools == 2026.5.0\n",
    **_tools("1.0.1", "15.2.rel1", "11.27_42"),
}


class Upstream:
    """`url` is the repository, at `ORIGINS/pytorch/executorch`. `vendor_files` is for a mirror to serve."""

    def __init__(self, folder):
        self.origins, self.url = folder / "pytorch", folder / "pytorch/executorch"
        kleidiai = archive({"kleidiai-v1.21.0/kai.c": KAI})
        self.vendor_files = {
            KLEIDIAI: kleidiai,
            "/maven.invalid/fbjni/0.7.0/fbjni-0.7.0.aar": archive({"README": "fbjni"}),
            **{NDK.format(version): ndk(version, clang) for version, clang in (("r98", 19), ("r26", 17), ("r28c", 19))},
        }
        shutil.copytree(FILES, self.origins, ignore=shutil.ignore_patterns("__pycache__"))
        self._fill("XNNPACK/cmake/DownloadKleidiAI.cmake", "@KLEIDIAI@", hashlib.sha256(kleidiai).hexdigest())
        self._fill("executorch/backends/cortex_m/CMakeLists.txt", "@ORIGINS@", str(self.origins))
        self.parts = {
            name: commit(self.origins / name, name, {"README": name})
            for name in ("flatcc", "gflags", "unneeded", "XNNPACK", "eigen", "re2", "CMSIS-NN")
        }
        git(self.origins / "CMSIS-NN", "tag", "v7.0.0")
        nested = {".gitmodules": gitmodules({"third-party/re2": "../re2"})}
        self.parts["tokenizers"] = commit(
            self.origins / "tokenizers", "Start", nested, {"third-party/re2": self.parts["re2"]}
        )
        # Each has moved on since it was recorded.
        self.newer_xnnpack = self.edit("XNNPACK", "xnnpack.c", "the recorded", "a newer")
        commit(self.origins / "flatcc", "Break it", {"main.c": "broken"})
        self._history()

    def edit(self, repository, name, old, new):
        self._fill(f"{repository}/{name}", old, new)
        return commit(self.origins / repository, f"Change {name}")

    def branch(self, name, start, files=(), links=()):
        git(self.url, "checkout", "-q", "--detach", start)
        made = commit(self.url, name, files, links)
        git(self.url, "update-ref", name if name.startswith("refs/") else f"refs/heads/{name}", made)
        git(self.url, "checkout", "-q", "main")
        return made

    def clone(self, folder):
        git(folder.parent, "clone", "-q", "--recurse-submodules", self.url, folder)
        return folder

    def _fill(self, name, old, new):
        path = self.origins / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def _history(self):
        (package := self.url / "src/executorch").mkdir(parents=True)
        for name in ("backends", "devtools", "exir", "kernels"):
            (package / name).symlink_to(Path("../..", name))
        start = {
            **_PYTHON,
            **_OLD,
            ".gitmodules": gitmodules({path: f"../{name}" for path, name in _SUBMODULES.items()}),
        }
        self.old = commit(self.url, "Start", start, {path: self.parts[name] for path, name in _SUBMODULES.items()})
        self.first = commit(self.url, "Move the pins", _TODAY)
        self.second = commit(self.url, "Change the format", {"schema/program.fbs": "format-two\n"})
        work = (FILES / "executorch" / WORK).read_text()
        self.one_file = self.branch("one-file", self.second, {WORK: work.replace("20000", "30000")})
        slower = {WORK: work.replace("20000", "40000"), "schema/program.fbs": "format-pr\n"}
        self.request = self.branch("refs/pull/7/head", self.first, slower)
        self.branch("nightly", self.old, _NIGHTLY)
        for version, files in (("1.0.1", {}), ("1.1.0", _STALE_TORCH_PIN), ("1.4.1", _TODAY)):
            git(
                self.url,
                "tag",
                "-a",
                "-m",
                version,
                f"v{version}",
                self.branch(f"release/{version[:3]}", self.old, files),
            )


MAC_COMMANDS = {
    "uname": 'case $1 in -s) echo Darwin ;; -m) echo arm64 ;; *) exec /usr/bin/uname "$@" ;; esac',
    "sw_vers": "echo 15.5",
    "xcodebuild": "echo Xcode 16.4",
    "xcrun": "case $1 in --show-sdk-version) echo 15.5 ;; --show-sdk-build*) echo 24F74 ;; *) echo clang 17 ;; esac",
    "otool": "echo /usr/lib/libSystem.B.dylib",
}


def as_a_mac(folder):
    """Commands to put first on a PATH. CMake asks the real `uname`, so it still builds for this host."""
    write(folder, {name: f"#!/bin/sh\n{script}\n" for name, script in MAC_COMMANDS.items()})
    for name in MAC_COMMANDS:
        (folder / name).chmod(0o755)
