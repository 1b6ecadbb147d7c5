import pytest

from tests.server import serving
from tests.workspace import agent, copy_of, made_run, served


@pytest.fixture(scope="session")
def endpoint():
    with serving(agent) as server:
        yield server


@pytest.fixture(scope="session")
def run(endpoint, tmp_path_factory):
    return made_run(tmp_path_factory.mktemp("made"), endpoint.url)


@pytest.fixture(scope="session")
def client(run, tmp_path_factory):
    with served(copy_of(run, tmp_path_factory.mktemp("served")), "--set=serve.upload_mb=1") as client:
        yield client
