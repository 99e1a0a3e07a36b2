import pytest


@pytest.fixture
def written(tmp_path):
    def write(name, data):
        (path := tmp_path / name).write_bytes(data)
        return path

    return write
