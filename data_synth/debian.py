"""Fetch files from Debian's packages, on any system. Nothing is installed, and no package script runs."""

import logging
import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import BinaryIO

from platformdirs import user_cache_path

from ucr.downloads import download
from ucr.errors import InputError
from ucr.store.files import digest_files, make_folder, replace_file

log = logging.getLogger(__name__)

# Mirrors drop a version when its release ends. This archive keeps every file, under its SHA-1.
SNAPSHOTS = "https://snapshot.debian.org/file/"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha1: str  # its address among the snapshots
    sha256: str

    def fetch(self, local: Path | None = None) -> Path:
        """Return the checked .deb file. It is taken from the folder `local`, or else downloaded once."""
        folder = local or user_cache_path("ucr") / "packages"
        if found := self._find_in(folder):
            return found
        url, path = SNAPSHOTS + self.sha1, folder / f"{self.name}_{self.version}.deb"
        if local:
            raise InputError(f"{local} has no intact {self.name} {self.version}; download {url} as {path}")
        with TemporaryDirectory(dir=make_folder(folder)) as scratch:
            fetched = self._from_mirror(Path(scratch)) or download(
                url, Path(scratch, path.name), f"run `apt-get update` on Debian 12, or save it as {path}"
            )
            if digest_files([fetched]) != self.sha256:
                raise InputError(f"{url} gave another file than {self.name} {self.version}; try again")
            return fetched.replace(path)

    def unpack(self, patterns: Sequence[str], target: Path, local: Path | None = None) -> None:
        """Write the files whose paths match a pattern under `target`. A * matches slashes too."""
        with self.fetch(local).open("rb") as file:
            _seek_data(file)
            with tarfile.open(fileobj=file, mode="r|*", bufsize=1 << 16) as archive:
                for member in archive:
                    path = PurePosixPath(member.name)
                    if any(fnmatchcase(str(path), x) for x in patterns) and member.isfile():
                        content = archive.extractfile(member)
                        assert content
                        with replace_file(target / path) as partial:
                            partial.write_bytes(content.read())

    def _find_in(self, folder: Path) -> Path | None:
        named = sorted(folder.glob(f"{self.name}_*.deb"))
        return next((path for path in named if digest_files([path]) == self.sha256), None)

    def _from_mirror(self, folder: Path) -> Path | None:
        """Download from the system's mirror, which beats the snapshots and may be the only one in reach."""
        if not shutil.which("apt-get"):
            return None
        log.info("downloading %s with apt-get", self.name)
        command = ["apt-get", "download", f"{self.name}={self.version}"]
        subprocess.run(command, cwd=folder, capture_output=True, check=False)
        return self._find_in(folder)


def _seek_data(file: BinaryIO) -> None:
    """Seek to a package's data.tar. A package is an ar archive, whose members have 60-byte headers."""
    file.seek(len("!<arch>\n"))
    while not (header := file.read(60)).startswith(b"data.tar"):
        size = int(header[48:58])
        file.seek(size + size % 2, 1)
