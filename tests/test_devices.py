"""Finding devices, what they say of themselves, and each way in which one cannot be used."""

import platform
import socket
from contextlib import closing

import pytest

from orchestrator.commands import devices
from orchestrator.devices import adb, launcher, probes
from orchestrator.devices.adb import AdbLink, Listed
from orchestrator.devices.bench import Bench
from orchestrator.devices.link import Absent, Dropped, Unusable
from orchestrator.devices.shell import LocalLink, SshLink
from orchestrator.errors import InputError
from orchestrator.results import Conditions

THERMAL_SERVICE = """\
Thermal Status: 2
Cached temperatures:
\tTemperature{mValue=90.0, mType=0, mName=cpu0, mStatus=0}
Current temperatures from HAL:
\tTemperature{mValue=61.5, mType=0, mName=cpu0, mStatus=0}
\tTemperature{mValue=NaN, mType=0, mName=cpu1, mStatus=0}
\tTemperature{mValue=70.0, mType=1, mName=gpu, mStatus=0}
Current cooling devices from HAL:
\tCoolingDevice{mValue=100, mType=0, mName=fan}
"""


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """This host, answering as an M4 does."""
    tools = {
        "uname": "case $1 in -s) echo Darwin ;; -m) echo arm64 ;; esac",
        "sysctl": "case $2 in *FEAT_SME2) echo 1 ;; *brand_string) echo Apple M4 ;; *) exit 1 ;; esac",
        "notifyutil": "echo $2 1",
    }
    for name, script in tools.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    return LocalLink(tmp_path)


def test_devices_lists_each_with_its_state_and_needs_no_engine(phone, board, project):
    phone.attach(phone.unauthorized, "unauthorized")
    phone.attach(phone.offline, "offline")
    board.stand_in("grep", "echo 'Features : fp sme sme2'")
    hosts = [f"--ssh={name}" for name in ("board", "stranger", "impostor")]
    found = {each["name"]: each for each in project.json("devices", *hosts)["devices"]}
    assert {name: (each["state"], each["system"], each["sme2"]) for name, each in found.items()} == {
        phone.serial: ("ready", "android", False),
        phone.unauthorized: ("unauthorized", None, None),
        phone.offline: ("offline", None, None),
        "board": ("ready", "linux", True),
        "stranger": ("key refused", None, None),
        "impostor": ("unknown host key", None, None),
    }
    assert found[phone.serial]["identity"]["model"] == "Rig <1>" and "Debian" in found["board"]["identity"]["build"]
    assert len({each["remedy"] for each in found.values() if each["state"] != "ready"}) == 4
    assert "no SME2  Rig <1>" in project.run("devices").stdout
    assert not (project.home / "engine").exists()


def test_several_phones_need_a_choice_which_android_serial_can_make(phone, monkeypatch):
    phone.attach(phone.offline, "offline")
    with pytest.raises(Unusable, match="none is chosen"):
        AdbLink()
    monkeypatch.setenv("ANDROID_SERIAL", phone.serial)
    assert AdbLink().name == phone.serial
    with pytest.raises(Absent, match="R5CX is not attached"):
        AdbLink("R5CX")
    phone.cut(for_good=True)
    with pytest.raises(Absent, match="no phone is attached"):
        AdbLink()


def test_a_host_that_does_not_answer_is_absent(board, closed_port):
    with closing(SshLink(f"ssh://board@127.0.0.1:{closed_port}")) as link, pytest.raises(Absent, match="refused"):
        link.workspace()


def test_a_first_connection_that_breaks_is_worth_another_try(board):
    board.cut(for_good=True)
    with closing(SshLink(board.destination)) as link, pytest.raises(Dropped):
        link.workspace()


def test_with_no_adb_server_there_is_no_phone_and_none_is_started(project, closed_port):
    env = {"ADB_SERVER_SOCKET": "", "ANDROID_ADB_SERVER_ADDRESS": "", "ANDROID_ADB_SERVER_PORT": str(closed_port)}
    found = project.json("devices", env=env)
    assert [each for each in found["devices"] if each["kind"] == "adb"] == []
    assert f":{closed_port}" in found["notes"][0] and "adb start-server" in found["notes"][0]


@pytest.mark.parametrize("value", ["5037", "tcp:", "tcp:host:99999", "vsock:1:2"])
def test_a_server_address_of_no_known_form_is_refused(monkeypatch, value):
    monkeypatch.setenv("ADB_SERVER_SOCKET", value)
    with pytest.raises(InputError, match=value):
        devices.list_devices()


@pytest.mark.parametrize(
    "text", ["", "-oProxyCommand=x", "u@-x", "a b", "$(a)", "a\n", "host:22", "ssh://h:0", "ssh://-h"]
)
def test_a_destination_that_is_no_host_never_reaches_ssh(text):
    with pytest.raises(InputError, match="not an ssh destination"):
        SshLink(text)


def test_a_phone_without_permissions_and_twin_serials_have_their_own_remedies():
    with pytest.raises(Unusable) as refusal:
        adb.choose([Listed("A", "no permissions (missing udev rules?); see [...]")], None)
    assert refusal.value.state == "no permissions" and "udev" in refusal.value.remedy
    with pytest.raises(Unusable, match="2 devices have the serial A"):
        adb.choose([Listed("A", "device")] * 2, "A")


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({"features": "Features\t: sme sme2p1 smei8i32"}, ("linux", "aarch64", False)),
        ({"features": "Features\t: sme sme2", "abi": "arm64-v8a"}, ("android", "aarch64", True)),
        ({"abi": "armeabi-v7a"}, ("android", "armeabi-v7a", False)),
        ({"kernel": "Darwin", "machine": "x86_64", "translated": "1", "sme2": "0"}, ("darwin", "aarch64", False)),
    ],
)
def test_sme2_is_a_whole_word_and_the_machine_is_the_one_that_runs_programs(answers, expected):
    plain = {"kernel": "Linux", "machine": "aarch64", "abi": "", "features": "", "sme2": "", "translated": ""}
    assert probes.classify(plain | answers) == expected


def test_a_mac_lists_itself_tells_its_heat_and_refuses_affinity(mac):
    (found,) = devices.list_devices().devices
    assert (found.kind, found.machine, found.sme2, found.identity["chip"]) == ("mac", "aarch64", True, "Apple M4")
    assert probes.read_conditions(mac, "darwin") == Conditions(thermal_status=1)
    with pytest.raises(InputError, match="is a Mac"):
        Bench(mac, "mac").check_affinity(1)
    assert launcher.report("status 0\n   1234567  maximum resident set size\n").peak_memory == 1234567


def test_a_phones_heat_is_its_processors_current_one(phone):
    phone.stand_in("dumpsys", f"[ $1 = thermalservice ] && echo '{THERMAL_SERVICE}'")
    with closing(AdbLink()) as link:
        now = probes.read_conditions(link, "android")
    assert (now.celsius, now.thermal_status) == (61.5, 2)


def test_every_read_out_is_optional_and_the_clock_is_that_of_the_chosen_cores():
    assert probes.parse_conditions({}) == Conditions()
    assert probes.parse_conditions({"battery": "  level: 80\n  temperature: 312"}).celsius == 31.2
    answers = {
        "zones": "/thermal_zone0/temp:-273000\n/thermal_zone1/temp:48500\n/thermal_zone2/temp:99000",
        "kinds": "/thermal_zone0/type:cpu-0\n/thermal_zone1/type:cpu-1\n/thermal_zone2/type:modem",
        "clocks": "/cpu/cpu0/cpufreq/scaling_cur_freq:1800000\n/cpu/cpu7/cpufreq/scaling_cur_freq:3000000",
    }
    assert probes.parse_conditions(answers, affinity=0x0F) == Conditions(celsius=48.5, megahertz=1800)


def test_a_hot_device_is_waited_for_and_one_that_never_cools_only_once():
    cooling = probes.Cooling("phone", poll_seconds=0.02)
    readings = iter(
        [Conditions(celsius=50), Conditions(celsius=70), Conditions(thermal_status=1), Conditions(celsius=52)]
    )
    assert cooling.wait(readings.__next__, 10) == Conditions(celsius=50)
    cooled = cooling.wait(readings.__next__, 10)
    assert cooled.celsius == 52 and cooled.waited_seconds >= 0.04
    hot = Conditions(celsius=80, thermal_status=2)
    assert 0.2 <= cooling.wait(lambda: hot, 0.2).waited_seconds < 5
    assert cooling.wait(lambda: hot, 0.2).waited_seconds == 0
