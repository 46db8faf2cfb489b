"""Stand-ins for Zephyr, its SDK, the Ethos-U platform and the FVPs, made from `tests/firmware`.

The compiler in the archives is the real arm-none-eabi-gcc, from Debian.
"""

import base64
import hashlib
import io
import json
import re
import shutil
import tarfile

import flatbuffers
import platformdirs
from debian.debfile import DebFile

from orchestrator.imaging.contents import MACHINES, host_architecture
from orchestrator.pins.registries import Registries
from orchestrator.pins.requirements import Requirement
from orchestrator.store.local import open_store
from tests.stand_in import commit, git
from tests.support import REPO

FILES = REPO / "tests/firmware"
TIMINGS = "backends/arm/scripts/corstone_utils.cmake"
MACHINE = MACHINES[host_architecture()]
SDK = "https://github.com/zephyrproject-rtos/sdk-ng/releases/download/v0.17.9"
_COMPILER = re.compile(
    r"usr/(bin/arm-none-eabi-(gcc|as|ld|ar|ranlib)|lib/arm-none-eabi/bin/(as|ld)|.*/(cc1|collect2))$"
)
_DRIVER = '#!/bin/sh\ntop=${0%/*}/../usr\nexec $top/bin/arm-none-eabi-gcc -B$top/tools/ -fno-use-linker-plugin "$@"\n'
_INSTALLER = """#!/bin/sh
[ "$*" = "--i-agree-to-the-contained-eula --no-interactive --destination $4 --force --quiet" ] || exit 2
mkdir -p "$4/python/lib" && cp -r "${0%/*}/models" "$4"
"""


def etdump():
    """A trace of one empty block."""
    builder = flatbuffers.Builder()
    name = builder.CreateString("Execute")
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, name, 0)
    block = builder.EndObject()
    builder.StartVector(4, 1, 4)
    builder.PrependUOffsetTRelative(block)
    blocks = builder.EndVector()
    builder.StartObject(2)
    builder.PrependUOffsetTRelativeSlot(1, blocks, 0)
    builder.FinishSizePrefixed(builder.EndObject(), b"ED00")
    return bytes(builder.Output())


def _tar(files):
    """Not compressed, whatever its name says. tar goes by the content."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry, content = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def _compiler():
    names, found = ("gcc-arm-none-eabi", "binutils-arm-none-eabi"), {}
    with open_store(platformdirs.user_cache_path("orchestrator-tests") / "rigs") as store:
        registries = Registries(store, None, offline=False)
        packages = [
            each
            for each in registries.resolve(Requirement("gcc", host_architecture(), "bookworm", debs=names))
            if each.name in names
        ]
        registries.fetch(packages, "the compiler")
        for package in packages:
            with DebFile(store.blobs.path(package.sha256)) as deb:
                for member in (data := deb.data.tgz()):
                    if (name := _COMPILER.search(member.name)) and not member.issym():
                        found[name[0]] = data.extractfile(member).read()
                    if (
                        package.name == names[0]
                        and sum(each.endswith(("gcc", "cc1", "collect2")) for each in found) == 3
                    ):
                        break  # The rest is libraries for every Cortex there is.
    for tool in ("as", "ld"):
        found[f"usr/tools/{tool}"] = (
            found.get(f"usr/bin/arm-none-eabi-{tool}") or found[f"usr/lib/arm-none-eabi/bin/{tool}"]
        )
    return found


class Firmware:
    """Branch `firmware` of the stand-in upstream has it all. `two-builds` has the bare-metal runner's older form."""

    def __init__(self, upstream, vendors, trace):
        self.origins, self._vendors = upstream.origins / "arm", vendors
        self.environment = {"GIT_CONFIG_COUNT": "2"}
        for index, address in enumerate(("https://zephyr.invalid/", "https://github.com/zephyrproject-rtos/")):
            self.environment |= {
                f"GIT_CONFIG_KEY_{index}": f"url.{self.origins}/.insteadOf",
                f"GIT_CONFIG_VALUE_{index}": address,
            }
        self._repositories()
        own = {
            str(path.relative_to(FILES / "executorch")): path.read_text()
            for path in (FILES / "executorch").rglob("*")
            if path.is_file() and path.suffix != ".pyc"
        }
        scripts = {
            "zephyr/README.md": "west init --manifest-rev v4.3.0\n",
            "backends/arm/scripts/toolchain_utils.sh": self._toolchains(),
            "backends/arm/scripts/fvp_utils.sh": self._fvps(trace),
            TIMINGS: own[TIMINGS].replace("@ORIGINS@", str(self.origins)),
        }
        self.commit = upstream.branch("firmware", upstream.second, own | scripts)
        libraries = "project(libraries C)\ninstall(FILES version.txt DESTINATION lib RENAME libexecutorch.a)\n"
        older = {
            "examples/arm/executor_runner/standalone/CMakeLists.txt": None,
            "CMakeLists.txt": libraries,
            "version.txt": "1",
        }
        upstream.branch("two-builds", self.commit, older)

    def _repositories(self):
        shutil.copytree(FILES / "zephyr", self.origins / "zephyr")
        self.zephyr = commit(self.origins / "zephyr", "Start")
        git(self.origins / "zephyr", "tag", "v4.3.0")
        for name in ("CMSIS_6", "cmsis-nn", "hal_ethos_u", "hal_mine", "core_platform", "core_software", "core_driver"):
            commit(self.origins / name, "Start", {"README": f"{name}\n"})
        git(self.origins / "core_platform", "tag", "v1")
        commit(self.origins / "core_platform", "Too new for the patch", {"README": "other\n"})
        paths = ("core_platform", "core_software", "core_software/core_driver", "core_software/tflite_micro")
        externals = [{"path": each, "fetchurl": f"../{each.rpartition('/')[2]}", "revision": "main"} for each in paths]
        commit(self.origins / "ethos-u", "Start", {"26.02.json": json.dumps({"externals": externals})})
        git(self.origins / "ethos-u", "tag", "26.02")

    def _serve(self, url, files, prefix="toolchain"):
        self._vendors.files[url.removeprefix("https:/")] = data = _tar(files)
        return f'{prefix}_url="{url}"\n{prefix}_md5_checksum="{hashlib.md5(data).hexdigest()}"\n'

    def _toolchains(self):
        compiler = _compiler()

        def laid_out(top, name):
            return {
                f"{top}/{path}": data
                for path, data in (
                    compiler
                    | {f"bin/{name}-gcc": _DRIVER, f"bin/{name}-ar": "#!/bin/sh\n", f"bin/{name}-ranlib": "#!/bin/sh\n"}
                ).items()
            }

        self._serve(
            f"{SDK}/zephyr-sdk-0.17.9_linux-{MACHINE}_minimal.tar.xz", {"zephyr-sdk-0.17.9/sdk_version": "0.17.9"}
        )
        gnu = f"arm-gnu-toolchain-15.2.rel1-{MACHINE}-arm-none-eabi"
        return self._serve(
            f"{SDK}/toolchain_linux-{MACHINE}_arm-zephyr-eabi.tar.xz", laid_out("arm-zephyr-eabi", "arm-zephyr-eabi")
        ) + self._serve(f"https://arm.invalid/{gnu}.tar.xz", laid_out(gnu, "arm-none-eabi"))

    def _fvps(self, trace):
        script = ""
        for corstone, programs in ((300, ["300_Ethos-U55", "300_Ethos-U65"]), (320, ["320"])):
            for host, machine in (("Linux64", "x86_64"), ("Linux64_armv8l", "aarch64")):
                program = (FILES / "fvp.py").read_text() if machine == MACHINE else "for another host"
                files = {f"models/{host}_GCC-9.3/FVP_Corstone_SSE-{each}": program for each in programs}
                files |= {
                    f"FVP_Corstone_SSE-{corstone}.sh": _INSTALLER,
                    f"models/{host}_GCC-9.3/trace.base64": base64.b64encode(trace),
                }
                url = f"https://arm.invalid/FVP_Corstone_SSE-{corstone}_11.99_1_{host}.tgz"
                script += self._serve(url, files, f"corstone{corstone}")
        return script
