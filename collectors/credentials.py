"""Noticing a credential in a mount of kubelet's folder, which the chart should have covered."""

import os
import re
from pathlib import Path

from numafit.collectors.host import Host
from numafit.errors import Notice

_FOLDERS = ("pods", "pki")
_FILES = ("kubeconfig", "bootstrap-kubeconfig", "config.json")
# Many a kubeconfig only names a program or a key file.
_SECRET_KEY = re.compile(rb"""\b(token|client-key-data|password|auth)["']?[ \t]*:""")


def readable_credentials(root: str) -> list[str]:
    return [name for name in (*_FOLDERS, *_FILES) if _holds_credential(Path(root, name))]


def credential_warnings(host: Host, root: str) -> tuple[Notice, ...]:
    """Only where kubelet's folder was mounted alone, as it is in the agent's pod."""
    is_mounted_alone = os.path.ismount(root) and not host.exists("/usr")
    names = readable_credentials(root) if is_mounted_alone else []
    if not names:
        return ()
    text = (
        f"the agent can read credentials in kubelet's folder: {', '.join(names)}; set the chart's"
        " platform or kubelet.certDir, or add them to kubelet.hideFolders or kubelet.hideFiles"
    )
    return (Notice("credentials_readable", text),)


def _holds_credential(path: Path) -> bool:
    try:
        return any(path.iterdir()) if path.is_dir() else bool(_SECRET_KEY.search(path.read_bytes()))
    except OSError:
        return False
