import sys

import pytest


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


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        for item in items:
            if item.get_closest_marker("full"):
                item.add_marker(pytest.mark.skip(reason="slow: runs under scripts/test --full"))
