"""Boots Debian 13's kernel on cgroup v2, under QEMU with no network. Its root is a private view of this host's."""

import lzma
import re
import shlex
import shutil
import subprocess

from tests.engines import unpacked

_INIT = """\
#!/busybox sh
/busybox mkdir /host /changes /new
for module in {modules}; do /busybox insmod /$module.ko; done
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
/busybox mount -t tmpfs tmpfs /changes
/busybox mkdir /changes/upper /changes/work
/busybox mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /new
/busybox cp /busybox /start /new
/busybox mkdir -p /new/scratch
for place in proc:proc sysfs:sys cgroup2:sys/fs/cgroup devtmpfs:dev tmpfs:run tmpfs:scratch; do
    /busybox mount -t "${{place%:*}}" none "/new/${{place#*:}}"
done
/busybox mkdir /new/scratch/usr
/busybox mount --bind /new/usr /new/scratch/usr
exec /busybox switch_root /new /bin/sh /start
"""


def boot(command, folder, memory="2G"):
    """Runs a command as root, and returns all that the console showed.

    /scratch is for its files. /scratch/usr is the host's /usr, for an engine that sees another in that place.
    """
    root = unpacked("trixie", ["busybox-static", "linux-image-amd64", "qemu-system-x86"])
    initial = folder / "initial"
    initial.mkdir()
    modules = _copy_modules(root, ["9pnet_virtio", "9p", "overlay"], initial)
    shutil.copy(root / "usr/bin/busybox", initial)
    (initial / "init").write_text(_INIT.format(modules=" ".join(modules)))
    (initial / "init").chmod(0o755)
    (initial / "start").write_text(f"{shlex.join(map(str, command))}\n/busybox poweroff -f\n")
    subprocess.run("./busybox find . | ./busybox cpio -o -H newc >../initrd", shell=True, cwd=initial, check=True)

    libraries = root / "usr/lib/x86_64-linux-gnu"
    machine = [
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, root / "usr/bin/qemu-system-x86_64"),
        *("-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"),
        # Where the host is itself a virtual machine, /dev/kvm may open and still run nothing.
        *("-accel", "tcg", "-cpu", "max", "-m", memory, "-nodefaults", "-nographic", "-no-reboot"),
        *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
        *("-kernel", next(root.glob("boot/vmlinuz-*")), "-initrd", folder / "initrd"),
        *("-append", "console=ttyS0 quiet panic=-1", "-serial", f"file:{folder / 'console'}"),
    ]
    subprocess.run(machine, stdin=subprocess.DEVNULL, check=True, timeout=3600)
    return (folder / "console").read_text(errors="replace")


def _copy_modules(root, names, folder):
    """Returns them in the order to load them in, each after those that it needs."""
    ordered = []
    for name in names:
        content = lzma.decompress(next(root.glob(f"usr/lib/modules/*/kernel/**/{name}.ko.xz")).read_bytes())
        (folder / f"{name}.ko").write_bytes(content)
        needs = re.search(rb"depends=([\w,-]*)\0", content)[1].decode()
        ordered += [*_copy_modules(root, filter(None, needs.split(",")), folder), name]
    return list(dict.fromkeys(ordered))
