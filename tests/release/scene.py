"""The surroundings in which a release wrote its files, and in which the tests hand them to today's code."""

import contextlib
import os
import sys
import zipfile
from unittest import mock

from release.stored import files_in, placeholders, restore
from support import fakes
from support.environments import Environment
from support.projects import git, write
from support.server import serve

#: The command behind the stored install of `kit`, and the variable that it inherited from the shell.
KIT_COMMAND = [
    *("install", "kit", "--extra", "--env", "KIT_ANSWER=20", "--build-option=--doubled"),
    *("--expect", "kit.two", "--arch", "8.0;9.0+PTX", "--stock"),
]
KIT_SHELL = {"KIT_OFFSET": "1"}
#: Any other variable, such as CFLAGS or a proxy, would make the result depend on the machine.
_KEPT_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "LD_LIBRARY_PATH", "PYTEST_CURRENT_TEST")
#: The commit in a stored lock depends on these.
_SIGNATURE = {"NAME": "test", "EMAIL": "test@example.invalid", "DATE": "2020-01-01T00:00:00Z"}
_TOOLKIT_HEADERS = ("cuda_runtime_api.h", "cusparse.h", "cublas_v2.h", "cusolverDn.h")


class Scene:
    """A temporary folder with a release's given files, an empty environment, and a package index on loopback."""

    def __init__(self, release, tmp, env, index):
        self.release, self.tmp, self.env, self.index = release, tmp, env, index
        self.values = placeholders(tmp, env)
        restore(release / "given", tmp, self.values)

    def restore(self, name, destination, **values):
        """Put what the release wrote as `name` into `destination`. Keywords fill further placeholders."""
        more = {f"@{key}@": value for key, value in values.items()}
        return restore(self.release / "written" / name, destination, {**self.values, **more})

    def add_torch(self, cuda="13.7"):
        """A stand-in for torch, and for ninja and the toolkit that go with it. No machine has a CUDA 13.7."""
        fakes.vendor_torch(self.env.site, "2.9.0", cuda)
        write(self.env.site, {"torch/__init__.py": "def manual_seed(seed): pass\n"})
        write(self.env.site, {"torch/lib/libc10.so": "14SourceLocationENSt7__cxx11"})  # It shows the C++ ABI.
        write(self.env.folder, {"bin/ninja": ""}).joinpath("bin/ninja").chmod(0o755)
        write(fakes.toolkit(self.tmp / "cuda", "13.7"), {f"include/{name}": "" for name in _TOOLKIT_HEADERS})

    def publish_upstream(self):
        """The sources that app/pyproject.toml names, with the same commit and the same hashes every time."""
        upstream = self.tmp / "upstream"
        self.commit(upstream / "cloned", "stable")
        self.publish(upstream / "indexed", "1.0")
        zipped(upstream / "zipped", upstream / "zipped-1.0.zip", "zipped-1.0/")

    def publish(self, source, version):
        name = f"{source.name}-{version}"
        zipped(source, self.index.root / "simple" / source.name / f"{name}.zip", f"{name}/")

    def commit(self, folder, *branches):
        """Commit all of `folder`, and move the branches there."""
        git(folder, "init", "-q")
        git(folder, "add", "-A")
        git(folder, "commit", "-qm", "change")
        for branch in branches:
            git(folder, "branch", "-f", branch)


@contextlib.contextmanager
def scene_for(release, tmp):
    """While it lasts, commands run in `tmp`, see nothing of the user's settings, and download only from loopback."""
    env = Environment(tmp / "env", "pip", "setuptools", "wheel", python=sys.executable)
    with contextlib.ExitStack() as stack:
        index = stack.enter_context(serve(tmp / "www"))
        stack.callback(index.shutdown)
        variables = {
            **{name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ},
            "CUDA_VISIBLE_DEVICES": "",
            "EXTINSTALL_CACHE_DIR": str(tmp / "cache"),
            "EXTINSTALL_CONDA_CHANNEL": f"{index.url}/conda",
            "EXTINSTALL_CUDA_SEARCH": str(tmp / "cuda"),
            "EXTINSTALL_OBJECT_CACHE": "off",
            **{f"GIT_{role}_{key}": text for role in ("AUTHOR", "COMMITTER") for key, text in _SIGNATURE.items()},
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_DEFAULT_HASH": "sha1",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_INDEX_URL": f"{index.url}/simple",
            "XDG_CONFIG_HOME": str(tmp / "config"),
        }
        stack.enter_context(mock.patch.dict(os.environ, variables, clear=True))
        stack.callback(os.chdir, os.getcwd())
        os.chdir(tmp)
        yield Scene(release, tmp, env, index)


def zipped(folder, destination, top=""):
    """Without compression or times, so that its hash depends on the files alone."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(destination, "w") as archive:
        for name, content in sorted(files_in(folder).items()):
            member = zipfile.ZipInfo(top + name, (2020, 1, 1, 0, 0, 0))
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content)
    return destination
