import functools
import http.server
import shutil
import threading

import pytest
from support import CHECKPOINT

from edgekit.core.cache import get_cache_directory
from edgekit.core.downloads import Download
from edgekit.core.files import compute_sha256
from edgekit.models.pidinet.pretrained import PRETRAINED


@pytest.fixture
def server_directory(tmp_path_factory, synthetic_dataset, monkeypatch):
    """The document root of a local HTTP server that replaces the checkpoint URL and the BSDS500 URL."""
    directory = tmp_path_factory.mktemp("server")
    shutil.copy(CHECKPOINT, directory / "weights.pth")
    shutil.make_archive(str(directory / "dataset"), "gztar", synthetic_dataset)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

        def make_download(name):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            return Download(url, compute_sha256(directory / name), "Research only.")

        monkeypatch.setitem(PRETRAINED, "pidinet", make_download("weights.pth"))
        monkeypatch.setattr("edgekit.datasets.discovery.BSDS500", make_download("dataset.tar.gz"))
        monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory
        server.shutdown()


def test_fetch_download_caches_files_for_later_commands(run_cli, server_directory, monkeypatch):
    monkeypatch.delenv("EDGEKIT_DATA")
    assert "Research only." in run_cli("fetch").stderr
    shutil.rmtree(server_directory)
    assert run_cli("export", "pidinet", "--images", 2, "--json").json["status"] == "passed"


@pytest.mark.parametrize(
    "corrupt_file", [lambda path: path.write_text("<html>"), lambda path: path.unlink()], ids=["checksum", "not_found"]
)
def test_fetch_download_failure_reports_cache_path(run_cli, server_directory, corrupt_file):
    corrupt_file(server_directory / "weights.pth")
    cache_path = get_cache_directory() / "weights.pth"
    assert f"save it as {cache_path}" in run_cli("fetch", "pidinet", expected_status=2).stderr
    shutil.copy(CHECKPOINT, cache_path)
    assert run_cli("fetch", "pidinet", "--json").json == {"pidinet": str(cache_path)}
