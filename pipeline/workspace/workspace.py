"""The workspace directory: artifacts, their records, and the rules for replacing them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from edgekit.core.errors import InputError
from edgekit.core.files import compute_sha256, replace_atomically, write_atomically
from edgekit.core.json_io import write_json
from edgekit.core.model_kind import ModelKind
from edgekit.core.option_names import format_call, format_option
from edgekit.core.overwrite import check_overwrite
from edgekit.pipeline.workspace import lineage
from edgekit.pipeline.workspace.manifest import STATE_DIRECTORY_NAME, ArtifactRecord
from edgekit.pipeline.workspace.migration import read_manifest

MANIFEST_NAME = "edgekit.json"
FP32_MODEL_NAME, PRUNED_MODEL_NAME = "model.onnx", "model.pruned.onnx"


class Workspace:
    def __init__(self, directory: Path, force: bool = False) -> None:
        self.directory, self.force = directory, force
        self.state_directory = directory / STATE_DIRECTORY_NAME
        self.written_names: dict[str, None] = {}
        """The files written through this object, in order."""
        self.manifest = read_manifest(directory / MANIFEST_NAME)

    def get_path(self, record: ArtifactRecord) -> Path:
        return self.directory / record.name

    def is_intact(self, record: ArtifactRecord) -> bool:
        """Return whether the record's file exists unmodified."""
        path = self.get_path(record)
        return path.is_file() and compute_sha256(path) == record.sha256

    def iterate_intact_records(self) -> Iterator[ArtifactRecord]:
        """Yield the records of unmodified files, latest first."""
        return filter(self.is_intact, reversed(self.manifest.artifacts.values()))

    def get_record(self, name: str) -> ArtifactRecord | None:
        """Return the record of the file `name`, or None if that is untracked, modified or missing."""
        record = self.manifest.artifacts.get(name)
        return record if record and self.is_intact(record) else None

    def get_latest_record(self) -> ArtifactRecord:
        """Return the record of the last graph or engine that a stage produced, even if its file has changed."""
        for record in reversed(self.manifest.artifacts.values()):
            if record.is_output and record.kind != "checkpoint":
                return record
        raise InputError(
            f"Workspace {self.directory} contains no artifacts.",
            f"Run {format_call('export', 'CKPT')}, or set {format_option('output_directory')}.",
        )

    def find_record(self, identity: str | None) -> ArtifactRecord | None:
        return next((record for record in self.iterate_intact_records() if record.identity == identity), None)

    def find_cached_record(self, key: str, kind: ModelKind) -> ArtifactRecord | None:
        """Return the intact artifact with this cache key. It may have failed its gate."""
        return next((entry for entry in self.iterate_intact_records() if (entry.key, entry.kind) == (key, kind)), None)

    def get_lineage(self, record: ArtifactRecord) -> list[ArtifactRecord]:
        """Return the records from the root to `record`, including ancestors whose files are missing."""
        return lineage.get_lineage(self.manifest, record)

    def check_overwrite(self, *names: str) -> None:
        """Raise `InputError` if a file in `names` exists, is not in the manifest, and `force` is false."""
        for name in names:
            check_overwrite(self.directory / name, self.force, self._is_generated)

    def commit_artifact(self, record: ArtifactRecord, content: bytes, sidecar: bytes | None = None) -> ArtifactRecord:
        """Store an artifact as `record.name` or, if it failed, under a rejected name. Return the stored record.

        `sidecar` is the content of NAME.json. A failure displaces an unchecked copy of the same artifact, but not an
        accepted one. Any other result displaces the rejected copies.
        """
        name = self._get_rejected_name(record, content) if record.status == "failed" else record.name
        record = record.model_copy(update={"name": name, "sha256": compute_sha256(content), "size": len(content)})
        self.write_files({name: content} if sidecar is None else {f"{name}.json": sidecar, name: content}, record)
        displaced_status = "unchecked" if record.status == "failed" else "failed"
        for other in list(self.manifest.artifacts.values()):
            if (
                record.is_output
                and other.is_output
                and (other.lineage_id, other.status) == (record.lineage_id, displaced_status)
            ):
                self._remove_file(other.name)
                self._remove_file(f"{other.name}.json")
        return self.manifest.artifacts[name]

    def update_record(self, record: ArtifactRecord) -> None:
        """Replace the record of an unchanged file. The next write saves it."""
        self.manifest.artifacts[record.name] = record

    def write_files(self, contents: Mapping[str, bytes], record: ArtifactRecord | None = None) -> None:
        """Replace the files in `contents` together, and add `record`.

        They are renamed only after all of them and the manifest are on disk. So a failed write changes none of them,
        and a kill leaves no untracked file.
        """
        self.check_overwrite(*contents)
        with ExitStack() as stack:
            for name, content in contents.items():
                write_atomically(stack.enter_context(replace_atomically(self.directory / name)), content)
            digests = map(compute_sha256, contents.values())
            self.manifest.written = list(dict.fromkeys([*self.manifest.written, *digests]))
            if record is not None:
                lineage.add_artifact(self.manifest, record)
            self._save_manifest()
        self.written_names |= dict.fromkeys(contents)

    def _get_rejected_name(self, record: ArtifactRecord, content: bytes) -> str:
        """Return model.rejected.onnx for model.onnx, numbered if that would replace an untracked or trained file."""
        stem, _, suffix = record.name.rpartition(".")
        for number in count(1):
            path = self.directory / (
                f"{stem}.rejected.{suffix}" if number == 1 else f"{stem}.rejected.{number}.{suffix}"
            )
            if not path.exists() or compute_sha256(path) == compute_sha256(content):
                break
            if record.stage != "prune" and self._is_generated(path):
                break
        return path.name

    def _remove_file(self, name: str) -> None:
        if self._is_generated(self.directory / name):
            (self.directory / name).unlink()
        self.manifest.artifacts.pop(name, None)
        self._save_manifest()

    def _save_manifest(self) -> None:
        write_json(self.directory / MANIFEST_NAME, self.manifest)

    def _is_generated(self, path: Path) -> bool:
        return path.is_file() and compute_sha256(path) in self.manifest.written


@contextmanager
def open_workspace(directory: Path, force: bool = False) -> Iterator[Workspace]:
    """Yield the workspace, locked against other processes."""
    state_directory = directory / STATE_DIRECTORY_NAME
    lock, hint = FileLock(state_directory / "lock"), f"another {format_option('output_directory')}"
    try:
        state_directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another edgekit process has locked {directory}.", f"Wait for it, or set {hint}.") from error
    except OSError as error:
        raise InputError(f"Workspace {directory} cannot be written ({error.strerror}).", f"Set {hint}.") from error
    try:
        for temporary_path in (*directory.glob(".partial-*-model*"), *state_directory.glob(".partial-*")):
            temporary_path.unlink(missing_ok=True)  # A killed process left it.
        yield Workspace(directory, force)
    finally:
        lock.release()
