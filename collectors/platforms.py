"""Where each platform keeps kubelet's settings. platforms.yaml explains the fields."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from numafit.collectors.host import Host

DEFAULT_ROOT = "/var/lib/kubelet"


class Platform(Struct, frozen=True, rename="camel"):
    signs: tuple[str, ...] = ()
    root: str = DEFAULT_ROOT
    config: tuple[str, ...] = ()
    drop_ins: str | None = None
    flags: tuple[str, ...] = ()
    arguments: str = ""
    variables: dict[str, str] = {}
    rancher: str | None = None


@cache
def platforms() -> dict[str, Platform]:
    """The chart's own table: the file beside this one is a link to it."""
    table = Path(__file__).with_name("platforms.yaml").read_bytes()
    return msgspec.yaml.decode(table, type=dict[str, Platform])


def platform_of(host: Host) -> Platform:
    for platform in platforms().values():
        if any(host.exists(host.resolve(sign)) for sign in platform.signs):
            return platform
    return platforms()["kubeadm"]


def usual_roots() -> list[str]:
    return list(dict.fromkeys([DEFAULT_ROOT, *(entry.root for entry in platforms().values())]))
