import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import gin
import pytest


@pytest.fixture(autouse=True)
def fresh_gin():
    yield
    gin.clear_config()
