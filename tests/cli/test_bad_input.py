import gzip
import io
import subprocess
import sys
import tarfile

import pytest

from numafit.collectors import archive
from numafit.collectors.documents import parse_documents
from numafit.errors import InputError
from tests.support.inputs import CAPTURES, capture

XML = CAPTURES / "v2-systemd-t0/lstopo.xml"
ONLINE = "sys/devices/system/cpu/online"


def tar(entries):
    """Bytes are a file's content, and text is a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as out:
        for name, content in entries:
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            out.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def huge_entry():
    entry = tarfile.TarInfo("big")
    entry.size = 1 << 32
    return gzip.compress(entry.tobuf() + bytes(4096))


BAD_FILES = {
    "empty": (b"", "empty"),
    "binary": (b"\x89PNG\r\n\x1a\n\0\0\0", "not a text file"),
    "prose": (b"hello", "not hwloc XML"),
    "other XML": (b"<html></html>", "<html>"),
    "other JSON": (b'{"a": 1}', "no topology"),
    "cut XML": (XML.read_bytes()[:3000], "cut short"),
    "future XML": (b'<topology version="9.0"/>', "format 9.0"),
    "entities": (b'<!DOCTYPE t [<!ENTITY x SYSTEM "secret">]><topology>&x;</topology>', "entities"),
    "deep XML": (b"<topology>" + b"<object>" * 5000, "depth"),
    "cut archive": (capture("v1-systemd").read_bytes()[:9000], "cut"),
    "archive cut between entries": (tar([(ONLINE, b"0"), ("b", b"0")])[:1024], "cut"),
    "gzip of text": (gzip.compress(b"hello"), "not a tar archive"),
    "other archive": (tar([("notes", b"hi")]), "not a host root"),
    "escaping name": (tar([(ONLINE, b"0"), ("../out", b"x")]), "outside"),
    "deep archive": (tar([("a/" * 100 + "b", b"")]), "limit of 64"),
    "huge archive": (huge_entry(), "limit of 512MiB"),
    "bad CPU list": (tar([(ONLINE, b"zero")]), "not a CPU list"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_bad_file(numafit, tmp_path, case):
    content, cause = BAD_FILES[case]
    path = tmp_path / "input"
    path.write_bytes(content)
    line = numafit("inspect", path).refusal
    assert str(path) in line
    assert cause in line.replace(str(path), "")


def test_missing_and_foreign_places(numafit, tmp_path):
    assert "No such file" in numafit("inspect", tmp_path / "none").refusal
    assert "no CPUs" in numafit("inspect", tmp_path).refusal
    assert "no CPUs" in numafit("agent", "--host-root", tmp_path).refusal
    assert "cannot write" in numafit("inspect", XML, "--svg", tmp_path / "no/map.svg").refusal


@pytest.mark.parametrize(
    ("cpus", "cause"),
    [
        ("30-40", "no CPU 32-40"),
        ("3-1", "backwards"),
        ("a", "not a CPU list"),
        ("", "empty"),
        ("0-999999999", "limit"),
    ],
)
def test_bad_cpus(numafit, cpus, cause):
    assert cause in numafit("score", XML, cpus).refusal


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_the_way_a_file_is_saved_changes_nothing(numafit, tmp_path, encoding):
    path = tmp_path / "machine.tar.gz"
    path.write_bytes(XML.read_text().replace("\n", "\r\n").encode(encoding))
    assert numafit("score", path, " 6 - 9, 12 ").out == numafit("score", XML, "6-9,12").out


def test_links_in_an_archive_stay_inside_it(numafit, tmp_path):
    (tmp_path / "secret").write_text("outside")
    for target in (
        f"{tmp_path}/secret",
        "../" * 20 + f"{tmp_path}/secret",
        f"up/../../..{tmp_path}/secret",
    ):
        entries = [
            (ONLINE, b"0-1"),
            ("proc/sys/kernel/up", "../../.."),
            ("proc/sys/kernel/hostname", target),
            ("door", str(tmp_path)),
            ("door/planted", b"x"),
        ]
        (tmp_path / "a.tar").write_bytes(tar(entries))
        assert numafit("inspect", tmp_path / "a.tar", "--json").json["name"] is None
        assert not (tmp_path / "planted").exists()


def test_too_many_entries(numafit, monkeypatch):
    monkeypatch.setattr(archive, "MAX_ENTRIES", 10)
    assert "limit of 10 entries" in numafit("inspect", capture("v1-systemd")).refusal


def test_yaml_that_would_never_end():
    doubling = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 40}]\n" for n in range(9))
    for text in (f"k0: &k0 [1]\n{doubling}", "[" * 5000, "&a [*a]"):
        with pytest.raises(InputError, match="limit"):
            parse_documents(text, "x")


def test_a_name_that_is_markup_stays_text(numafit, tree, tmp_path):
    tree.kubelet().add_pod("<b>[red]\x1b[2J&", "4-7")
    assert (
        "<b>[red]\N{REPLACEMENT CHARACTER}[2J&"
        in numafit("inspect", tree.root, "--svg", tmp_path / "m").out
    )
    assert "&lt;b&gt;" in (tmp_path / "m").read_text()


def test_an_ascii_locale(tree):
    tree.kubelet().add_pod("zoë", "4-7")
    plain = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "numafit", "inspect", tree.root]
    assert "zoë".encode() in subprocess.check_output(command, env=plain)
