"""Which model the settings name, where its files are, and downloading them."""

import json
import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fastembed import TextEmbedding

from toolindex.settings import DEFAULT_MODEL, SearchSettings
from toolindex.types import UnavailableError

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

# The first pattern that the downloader's traceback holds gives the cause and its cure. Its own
# words are not passed on, since they may hold a proxy's password or a signed address.
_CAUSES = {
    r"OfflineModeIsEnabled|traffic has been disabled": "HF_HUB_OFFLINE is set; unset it",
    r"CERTIFICATE_VERIFY_FAILED": "the hub's certificate is not trusted; if your network inspects "
    "TLS, set SSL_CERT_FILE to its CA file",
    r"ProxyError|socksio": "the proxy cannot be used; check HTTPS_PROXY and ALL_PROXY",
    r"No space left|not enough space": "the disk is full; make room in the cache folder",
    r"PermissionError|Read-only file system|NotADirectoryError": "the cache folder cannot be "
    "written; check its permissions",
    r"\b40[134] (Client|Unauthorized|Forbidden|Not Found)": "the hub refuses it or has no such "
    "model; check its name, and HF_TOKEN for a private one",
    r"\b(429|5\d\d) (Client|Server|Too Many|Internal|Bad|Service|Gateway)": "the hub is busy or "
    "down; it will be tried again",
    r"Connect(ion)?Error|(Connect|Read)Timeout": "the hub cannot be reached; check the network, "
    "or set HTTPS_PROXY, or HF_ENDPOINT for a mirror",
}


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
) -> None:
    """Download files from the hub, or raise `UnavailableError` with the cause.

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
        printed = output.read().decode(errors="replace")
    logger.debug("Download of %s: %s", repository, printed)
    if child.returncode:
        raise UnavailableError(f"the model {repository} could not be downloaded: {_cause(printed)}")


def _cause(traceback: str) -> str:
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, traceback):
            return cause
    errors = re.findall(r"^[\w.]+(?:Error|Exception)\b", traceback, re.MULTILINE)
    return f"the downloader stopped with {errors[-1] if errors else 'no message'}"


def _size(folder: Path) -> int:
    size = 0
    with suppress(OSError):  # files are renamed as they complete
        for path in folder.rglob("*"):
            size += path.stat().st_size if path.is_file() else 0
    return size
