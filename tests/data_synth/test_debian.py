from dataclasses import replace

import pytest

from data_synth import debian
from debs import write_package
from ucr import InputError

FILES = {"usr/share/doc/a.html": b"a", "usr/share/doc/images/b.png": b"b", "usr/bin/program": b"c"}


@pytest.fixture
def snapshots(mirror, tmp_path, monkeypatch):
    """The folder of a local stand-in for the archive, on a system that has no apt."""
    monkeypatch.setattr(debian, "SNAPSHOTS", f"{mirror.url}/")
    monkeypatch.setattr(debian, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setenv("PATH", str(tmp_path))
    return mirror.folder


def test_a_package_is_downloaded_once_and_only_the_wanted_files_are_unpacked(snapshots, tmp_path):
    package = write_package(tmp_path, "manual", FILES)
    served = package.fetch(tmp_path).rename(snapshots / package.sha1)
    cached = package.fetch()
    cached.write_bytes(b"damaged")
    assert package.fetch().read_bytes() == served.read_bytes()
    served.unlink()
    package.unpack(["usr/share/doc/*"], out := tmp_path / "out")
    found = {path.relative_to(out).as_posix(): path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert found == {name: content for name, content in FILES.items() if "doc" in name}


def test_other_bytes_are_refused_and_not_kept(snapshots, tmp_path):
    package = write_package(tmp_path, "manual", FILES)
    with pytest.raises(InputError, match=r"cannot be downloaded .* save it as .*manual_1\.0\.deb"):
        package.fetch()
    (snapshots / package.sha1).write_bytes(b"a login page")
    with pytest.raises(InputError, match="gave another file"):
        package.fetch()
    assert not list((tmp_path / "cache/packages").iterdir())
    with pytest.raises(InputError, match=r"has no intact manual 1\.0; download http"):
        replace(package, sha256="0" * 64).fetch(tmp_path)
