import pytest


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.docker), "vertex", "steered", "packed"])
def backend(request):
    if request.param != "local":
        request.getfixturevalue("engine" if request.param == "docker" else "google")
    return request.param
