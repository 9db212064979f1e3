import pytest
from fakes.fake_fused_gpu import install_fake_fused_gpu


@pytest.fixture
def fused_gpu(monkeypatch):
    """A fake GPU that checks each launch of stub kernels, and computes the result from the source graph."""
    return install_fake_fused_gpu(monkeypatch)


@pytest.fixture
def interpreting_gpu(monkeypatch):
    pytest.importorskip("triton")
    return install_fake_fused_gpu(monkeypatch, interpret=True)
