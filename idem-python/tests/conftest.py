import os
import subprocess
import sys
import textwrap

import idem_rs as idem
import pytest


def pytest_collection_modifyitems(items):
    needs = {"postgres": ["IDEM_TEST_POSTGRES"], "node": ["IDEM_TEST_NODE", "IDEM_TEST_RUST"]}
    for item in items:
        for marker, names in needs.items():
            if item.get_closest_marker(marker) and not all(map(os.environ.get, names)):
                item.add_marker(pytest.mark.skip(f"needs {' and '.join(names)}"))


@pytest.fixture
def ledger(tmp_path):
    return idem.open(tmp_path / "ledger.db")


@pytest.fixture
def scoped(ledger):
    with ledger.scope():
        yield ledger


@pytest.fixture
def script(tmp_path):
    """Runs a program in a process of its own, beside `ledger`, and gives the effects that it noted."""

    def run(source, status=0):
        prelude = """
            import os, sys, idem_rs as idem
            def effect(what):
                with open("effects", "a") as effects:
                    print(what, file=effects)
                return what
        """
        (tmp_path / "program.py").write_text(textwrap.dedent(prelude) + textwrap.dedent(source))
        ran = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "program.py"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert (ran.returncode, ran.stderr) == (status, "")
        return (tmp_path / "effects").read_text().split()

    return run
