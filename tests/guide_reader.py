"""Follows a guide of docs/guides/ as its reader would: every code block, in order, in one folder."""

import re
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import warm
from support import ROOT

GUIDES = ROOT / "docs/guides"
BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")
FILE_NAME = re.compile(r"# ([\w/]+\.\w+)\n")  # a block that begins so is saved, and not run
ASSIGNMENT = re.compile(r'[A-Z_]+=("[^"$`]*"|[\w/.-]*)( +#.*)?')
DECODES = re.compile("ucr parse|ucr inspect|eval .*model=")
TOOLS = ("cp", "mv", "curl")


@dataclass
class Reader:
    """Each key of `replace`, `add` and `instead` is a piece of the guide's text, and must occur in it."""

    folder: Path
    replace: dict = field(default_factory=dict)  # text, such as a large model's name, and its stand-in
    add: dict = field(default_factory=dict)  # arguments for the commands that contain the key
    instead: dict = field(default_factory=dict)  # functions that are given those commands' words to run
    printed: dict = field(default_factory=dict)  # by command or Python block

    def follow(self, name):
        blocks = BLOCK.findall((GUIDES / f"{name}.md").read_text())
        for key in (*self.replace, *self.add, *self.instead):
            assert any(key in code for _, code in blocks), f"{name}.md no longer has {key!r}"
        variables = []
        for language, code in blocks:
            if named := FILE_NAME.match(code):
                self._save(named[1], code)
            elif language == "python":
                self._save("block.py", code)
                self.printed[code] = self.run(["python", "block.py"])
            else:
                assert language == "sh", f"{name}.md has a block that is neither a file nor a command: {code}"
                for line in filter(None, code.replace("\\\n", "").splitlines()):
                    if ASSIGNMENT.fullmatch(line):
                        variables.append(line)
                    else:
                        self.printed[line] = self._run_line(line, variables)
        return self

    def output_of(self, piece):
        (found,) = [text for command, text in self.printed.items() if piece in command]
        return found

    def run(self, words):
        """Returns what the command printed."""
        if words[0] in TOOLS:
            done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=900)
            assert done.returncode == 0, done.stderr
            return done.stdout
        assert words[0] in ("ucr", "python"), f"cannot run {shlex.join(words)}; list it under `instead`"
        if words[0] == "python":
            words = words[2:] if words[1] == "-m" else words[1:]
        # Whether a page ends in doubt depends on the toy model's weights, so the tests check the results.
        codes = (0, 1) if DECODES.match(" ".join(words)) else 0
        done = warm.command(*words, cwd=self.folder, code=codes)
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    def _run_line(self, line, variables):
        script = self._replaced("\n".join([*variables, rf"printf '%s\0' {line}"]))
        expanded = subprocess.run(["bash", "-euc", script], cwd=self.folder, capture_output=True, text=True)
        assert expanded.returncode == 0 and expanded.stdout.endswith("\0"), f"{line}: {expanded.stderr}"
        words = expanded.stdout.split("\0")[:-1]
        words += [word for key, added in self.add.items() if key in line for word in shlex.split(added)]
        return next((run for key, run in self.instead.items() if key in line), self.run)(words)

    def _save(self, name, code):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self._replaced(code))

    def _replaced(self, text):
        """In one pass, since a stand-in's path may itself contain a key."""
        if not self.replace:
            return text
        return re.sub("|".join(map(re.escape, self.replace)), lambda x: str(self.replace[x[0]]), text)
