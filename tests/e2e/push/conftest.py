import pytest

pytest.register_assert_rewrite("support.push")

from support.push import Apns, Deployment, Postgres  # noqa: E402 (must follow the line above)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.finish()


@pytest.fixture(scope="session")
def apns(tmp_path_factory):
    server = Apns(tmp_path_factory.mktemp("apns"))
    yield server
    server.finish()


@pytest.fixture
def deployment(tmp_path, postgres, apns):
    """Nothing runs yet but PostgreSQL and the stand-in for APNs."""
    deployment = Deployment(tmp_path, postgres.start(), apns, grace_milliseconds=0, retry_milliseconds=10)
    yield deployment
    for process in [deployment.broker, *deployment.gateways]:
        print(process.log[-4000:])
    deployment.finish()


@pytest.fixture
def gateway(deployment):
    """One replica, with no broker running."""
    return deployment.gateway().start()
