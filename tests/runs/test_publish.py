"""Publication, killed before each of its file operations in turn."""

import errno
import os
import shutil
from dataclasses import replace

import psutil
import pytest

from rareselect.runs.lock import LOCK
from rareselect.runs.output import claim
from rareselect.runs.publish import EARLIER, WORK
from tests.runs import kill_publication
from tests.runs.harness import contents, finish, python
from tests.runs.kill_publication import LAYOUT, NEW, OLD, no_link, stage


def publish(folder, files):
    with claim(str(folder), LAYOUT) as output:
        stage(output, files)
        output.publish()


@pytest.mark.parametrize("earlier", [OLD, {}], ids=["rerun", "first run"])
@pytest.mark.parametrize("method", ["links", "copies"])
def test_a_kill_at_any_operation_leaves_one_whole_set(tmp_path, monkeypatch, method, earlier):
    (tmp_path / "start").mkdir()
    if earlier:
        publish(tmp_path / "start", earlier)
    with python(kill_publication.__file__, tmp_path, method) as process:
        assert finish(process)[0] == 0
    if method == "copies":
        monkeypatch.setattr(os, "link", no_link)

    outcomes = []
    for folder in sorted(tmp_path.glob("[0-9]*"), key=lambda path: int(path.name)):
        found = contents(folder)
        if method == "copies" and "seal" not in found:
            found = contents(folder / EARLIER)
        assert found in (earlier, NEW), folder
        outcomes.append(found == NEW)

        with claim(str(folder), LAYOUT):
            assert contents(folder) == found
            assert not any(path.is_symlink() for path in folder.iterdir())
        publish(folder, {"c": b"last c", "seal": b"last seal"})
        assert sorted(os.listdir(folder)) == [WORK, "c", "seal"]
        assert (folder / "c").read_bytes() == b"last c"
    assert len(outcomes) > 20
    assert outcomes == sorted(outcomes) and not outcomes[0] and outcomes[-1]


def test_the_draft_of_a_killed_worker_is_not_published(tmp_path):
    publish(tmp_path, NEW | {".a.draft": b"half"})
    assert sorted(os.listdir(tmp_path)) == [WORK, *NEW]


def test_a_full_disk_is_not_taken_for_a_lack_of_links(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    publish(tmp_path, OLD)
    monkeypatch.setattr(os, "symlink", full)
    with pytest.raises(OSError, match="No space"):
        publish(tmp_path, NEW)
    assert contents(tmp_path) == OLD


def test_a_failure_between_copies_puts_the_earlier_files_back(tmp_path, monkeypatch):
    publish(tmp_path, OLD)
    copy, failures = shutil.copyfile, [OSError("No space left on device")]

    def failing_once(source, target):
        if source.endswith("staged/b") and failures:
            raise failures.pop()
        return copy(source, target)

    monkeypatch.setattr(os, "link", no_link)
    monkeypatch.setattr(shutil, "copyfile", failing_once)
    with pytest.raises(OSError, match="No space"):
        publish(tmp_path, NEW)
    assert contents(tmp_path) == OLD


def test_a_file_system_that_keeps_open_files_after_their_deletion(tmp_path, monkeypatch):
    """NFS and FUSE rename such a file, and remove it only when it is closed."""
    unlink, rmdir = os.unlink, os.rmdir

    def open_files():
        return {file.path for file in psutil.Process().open_files()}

    def rename_if_open(path, **options):
        if os.path.basename(path) == "lock" and str(tmp_path / LOCK) in open_files():
            return os.rename(tmp_path / LOCK, tmp_path / WORK / ".nfs0001")
        return unlink(path, **options)

    def rmdir_once_closed(path, **options):
        if (kept := tmp_path / WORK / ".nfs0001").exists() and str(kept) not in open_files():
            unlink(kept)
        rmdir(path, **options)

    monkeypatch.setattr(os, "unlink", rename_if_open)
    monkeypatch.setattr(os, "rmdir", rmdir_once_closed)
    for files in (OLD, NEW):
        with claim(str(tmp_path), replace(LAYOUT, keeps_work=False)) as output:
            stage(output, files)
            output.publish()
        assert sorted(os.listdir(tmp_path)) == sorted(files)
