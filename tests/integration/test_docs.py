"""The manual's commands run as shown, on the demo's checkpoint and with a fake GPU."""

import re
import shlex
import shutil

import pytest
from fakes import fake_gpu
from fakes.fake_fused_gpu import install_fake_fused_gpu
from support import CHECKPOINT, ROOT, write_video

from edgekit.core.images import read_image

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Options that shorten each command. A later option replaces an earlier one.
GATE_OPTIONS = ["--images", "3", "--max-drift", "0.5"]
SHORTENING_OPTIONS = {
    "run": [*GATE_OPTIONS, "--minutes", "0"],
    "quantize": GATE_OPTIONS,
    "build": GATE_OPTIONS,
    "bench": ["--seconds", "0"],
    "eval": ["--images", "3"],
    "train": ["--epochs", "1", "--long-side", "96", "--images", "1"],
}


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search(r"^(edgekit |```python)", page.read_text("utf-8"), re.MULTILINE)],
    ids=lambda page: page.name,
)
def test_documented_commands_run(run_cli, workspace_copy, synthetic_dataset, page, monkeypatch, small_crops):
    install_fake_fused_gpu(monkeypatch, device=fake_gpu.install_fake_gpu(monkeypatch))
    for name in ("ckpt.pth", "pidinet"):
        shutil.copy(CHECKPOINT, name)
    for name in ("hed-maps", "rcf-maps"):
        shutil.copytree(synthetic_dataset / "labels/test", name)
    write_video(
        "clip.mp4",
        [
            read_image(path)
            for path in shutil.copytree(synthetic_dataset / "images/val", workspace_copy / "photos").iterdir()
        ],
        "mp4v",
    )

    commands = [
        shlex.split(line, comments=True) for block in find_code_blocks(page, "sh") for line in block.splitlines()
    ]
    for _, command, *words in (words for words in commands if words[:1] == ["edgekit"]):
        assert run_cli(command, *words, *SHORTENING_OPTIONS.get(command, [])).stdout
    for program in find_code_blocks(page, "python"):
        exec(program, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor
