"""Finding the cluster as kubectl does."""

import os
from pathlib import Path

import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.kubeconfig import SingleConfig

from numafit.errors import InputError

_DEFAULT = Path("~/.kube/config")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def load_kubeconfig(path: Path | None = None, context: str | None = None) -> SingleConfig:
    """The given file; else those of $KUBECONFIG; else ~/.kube/config; else the pod's account."""
    listed = [Path(entry) for entry in os.environ.get("KUBECONFIG", "").split(os.pathsep) if entry]
    paths = [path] if path else [entry for entry in listed if entry.exists()] or listed[:1]
    origin = ", ".join(map(str, paths or [_DEFAULT]))
    try:
        if not paths and "KUBERNETES_SERVICE_HOST" in os.environ and not _has_default():
            origin, config = "the pod's service account", KubeConfig.from_service_account()
        else:
            config = _merge(paths or [_DEFAULT])
        chosen = config.get(context)
    except OSError as error:
        raise InputError(f"{origin}: {error.strerror}; name a cluster with --kubeconfig") from error
    except ConfigError as error:
        raise InputError(f"{origin}: {error}") from error
    except KeyError as error:
        raise InputError(f"{origin}: the kubeconfig lacks {error}") from error
    except (yaml.YAMLError, msgspec.ValidationError, TypeError, AttributeError) as error:
        raise InputError(f"{origin}: not a kubeconfig") from error
    if chosen is None or chosen.user is None:
        raise InputError(f"{origin}: the context names no user")
    return chosen


def _has_default() -> bool:
    return os.path.exists(os.path.expanduser(_DEFAULT))


def _merge(paths: list[Path]) -> KubeConfig:
    """The first file to set a name wins, and relative paths are relative to their own file."""
    merged: dict[str, list[object]] = {"clusters": [], "contexts": [], "users": []}
    current = None
    for path in reversed([Path(os.path.expanduser(path)) for path in paths]):
        document = yaml.safe_load(path.read_bytes()) or {}
        current = document.get("current-context") or current
        for section, entries in merged.items():
            for entry in document.get(section) or ():
                body = entry[section.removesuffix("s")]
                body |= {key: str(path.parent / body[key]) for key in _FILE_KEYS if body.get(key)}
                if plugin := body.get("exec"):
                    # lightkube refuses v1, whose reply it reads just as well.
                    plugin["apiVersion"] = "client.authentication.k8s.io/v1beta1"
                entries.append(entry)
    return KubeConfig.from_dict({**merged, "current-context": current})
