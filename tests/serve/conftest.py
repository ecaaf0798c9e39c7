import pytest

import ucr
from benchmarks.loopback import serving
from support import NANO
from ucr.engine.scheduler import Engine


@pytest.fixture(scope="session")
def nano_model():
    return ucr.load_model(NANO)


@pytest.fixture(scope="session")
def nano_server(nano_model):
    with serving(Engine(nano_model), max_pages=30) as started:
        yield started
