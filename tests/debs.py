"""Small Debian packages."""

import io
import tarfile
from hashlib import sha1, sha256

from data_synth.debian import Package


def write_package(folder, name, files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:xz") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(f"./{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    deb = b"!<arch>\n"
    members = {"debian-binary": b"2.0\n", "control.tar.xz": b"odd", "data.tar.xz": data.getvalue()}
    for member, content in members.items():
        deb += f"{member:48}{len(content):<10}`\n".encode() + content + b"\n" * (len(content) % 2)
    (folder / f"{name}_1.0_all.deb").write_bytes(deb)
    return Package(name, "1.0", sha1(deb).hexdigest(), sha256(deb).hexdigest())
