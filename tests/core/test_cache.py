import os

from edgekit.core.cache import MAX_CACHE_ENTRIES, read_cache, write_cache
from edgekit.core.files import make_cache_key


def test_write_cache_evicts_only_its_own_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path))
    directory = tmp_path / "models"
    (directory / make_cache_key("directory")).mkdir(parents=True)
    untracked_files = {"user.bin": b"data", make_cache_key("blob"): b"data", make_cache_key("list"): b"0" * 64 + b"\n"}
    for name, content in untracked_files.items():
        (directory / name).write_bytes(content)
        os.utime(directory / name, (0, 0))
    keys = [make_cache_key(index) for index in range(MAX_CACHE_ENTRIES + 2)]
    for index, key in enumerate(keys):
        write_cache("models", key, b"entry")
        os.utime(directory / key, (index + 1, index + 1))
    assert [read_cache("models", key) for key in keys] == [None] * 2 + [b"entry"] * MAX_CACHE_ENTRIES
    assert all((directory / name).read_bytes() == content for name, content in untracked_files.items())
