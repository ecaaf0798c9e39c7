"""Fetch the outside test files that have a public source, and check each against its SHA-256.

A file appears only when it is whole and right. Run this again to fetch those that are still missing.
"""

import argparse
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import yaml

from data_synth.debian import Package
from ucr.downloads import download
from ucr.errors import InputError
from ucr.store.files import digest_files, make_folder

ROOT = Path(__file__).resolve().parent.parent
LISTING, FOLDER = ROOT / "tests/data/outside.yaml", ROOT / "tests/data/outside"


@dataclass(frozen=True)
class Source:
    """Where a file comes from: a `url`, or a `path` in a Debian `package`."""

    sha256: str
    url: str = ""
    package: Mapping[str, str] | None = None
    path: str = ""

    def fetch(self, target: Path) -> None:
        if not self.package:
            download(self.url, target, f"or save it as {target}", self.sha256)
            return
        with TemporaryDirectory(dir=make_folder(target.parent)) as scratch:
            Package(**self.package).unpack([self.path], Path(scratch))
            if not self.is_at(unpacked := Path(scratch, self.path)):
                raise InputError(f"{self.package['name']} has no {self.path} with the SHA-256 {self.sha256}")
            unpacked.replace(target)

    def is_at(self, path: Path) -> bool:
        return path.is_file() and digest_files([path]) == self.sha256


def read_listing() -> tuple[dict[str, Source], dict[str, str]]:
    """Return each file's source, and for the paths that have none, the reason."""
    listing = yaml.safe_load(LISTING.read_text(encoding="utf-8"))
    sources = {name: Source(**fields) for name, fields in listing["files"].items()}
    for folder, fields in listing["folders"].items():
        for name, sha256 in fields["sha256"].items():
            sources[f"{folder}/{name}"] = Source(sha256, f"{fields['url']}/{quote(name)}")
    return sources, listing["no_source"]


def fetch_all(sources: Mapping[str, Source], folder: Path) -> dict[str, str]:
    """Fetch each file that is missing or damaged. Return the errors by file name."""
    errors = {}
    for name, source in sources.items():
        try:
            if not source.is_at(folder / name):
                source.fetch(folder / name)
        except InputError as error:
            errors[name] = str(error)
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mirror", metavar="URL", help="take every file from a served copy of the folder")
    mirror = parser.parse_args().mirror
    if mirror and not mirror.startswith(("http://", "https://")):
        parser.error(f"--mirror {mirror}: give a URL that starts with http:// or https://")

    sources, no_source = read_listing()
    if mirror:
        sources = {
            name: Source(source.sha256, f"{mirror.rstrip('/')}/{quote(name)}")
            for name, source in sources.items()
        }
    errors = fetch_all(sources, FOLDER)

    print("These have no public source, so their tests will skip:")
    for name, reason in no_source.items():
        print(f"  {name}: {reason}")
    print(f"{len(sources) - len(errors)} of the other {len(sources)} files are in {FOLDER}.")
    print(f"They keep their licences, which {LISTING.name} names. Some are for non-commercial research only.")
    for name, error in errors.items():
        print(f"error: {name}: {error}", file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
