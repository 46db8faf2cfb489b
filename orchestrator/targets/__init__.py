"""Where a cell runs. A new target is one file here, and one line in `TARGETS`."""

from orchestrator.targets import (
    adb,
    command,
    container,
    export,
    fvp,
    mac,
    mlia,
    none,
    qemu,
    qemu_cortex_m,
    ssh,
    tosa_reference,
    vela,
)
from orchestrator.targets.target import Target

TARGETS: dict[str, Target] = {
    target.kind: target
    for target in (
        container.Container(),
        qemu.Qemu(),
        adb.Adb(),
        mac.Mac(),
        ssh.Ssh(),
        vela.Vela(),
        mlia.Mlia(),
        tosa_reference.TosaReference(),
        fvp.Fvp(),
        qemu_cortex_m.QemuCortexM(),
        command.Command(),
        export.ExportOnly(),
        none.BuildOnly(),
    )
}
