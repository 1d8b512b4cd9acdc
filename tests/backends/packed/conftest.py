import pytest

from tests.fakes.google import PROJECT
from tests.gated import GatedSearch
from tests.helpers import IMAGE, search


@pytest.fixture
def gated(cli, google):
    return GatedSearch(cli, google)


@pytest.fixture
def packed(cli, google):
    def write(*args, tuning=None, **keys):
        return cli.config(*args, image=IMAGE, project=PROJECT, search=search(engine="packed", **tuning or {}), **keys)

    return write
