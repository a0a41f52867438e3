import pytest

import opgraph as og


@pytest.fixture(scope="session")
def needs_device():
    try:
        og.Workspace("cuda")
    except og.Error as error:
        pytest.skip(str(error))
