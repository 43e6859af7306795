import re
import sys

import pytest

# Slow by their kind: tests on published models, tokenizers and templates, and those that run a suite of their own.
SLOW_KINDS = re.compile(r"real_model|test_real_|test_chat_templates|test_chat_dialects|test_suites|test_schemathesis")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")


@pytest.fixture(autouse=True)
def sdk_replies_fit_the_contract():
    """An SDK may swallow or retry what is raised under it, so breaches are gathered and reported afterwards."""
    if "httpx2" not in sys.modules or "support.contract" not in sys.modules:
        yield
        return
    from support.checked_sdk import watching_replies

    with watching_replies() as breaches:
        yield
    assert not breaches


def pytest_itemcollected(item):
    if SLOW_KINDS.search(item.nodeid.partition("[")[0]):
        item.add_marker(pytest.mark.slow)
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        item.add_marker(pytest.mark.skip(reason="slow: runs under scripts/test --full"))
