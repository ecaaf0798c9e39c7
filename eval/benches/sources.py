"""Locate and download the published benchmarks. Their terms allow research use only."""

import zipfile
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from eval.cache import cache_folder
from ucr.downloads import download
from ucr.errors import InputError
from ucr.store.files import make_folder

_BY_HAND = "or download it yourself and give bench.ground_truth=FILE"


@dataclass(frozen=True, kw_only=True)
class BenchSource(ABC):
    title: str
    profile: str
    file: str
    sha256: str | None  # of that file, as others report it
    other_images: str | None = None  # how to get those that `fetch_images` cannot

    @abstractmethod
    def ground_truth(self) -> Path: ...

    @abstractmethod
    def fetch_images(self) -> None:
        """Download the page images into `images/`, beside the ground truth."""


@dataclass(frozen=True, kw_only=True)
class HubSource(BenchSource):
    repo: str
    revision: str

    def ground_truth(self) -> Path:
        """Return the ground truth file, asking the hub only if it is not cached."""
        from huggingface_hub import hf_hub_download

        with suppress(OSError, ValueError):
            found = hf_hub_download(
                self.repo, self.file, repo_type="dataset", revision=self.revision, local_files_only=True
            )
            return Path(found)
        return download_data_set(self.repo, self.revision, self.file) / self.file

    def fetch_images(self) -> None:
        download_data_set(self.repo, self.revision, self.file, "images/*")


def download_data_set(repo: str, revision: str, *patterns: str) -> Path:
    """Download the files that match the patterns, and return their folder in the hub's cache."""
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=[*patterns])
        )
    except Exception as error:  # the hub passes on its HTTP client's errors, which share no other base
        raise InputError(
            f"the data set {repo} cannot be downloaded ({type(error).__name__}); "
            f"check the connection and your access (`hf auth login`), {_BY_HAND}"
        ) from None


@dataclass(frozen=True, kw_only=True)
class WebSource(BenchSource):
    url: str
    images_url: str  # a zip file

    def ground_truth(self) -> Path:
        return download(self.url, cache_folder(self.profile) / self.file, _BY_HAND)

    def fetch_images(self) -> None:
        folder = cache_folder(self.profile)
        if (folder / "images").is_dir():
            return
        archive = download(self.images_url, folder / "images.zip", _BY_HAND)
        try:
            with zipfile.ZipFile(archive) as files, TemporaryDirectory(dir=folder) as scratch:
                partial = Path(scratch, "images")
                for member in files.infolist():
                    if not member.is_dir():
                        member.filename = "/".join(member.filename.split("/")[-2:])  # <document>/<page>
                        files.extract(member, partial)
                make_folder(partial).rename(folder / "images")
        except zipfile.BadZipFile:
            raise InputError(f"{self.images_url} gave no whole zip file; try again, {_BY_HAND}") from None
        finally:
            archive.unlink()


SOURCES: dict[str, BenchSource] = {
    "omnidocbench v1.6": HubSource(
        title="OmniDocBench v1.6",
        profile="v1.6",
        file="OmniDocBench.json",
        sha256="a45cd84b04ad8b793e775089640e6b681209abea33ead54c1828ddca35fae496",
        repo="opendatalab/OmniDocBench",
        revision="aa1ee96d106dbe53d0ae59474d75c6e6d9b53fec",
    ),
    "omnidocbench v1.5": HubSource(
        title="OmniDocBench v1.5",
        profile="v1.5",
        file="OmniDocBench.json",
        sha256=None,
        repo="opendatalab/OmniDocBench",
        revision="91fe284bbfacfa687959ae3eb00846ca852aa907",  # of the branch v1_5
    ),
    "mpdocbench": WebSource(
        title="MPDocBench",
        profile="mpdocbench",
        file="MPDocBench.json",
        sha256="0a579dca6cf875a41fdab0975efee6d4e0fea999e0fa6c3ca95ad08b948f40df",
        url="https://raw.githubusercontent.com/Tongyi-Zhiwen/Qwen-Doc/"
        "4e5aee32280febb7b0844237ba087f837e3c8905/MPDocBench/MPDocBench.json",
        images_url="https://www.modelscope.cn/datasets/zhoubb/MPDocBench/resolve/master/MPDocBench_data.zip",
        other_images="MPDocBench's archive lacks 11 slide decks: ask for access to the data set "
        "NTT-hil-insight/SlideVQA on Hugging Face, and fetch them with "
        "MPDocBench/tools/download_data_from_slidevqa.py of github.com/Tongyi-Zhiwen/Qwen-Doc",
    ),
    "marathondocbench": HubSource(
        title="MarathonDocBench",
        profile="marathon",
        file="MarathonDocBench.json",
        sha256="7db0e659c76661ce87d4e1b3d47e010edbd48adfb446e3e2ee37260c60adf51c",
        repo="baidu/MarathonDocBench",
        revision="fa05fccbe82ee6ec628006a1d58bb153954c3ee3",
    ),
}
