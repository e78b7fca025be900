"""Store the files that a release wrote as text, and make real files of them again.

A stored file is the release's own, byte for byte, except for these placeholders:

| Placeholder | Stands for |
|---|---|
| `@TMP@`, `@SITE@`, `@EXT_SUFFIX@` and the like | What differs between runs and Pythons; also in a file's name. |
| `<module NAME>` | A compiled module. It is compiled anew, and its `answer` is STORED_ANSWER. |
| `<bytecode>` | A .pyc file in a journal, which is only ever moved. |
| `<sha256 of PATH>`, `<record of PATH>` | The hash of a file that has a placeholder: in hex, or as RECORD has it. |
| A file named `@EMPTY@` | Nothing. It makes git keep an empty folder. |
"""

import base64
import hashlib
import platform
import re
import subprocess
import sys
import sysconfig
import tempfile
from functools import lru_cache
from pathlib import Path

from support.projects import c_module

#: One folder for each release that is pinned.
RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/interface.json"))
#: No build of the given sources has it, so it tells a stored module from one that was built again.
STORED_ANSWER = 7
_EMPTY = "@EMPTY@"


def placeholders(tmp, env):
    """Their values for this run. Of two that overlap, the longer comes first."""
    python = "cp{}{}".format(*sys.version_info)
    return {
        "@SITE@": str(env.site),
        "@TMP@": str(tmp),
        "@EXT_SUFFIX@": sysconfig.get_config_var("EXT_SUFFIX"),
        "@CACHE_TAG@": sys.implementation.cache_tag,
        "@WHEEL_TAG@": f"{python}-{python}{sys.abiflags}-linux_{platform.machine()}",
        "@PYTHON_VERSION@": "{}.{}.{}".format(*sys.version_info),
    }


def files_in(folder):
    """Each file's content, by its relative path. Bytecode caches and the test environment's own .pth are left out."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != "inherited.pth")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if "__pycache__" not in path.parts}


def store(source, destination, values):
    """Copy the folder `source`, with placeholders for all that cannot be committed."""

    def general(text):
        for placeholder, value in values.items():
            text = text.replace(value, placeholder)
        return text

    real = {general(name): content for name, content in files_in(source).items()}
    texts = {name: general(_as_text(content)) for name, content in real.items()}
    done = set()
    while pending := [name for name in real if name not in done and texts[name].encode() != real[name]]:
        for name in pending:  # Replacing a hash changes a file, whose own hash must then be replaced too.
            for kind, digest in _HASHES.items():
                texts = {key: text.replace(digest(real[name]), f"<{kind} of {name}>") for key, text in texts.items()}
        done.update(pending)
    empty = (path for path in source.rglob("*") if path.is_dir() and not any(path.iterdir()))
    texts.update({f"{path.relative_to(source)}/{_EMPTY}": "" for path in empty})
    _write(destination, {name: text.encode() for name, text in texts.items()})


def restore(source, destination, values):
    """The reverse of `store`."""

    def specific(text):
        for placeholder, value in values.items():
            text = text.replace(placeholder, value)
        return text

    def content(name):
        module = re.fullmatch(r"<module (\w+)>", texts[name])
        if module:
            return compiled(module[1])
        return re.sub(r"<(\w+) of (.+?)>", lambda match: _HASHES[match[1]](content(match[2])), texts[name]).encode()

    texts = {specific(name): specific(data.decode()) for name, data in files_in(source).items()}
    assert texts, f"nothing is stored in {source}"
    _write(destination, {name: content(name) for name in texts})
    for marker in list(destination.rglob(_EMPTY)):
        marker.unlink()
    return destination


@lru_cache(maxsize=None)
def compiled(name):
    """The content of a module of this name, for the Python that runs the tests."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", "module.so"]
        subprocess.run(command, input=c_module(name, STORED_ANSWER), text=True, cwd=folder, check=True)
        return Path(folder, "module.so").read_bytes()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def _record(content):
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"sha256={digest},{len(content)}"


_HASHES = {"sha256": sha256, "record": _record}


def _as_text(content):
    if content.startswith(b"\x7fELF"):
        return "<module {}>".format(re.search(rb"PyInit_(\w+)", content)[1].decode())
    return "<bytecode>" if content[2:8] == b"\r\n\0\0\0\0" else content.decode()


def _write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
