import pytest

from support.keys import make_key
from support.programs import require_program
from support.sandbox import FAY, check_sandbox_logs, seed_sandbox
from twinseal_sandbox.sandbox import Sandbox


@pytest.fixture(scope="package")
def fay():
    return make_key(FAY)


@pytest.fixture(scope="package")
def running_exim(tmp_path_factory):
    require_program("exim4", "exim")
    with Sandbox(tmp_path_factory.mktemp("exim"), use_exim=True) as sandbox:
        yield seed_sandbox(sandbox)


@pytest.fixture
def sandbox(running_exim):
    yield from check_sandbox_logs(running_exim)
