"""Libraries load in the background, and are whole by the end of the context."""

import sys
import time

from rareselect.runtime.preload import preloading


def test_an_import_under_way_is_finished_and_the_next_is_not_begun(tmp_path, monkeypatch):
    (tmp_path / "slow_library.py").write_text("import time\ntime.sleep(0.3)\nloaded = True\n")
    (tmp_path / "later_library.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    turn = sys.getswitchinterval()
    with preloading(["no_such_library", "slow_library", "later_library"]):
        while "slow_library" not in sys.modules:
            time.sleep(0.005)
    assert sys.modules.pop("slow_library").loaded
    assert "later_library" not in sys.modules
    assert sys.getswitchinterval() == turn
