"""Stands in for Zephyr's `west build`. It takes only the documented arguments, and symbols that are defined."""

import os
import subprocess
from pathlib import Path

from west.commands import WestCommand

BOARDS = ("mps3/corstone300/fvp", "mps4/corstone320/fvp", "mps3/corstone300/an547", "my_board/m55")


class Build(WestCommand):
    def __init__(self):
        super().__init__("build", "", "Builds an application", accepts_unknown_args=True)

    def do_add_parser(self, adder):
        parser = adder.add_parser(self.name)
        parser.add_argument("-b", "--board", required=True, choices=BOARDS)
        parser.add_argument("-d", "--build-dir", required=True, type=Path)
        return parser

    def do_run(self, arguments, rest):
        app, separator, *options = rest
        assert separator == "--" and all(each.startswith("-D") for each in options), rest
        variables = dict(each[2:].split("=", 1) for each in options)
        modules = {each.name: Path(each.abspath) for each in self.manifest.projects}
        assert Path(os.environ["ZEPHYR_BASE"]) == modules["zephyr"]
        assert arguments.board != "my_board/m55" or "hal_mine" in modules, "error: this board's HAL is missing"

        folders = (modules["zephyr"], modules["zephyr"] / "modules/hal_ethos_u", modules["executorch"] / "zephyr", app)
        defined = "".join(Path(each, "Kconfig").read_text() for each in folders)
        cache = os.environ.get("XDG_CACHE_HOME", "")
        Path(cache if os.access(cache, os.W_OK) else modules["zephyr"], "zephyr-cache").mkdir()
        symbols, warnings = {}, []
        for path in (Path(app, "prj.conf"), *map(Path, variables.pop("EXTRA_CONF_FILE").split(";"))):
            for number, line in enumerate(path.read_text().splitlines(), 1):
                name, _, value = line.removeprefix("CONFIG_").partition("=")
                symbols[name] = value
                if f"config {name}\n" not in defined:
                    what = f"attempt to assign the value '{value}' to the undefined symbol {name}"
                    warnings.append(f"\n{path}:{number}: warning: {what}")
        if warnings:
            print("warning: HARMLESS (defined at Kconfig:1) was assigned the value 'y' but got the\nvalue 'n'.")
            print(*warnings, "\nerror: Aborting due to Kconfig warnings\n", sep="\n", flush=True)
            self.die("the build failed")
        print("Kconfig:", symbols)
        for path in filter(None, variables.pop("EXTRA_DTC_OVERLAY_FILE", "").split(";")):
            print("Overlay:", Path(path).read_text())
        assert variables.pop("USE_CCACHE") == "0"

        (folder := arguments.build_dir / "zephyr").mkdir(parents=True)
        lines = (
            f"#define CONFIG_{name} {1 if value == 'y' else value}\n" for name, value in symbols.items() if value != "n"
        )
        (folder / "autoconf.h").write_text("".join(lines))
        variables |= {
            "CMAKE_SYSTEM_NAME": "Generic",
            "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
            "CMAKE_C_COMPILER": f"{os.environ['ZEPHYR_SDK_INSTALL_DIR']}/arm-zephyr-eabi/bin/arm-zephyr-eabi-gcc",
            "ZEPHYR_EXECUTORCH_MODULE_DIR": modules["executorch"],
        }
        configure = [
            "cmake",
            "-GNinja",
            "-S",
            app,
            "-B",
            arguments.build_dir,
            *(f"-D{k}={v}" for k, v in variables.items()),
        ]
        for command in (configure, ["cmake", "--build", arguments.build_dir]):
            if subprocess.call(command):
                self.die("the build failed")
