"""Refuses network file systems: WAL needs every process to share one kernel's memory and locks."""

import contextlib
import os
import re
import sys

from sessiondb.errors import StorageError

OVERRIDE = "SESSIONDB_ALLOW_NETWORK_FS"

# Shared folders of virtual machines are among them: host and guest are two kernels.
_NETWORK_TYPES = frozenset(
    """9p afpfs afs beegfs ceph cifs davfs drvfs fakeowner gcsfuse gfs2 glusterfs gpfs grpcfuse lustre ncpfs nfs
    nfs4 ocfs2 osxfs prl_fs rclone remote s3fs smb2 smb3 smbfs sshfs vboxsf virtiofs vmhgfs vmhgfs-fuse
    webdav""".split()  # noqa: SIM905
)
# Those of them that can have a device, as a local disk does.
_ON_SHARED_DISKS = frozenset("beegfs gfs2 gpfs lustre ocfs2".split())  # noqa: SIM905
_DRIVE_REMOTE = 4


def check_local(path: str) -> bool:
    """Whether `path` is on a local file system. If not, raises, unless the user has overridden that."""
    kind = _file_system(path)
    if kind.removeprefix("fuse.") not in _NETWORK_TYPES:
        return True
    if os.environ.get(OVERRIDE) == "1":
        return False
    raise StorageError(
        f"{path!r} is on a network file system ({kind}), where SQLite's write-ahead log can be corrupted; "
        f"use a local disk, or set {OVERRIDE}=1 if only this machine will ever open it"
    )


def _file_system(path: str) -> str:
    """The type of the file system that `path` is on, or "" if that is unknown."""
    if sys.platform == "win32":  # psutil would ask every drive, and wait for those that cannot be reached
        import ctypes

        drive = re.sub(r"^\\\\[?.]\\(?=[A-Za-z]:)", "", os.path.splitdrive(path)[0])
        is_remote = drive.startswith("\\\\") or ctypes.windll.kernel32.GetDriveTypeW(drive + "\\") == _DRIVE_REMOTE
        return "remote" if is_remote else ""
    if sys.platform == "linux" and _is_on_own_disk(path):
        return ""  # importing psutil takes as long as all of a short command's work
    import psutil

    try:
        mounts = psutil.disk_partitions(all=True)
    except (OSError, UnicodeDecodeError):  # there is no /proc, or some mount's options are not UTF-8
        return ""
    inside = os.path.join(path, "")
    longest, found = 0, ""
    for mount in mounts:
        prefix = os.path.join(mount.mountpoint, "")
        if inside.startswith(prefix) and len(prefix) >= longest:  # a later mount covers an earlier one
            longest, found = len(prefix), mount.fstype.lower()
    return found


def _is_on_own_disk(path: str) -> bool:
    """Whether it is, or will be, on a device, under a kernel that can share none. False proves nothing."""
    while not os.path.exists(path) and path != (folder := os.path.dirname(path)):
        path = folder
    if sys.platform == "linux":
        with contextlib.suppress(OSError), open("/proc/filesystems", encoding="utf-8") as known:
            return os.major(os.stat(path).st_dev) != 0 and _ON_SHARED_DISKS.isdisjoint(known.read().split())
    return False
