"""Replace a folder's results, all at once.

Readers open files such as lift.parquet by name, so the swap must leave each name valid, and all
names of one run, at every moment.
"""

import os
from collections.abc import Sequence

from rareselect.runtime import store

WORK = ".rareselect"
STAGED, EARLIER, _CURRENT = (f"{WORK}/{name}" for name in ("staged", "earlier", "current"))


def publish(folder: str, present: Sequence[str], seal: str) -> None:
    """Replace the files `present` with the staged ones. `seal` marks a set as complete."""
    staged = store.names(f"{folder}/{STAGED}")
    if store.is_local(folder) and _has_links(folder, seal):
        _swap(folder, present, staged)
    else:
        _overwrite(folder, present, staged, seal)
    for name in (_CURRENT, EARLIER, STAGED):
        store.remove(f"{folder}/{name}")


def settle(folder: str) -> None:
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
    store.remove(f"{folder}/{EARLIER}")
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
    settle(folder)


def _overwrite(folder: str, present: Sequence[str], staged: Sequence[str], seal: str) -> None:
    """Without links, set a copy of the earlier results aside, and withdraw the seal meanwhile."""
    system, root = store.locate(folder)

    def copy(names: Sequence[str], source: str, target: str) -> None:
        system.makedirs(target, exist_ok=True)
        for name in sorted(names, key=lambda name: name == seal):
            system.cp_file(f"{source}/{name}", f"{target}/{name}")

    if seal in present:
        store.remove(f"{folder}/{EARLIER}")
        copy(present, root, f"{root}/{EARLIER}")
    for name in sorted(present, key=lambda name: name != seal):
        store.remove(f"{folder}/{name}")
    copy(staged, f"{root}/{STAGED}", root)


def _link(folder: str, target: str, name: str, *, symbolic: bool = False) -> None:
    draft = f"{folder}/{WORK}/link"
    store.remove(draft)
    (os.symlink if symbolic else os.link)(target, draft)
    os.replace(draft, f"{folder}/{name}")


def _has_links(folder: str, seal: str) -> bool:
    """Windows shares and mounted buckets have no links."""
    try:
        for symbolic in (False, True):
            _link(folder, f"{folder}/{STAGED}/{seal}", f"{WORK}/probe", symbolic=symbolic)
    except OSError:
        return False
    finally:
        store.remove(f"{folder}/{WORK}/probe")
    return True
