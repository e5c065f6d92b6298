"""Replace a folder's results, all at once.

Readers open files such as lift.parquet by name, so the swap must leave each name valid, and all
names of one run, at every moment.
"""

import errno
import os
import shutil
from collections.abc import Sequence

from rareselect.runtime import store

WORK = ".rareselect"
STAGED, EARLIER, _CURRENT = (f"{WORK}/{name}" for name in ("staged", "earlier", "current"))
_DRAFT = f"{WORK}/draft"
_UNSUPPORTED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV)


def publish(folder: str, present: Sequence[str], seal: str) -> None:
    """Replace the files `present` with the staged ones. The file `seal` marks a whole set."""
    staged = visible(f"{folder}/{STAGED}")
    if store.is_local(folder) and _has_links(folder, seal):
        _swap(folder, present, staged)
    else:
        if seal in present:
            _copy(folder, present, folder, f"{folder}/{EARLIER}", seal)
        _overwrite(folder, present, STAGED, seal)
    _tidy(folder, seal)


def recover(folder: str, present: Sequence[str], seal: str) -> None:
    """After a publication that was cut short, leave one complete set of plain files, or none."""
    _settle(folder)
    if not store.exists(f"{folder}/{seal}"):
        if store.exists(f"{folder}/{EARLIER}/{seal}"):
            _overwrite(folder, present, EARLIER, seal)
        elif store.exists(f"{folder}/{STAGED}/{seal}"):  # the first publication, half done
            for name in present:
                store.remove(f"{folder}/{name}")
    _tidy(folder, seal)


def visible(folder: str) -> list[str]:
    """Return a folder's names, without hidden ones such as a killed worker's draft."""
    return [name for name in store.names(folder) if name[0] != "." and name != "lost+found"]


def _tidy(folder: str, seal: str) -> None:
    """Remove the work files, seal first, so that a half-removed set never looks whole."""
    for name in (_DRAFT, _CURRENT, f"{EARLIER}/{seal}", EARLIER, STAGED):
        store.remove(f"{folder}/{name}")


def _settle(folder: str) -> None:
    """Turn the links of a swap, finished or cut short, back into plain files."""
    for name in store.names(folder) if store.is_local(folder) else ():
        path = f"{folder}/{name}"
        if os.path.islink(path) and os.readlink(path) == f"{_CURRENT}/{name}":
            if os.path.exists(path):
                _link(folder, os.path.realpath(path), name)
            else:
                os.unlink(path)


def _swap(folder: str, present: Sequence[str], staged: Sequence[str]) -> None:
    """Point every name through one link, and move that link. Only the move changes any content."""
    os.makedirs(f"{folder}/{EARLIER}")
    for name in staged:
        with open(f"{folder}/{STAGED}/{name}", "rb") as file:
            os.fsync(file.fileno())
    for name in present:
        os.link(f"{folder}/{name}", f"{folder}/{EARLIER}/{name}")
    _link(folder, os.path.basename(EARLIER), _CURRENT, symbolic=True)
    for name in {*present, *staged}:
        _link(folder, f"{_CURRENT}/{name}", name, symbolic=True)
    _link(folder, os.path.basename(STAGED), _CURRENT, symbolic=True)
    _settle(folder)


def _overwrite(folder: str, present: Sequence[str], source: str, seal: str) -> None:
    """Replace the files one by one, and withdraw the seal until all are in place."""
    for name in sorted(present, key=lambda name: name != seal):
        store.remove(f"{folder}/{name}")
    _copy(folder, visible(f"{folder}/{source}"), f"{folder}/{source}", folder, seal)


def _copy(folder: str, names: Sequence[str], source: str, target: str, seal: str) -> None:
    """Copy the files so that each appears whole, and the seal last."""
    for name in sorted(names, key=lambda name: name == seal):
        if store.is_local(source):
            os.makedirs(target, exist_ok=True)
            store.remove(draft := f"{folder}/{_DRAFT}")
            os.replace(shutil.copyfile(f"{source}/{name}", draft), f"{target}/{name}")
        else:
            system, path = store.locate(f"{source}/{name}")
            system.cp_file(path, store.locate(f"{target}/{name}")[1])


def _link(folder: str, target: str, name: str, *, symbolic: bool = False) -> None:
    draft = f"{folder}/{_DRAFT}"
    store.remove(draft)
    (os.symlink if symbolic else os.link)(target, draft)
    os.replace(draft, f"{folder}/{name}")


def _has_links(folder: str, seal: str) -> bool:
    """Say whether links work here. Windows shares and mounted object stores have none."""
    try:
        for symbolic in (False, True):
            _link(folder, f"{folder}/{STAGED}/{seal}", f"{WORK}/probe", symbolic=symbolic)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    finally:
        store.remove(f"{folder}/{WORK}/probe")
    return True
