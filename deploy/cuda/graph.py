"""Capture and replay of an engine's kernels as one CUDA graph, which reduces the launch overhead."""

from collections.abc import Callable
from typing import Any

from edgekit.deploy.cuda.drivers import BindingsDriver
from edgekit.deploy.cuda.stream import CudaStream


class CudaGraph:
    """Needs cuda-bindings: pycuda has no graph API. Without it, or if capture fails, kernels launch individually."""

    def __init__(self, stream: CudaStream, is_enabled: bool) -> None:
        self._api: Any = stream.driver.api if is_enabled and isinstance(stream.driver, BindingsDriver) else None
        self._executable: Any = None

    def launch_kernels(self, enqueue: Callable[[int], bool], stream_handle: int) -> bool:
        """Launch the kernels of `enqueue`, and return whether that succeeded. Call `reset` when they change."""
        if self._api and self._executable is None:
            self._executable = self._capture_graph(enqueue, stream_handle)
            if self._executable is None:
                self._api = None
        if self._executable is None:
            return enqueue(stream_handle)
        return not self._api.cuGraphLaunch(self._executable, stream_handle)[0]

    def reset(self) -> None:
        if self._executable is not None:
            self._api.cuGraphExecDestroy(self._executable)
            self._executable = None

    def _capture_graph(self, enqueue: Callable[[int], bool], stream_handle: int) -> Any:
        """Return the executable graph, or None on failure. Driver calls return (status, ...), with 0 for success."""
        api = self._api
        if api.cuStreamBeginCapture(stream_handle, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)[0]:
            return None
        try:
            is_enqueued = enqueue(stream_handle)
        finally:
            status, graph = api.cuStreamEndCapture(stream_handle)
        if status:
            return None
        status, executable = api.cuGraphInstantiate(graph, 0) if is_enqueued else (1, None)
        api.cuGraphDestroy(graph)
        return None if status else executable
