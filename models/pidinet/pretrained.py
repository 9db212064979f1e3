"""The authors' seven pretrained checkpoints, by name. This module does not import torch."""

from pathlib import Path

from edgekit.core.downloads import Download, fetch_download
from edgekit.core.errors import InputError
from edgekit.core.files import require_file

_URL_TEMPLATE = (
    "https://github.com/hellozhuo/pidinet/raw/36f6506df68e46260d4424446ceb9da3aa267598/trained_models/table5_{}.pth"
)
_LICENSE_NOTICE = (
    "These weights are the work of Su et al., ICCV 2021. "
    "Their license limits them to research: ask the authors before any commercial use."
)
_SHA256_DIGESTS = {
    "pidinet": "80860ac267258b5f27486e0ef152a211d0b08120f62aeb185a050acc30da486c",
    "pidinet-l": "14ee1cc0d20f787e25bd4105a74cf14fd4dba28aec75ba77dfb7ba1bc5e6bd12",
    "pidinet-small": "55740e3a0e6c4c3f82a921902851a86be6ad5a144db29add4ab57e1a22007f76",
    "pidinet-small-l": "3063a52926f5bf7f02c09bfe3c7b20c2408f8cdfe64ef44a3eccb7510e317cf8",
    "pidinet-tiny": "e32b23fff6c1cb9bd4385a1d615023346fc2e3f2f3a8db7f78cc4ce95a14730c",
    "pidinet-tiny-l": "21b5a975737017676f240dcb7158f6874340f5541ce06ccdb900d8b353a9ab93",
    "baseline": "aa103197722645487c7d670c0866e8a5537ab4501e610012bebec06dc559883a",
}
PRETRAINED = {
    name: Download(_URL_TEMPLATE.format(name), sha256, _LICENSE_NOTICE) for name, sha256 in _SHA256_DIGESTS.items()
}


def resolve_checkpoint(checkpoint: str) -> Path:
    """Return `checkpoint` as a path, or for a name in `PRETRAINED`, its path in the cache, downloaded if missing."""
    path, name = Path(checkpoint), checkpoint.lower().removeprefix("table5_")
    if name in PRETRAINED and not path.is_file():
        return fetch_download(PRETRAINED[name])
    if path.is_dir() and any(path.glob("**/data.pkl")):
        raise InputError(
            f"{path} is an unpacked checkpoint. Expected a file.",
            "Pass the original archive, even if its name ends in .tar.",
        )
    require_file(path, f"a model file, or the name of a pretrained checkpoint: {', '.join(PRETRAINED)}")
    return path
