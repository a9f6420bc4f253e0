import pytest

pytest_plugins = ["pytester", "stress.plugin"]


def pytest_addoption(parser):
    parser.addoption(
        "--blas",
        help="the BLAS vendor that must serve this session; tox sets it for each vendor",
    )


@pytest.fixture(scope="session")
def blas(request):
    """The vendor that the stress suite is meant to be running on."""
    return request.config.getoption("--blas") or pytest.skip("for `tox -e VENDOR`")
