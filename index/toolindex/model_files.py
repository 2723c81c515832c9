"""Which model the settings name, where its files are, and downloading them."""

import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fastembed import TextEmbedding

from toolindex.settings import DEFAULT_MODEL, SearchSettings

logger = logging.getLogger(__name__)

_TOKENIZER_FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
)
_DOWNLOADER = """
import json, sys, huggingface_hub
huggingface_hub.snapshot_download(**json.loads(sys.argv[1]))
"""


@dataclass(frozen=True)
class ModelFiles:
    """Where a model is, on disk and on the hub, and what it takes to load it."""

    name: str
    folder: Path
    repository: str | None
    """None for the user's own folder, which is never written to."""
    model_file: str
    other_files: tuple[str, ...] = ()
    size: int = 0
    pooling: str | None = None
    """None for a model that fastembed knows by name."""

    @property
    def names(self) -> list[str]:
        return [*_TOKENIZER_FILES, self.model_file, *self.other_files]


def locate_model(settings: SearchSettings, models: Path) -> ModelFiles:
    name, file = settings.model, settings.model_file
    is_folder = Path(name).is_absolute()
    folder = Path(name) if is_folder else models / name.replace("/", "--")
    is_default = name == DEFAULT_MODEL
    if file is None and not is_default:
        for known in TextEmbedding.list_supported_models():
            if known["model"].lower() == name.lower():
                return ModelFiles(
                    known["model"],
                    folder,
                    known["sources"]["hf"],
                    known["model_file"],
                    tuple(known["additional_files"]),
                    size=int(known["size_in_GB"] * 1e9),
                )
    usual_file = "onnx/model_quantized.onnx" if is_default else "onnx/model.onnx"
    return ModelFiles(
        name,
        folder,
        None if is_folder else name,
        file or usual_file,
        (f"{file or usual_file}_data",),  # Where a large model keeps its weights.
        size=24_000_000 if is_default and not file else 0,
        pooling=settings.pooling,
    )


def download(
    repository: str, files: Sequence[str], folder: Path, *, force: bool, tick: Callable[[int], None]
) -> bool:
    """Download files from the hub, and return whether that worked.

    `tick` is told the bytes on disk so far, and may raise to stop. The work is done in a child
    process, since in a thread the hub client's own workers would hold up the interpreter's exit.
    """
    options = {
        "repo_id": repository,
        "allow_patterns": files,
        "local_dir": str(folder),
        "force_download": force,
    }
    # -P: import nothing from the working directory, which may be anyone's project.
    command = [sys.executable, "-P", "-c", _DOWNLOADER, json.dumps(options)]
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as child,
    ):
        try:
            while child.poll() is None:
                tick(_size(folder))
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.05)
        finally:
            child.kill()
        output.seek(0)
        logger.debug("Download of %s: %s", repository, output.read().decode(errors="replace"))
    return child.returncode == 0


def _size(folder: Path) -> int:
    size = 0
    with suppress(OSError):  # files are renamed as they complete
        for path in folder.rglob("*"):
            size += path.stat().st_size if path.is_file() else 0
    return size
