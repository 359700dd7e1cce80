"""Whether a file can be changed by users other than this one and the system's administrator."""

import os
import stat
import sys
from pathlib import Path


def make_private(folder: Path) -> None:
    """Makes the folder, and any above it that are missing, for this user alone, whatever the umask."""
    for level in (*reversed(folder.parents), folder):
        if not level.exists():
            level.mkdir(0o700, exist_ok=True)


def exposure(path: Path) -> str | None:
    """How another user could change or replace what is at an absolute path, or None if none could."""
    if sys.platform == "win32":  # Modes there say nothing of other users.
        return None
    trusted = {os.geteuid(), 0, os.stat("/").st_uid}  # In a user namespace, root's files have another owner.
    for level in (path, *path.parents):
        status = level.lstat()
        if status.st_uid not in trusted:
            return f"{level} belongs to another user"
        if stat.S_ISLNK(status.st_mode):
            return f"{level} is a link"
        if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and (level == path or not _keeps_entries_safe(status)):
            return f"other users can write to {level}"
    return None


def _keeps_entries_safe(folder: os.stat_result) -> bool:
    """A writable folder does if it is sticky, as /tmp is, or if its group has this user alone in it."""
    import grp
    import pwd

    if folder.st_mode & stat.S_ISVTX:
        return True
    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(folder.st_gid)
    except KeyError:
        return False
    is_own = group.gr_gid != 0 and group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}
    return is_own and not folder.st_mode & stat.S_IWOTH
