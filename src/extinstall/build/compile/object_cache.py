"""Find, fetch and start the object cache: ccache, or sccache if the user has set up one of its stores."""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping

from extinstall._util import process
from extinstall._util.files import atomic_path, text_or_empty
from extinstall._util.hashing import key_of
from extinstall._util.locking import locked_entry
from extinstall._util.process import Variables
from extinstall._util.storage import cache_dir, mark_used, size_limit
from extinstall.build.compile.call import Call
from extinstall.build.compile.header_names import HeaderNames
from extinstall.build.compile.portable import PortablePaths
from extinstall.reporting import Finding, Reporter, StepFailed, UsageError
from extinstall.toolchain.conda import Conda

_VARIABLE = "EXTINSTALL_OBJECT_CACHE"
_SCCACHE_STORES = ("BUCKET", "DIR", "CONF", "REDIS", "MEMCACHED", "GCS_BUCKET", "AZURE", "WEBDAV", "GHA", "OSS_BUCKET")
#: Seconds before a failed download is tried again, so that a machine with no network does not wait in every build.
_RETRY_AFTER = 24 * 3600
_STARTUP_SECONDS = 15
#: Object caches do not know nvcc's long flag names, and with -MMD they would miss a change in a system header.
_CACHEABLE_FLAGS = {"-MMD": "-MD", "--generate-dependencies-with-compile": "-MD", "--dependency-output": "-MF"}


@dataclass(frozen=True)
class Compilers:
    """What ccache cannot tell from a command, since our scripts hide the compilers."""

    #: Keys for all that shapes a compile apart from its command and its headers. nvcc depends on both.
    host: str
    toolkit: str
    cxx_is_gcc: bool = True
    nvcc_host_is_gcc: bool = True
    #: A key for the models of the CPU and the GPUs, which flags such as `-march=native` stand for.
    processors: str = ""


@dataclass(frozen=True)
class ObjectCache:
    program: Path
    variables: Variables
    compilers: Compilers
    paths: PortablePaths
    header_names: HeaderNames

    def command_for(self, call: Call, environ: Mapping[str, str]) -> tuple[list[str], Variables]:
        """The command and the variables that compile `call` through the cache."""
        arguments = [_CACHEABLE_FLAGS.get(word, word) for word in self.paths.rewritten(call.arguments, call.folder)]
        is_gcc = self.compilers.nvcc_host_is_gcc if call.is_nvcc else self.compilers.cxx_is_gcc
        if is_gcc and any(call.values("-isystem", "-idirafter")):
            # GCC would resolve the links, and ccache would from then on check the headers of this environment.
            arguments += [*(["-Xcompiler"] if call.is_nvcc else []), "-fno-canonical-system-headers"]
        whole = call.spelled_out(environ)
        processors = [self.compilers.processors] if any(word.endswith("native") for word in whole.arguments) else []
        key = key_of(self.compilers.host, self.compilers.toolkit if call.is_nvcc else "", *processors)
        variables = {
            "SCCACHE_C_CUSTOM_CACHE_BUSTER": key,  # It needs no header names, since it runs the preprocessor.
            "CCACHE_COMPILERCHECK": f"string:{key}-{self.header_names.digest(whole)}",
            "CCACHE_CEILING_DIRS": str(call.folder),  # Its search for settings in the folders above would be an input.
            "CCACHE_STATSLOG": str(self.paths.work / f"ccache-{uuid.uuid4().hex}.log"),
        }
        return [str(self.program), *call.program, *arguments], {**self.variables, **variables}

    def header_scan(self, call: Call) -> list[str] | None:
        """A command that shows the observer which headers `call` reads, if needed: sccache drops LD_PRELOAD."""
        if self.program.name != "sccache":
            return None
        words = [_CACHEABLE_FLAGS.get(word, word) for word in call.arguments]
        outputs = ("-o", "-MF", "-MT")
        kept = (
            x for before, x in zip(("", *words), words) if before not in outputs and x not in (*outputs, "-c", "-MD")
        )
        return [*call.program, *kept, "-M", "-o", str(self.paths.work / f"headers-{uuid.uuid4().hex}.d")]

    def was_hit(self, variables: Variables, seconds: float, expected: float) -> bool:
        """Whether the command with these variables ran no compiler. Only ccache 4.4 and up say; else the time tells."""
        counted = text_or_empty(Path(variables["CCACHE_STATSLOG"] or ""))
        return "_cache_hit\n" in counted if counted else seconds < expected / 4


def find_object_cache(conda: Conda) -> Path | None:
    """The ccache or sccache program, fetched if it is not on PATH. None if it is turned off or cannot be had."""
    shared = any(name.startswith(tuple(f"SCCACHE_{store}" for store in _SCCACHE_STORES)) for name in os.environ)
    name = os.environ.get(_VARIABLE) or ("sccache" if shared else "ccache")
    if name not in ("ccache", "sccache", "off"):
        raise UsageError("bad-usage", f"{_VARIABLE} is '{name}'.", "Set it to ccache, sccache or off.")
    try:
        return None if name == "off" else Path(shutil.which(name) or _fetched(name, conda))
    except StepFailed as failure:
        message = f"{name} could not be had, so a later build will compile every file again."
        fix = f"Install {name}, or set {_VARIABLE}=off."
        conda.index.reporter.finding(Finding("cache-unusable", message, fix, (failure.finding.message,), "note"))
        return None


@contextlib.contextmanager
def started(program: Path | None, work: Path, reporter: Reporter) -> Iterator[Variables | None]:
    """Set the cache up for a build. Yields the variables of all its commands, or None if there is no cache."""
    if program is None:
        yield None
    elif program.name == "ccache":
        yield _ccache_variables()
    else:
        with _sccache(program, work, reporter) as variables:
            yield variables


def _ccache_variables() -> Variables:
    variables = {
        "CCACHE_NODIRECT": None,  # The observer sets it for a ccache that is not ours.
        "CCACHE_BASEDIR": "",  # It would resolve our links.
        "CCACHE_DEPEND": "1",  # A miss then costs no extra pass over the headers.
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",  # The source has only just been copied.
    }
    if "CCACHE_DIR" not in os.environ:
        variables.update(CCACHE_DIR=str(cache_dir("objects") / "ccache"), CCACHE_MAXSIZE=f"{size_limit() // 4096}Ki")
    return variables


@contextlib.contextmanager
def _sccache(program: Path, work: Path, reporter: Reporter) -> Iterator[Variables | None]:
    """Run a private sccache server until the build ends, since the server is what runs the compilers."""
    socket = work / "sccache"
    variables = {"SCCACHE_SERVER_UDS": str(socket)}
    if "SCCACHE_DIR" not in os.environ:
        variables["SCCACHE_DIR"] = str(cache_dir("objects") / "sccache")
    serve = {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1", "SCCACHE_IDLE_TIMEOUT": "0"}
    socket.unlink(missing_ok=True)
    with process.in_background([program], env={**variables, **serve}) as server:
        deadline = time.monotonic() + _STARTUP_SECONDS
        while not socket.exists() and server.is_running() and time.monotonic() < deadline:
            time.sleep(0.05)
        if socket.exists() and server.is_running():
            yield variables
            process.run([program, "--stop-server"], env=variables, timeout=60)  # It first finishes its uploads.
            return
        evidence = server.wait(0).tail(4)
    message = "sccache did not start, so this build uses no object cache."
    reporter.finding(Finding("cache-unusable", message, "Check its store and its settings.", evidence, "warning"))
    yield None


def _fetched(name: str, conda: Conda) -> Path:
    folder = cache_dir("tools") / f"{name}-{platform.machine()}"
    failed = folder.with_name(f"{folder.name}.failed")
    with locked_entry(folder, conda.index.reporter):
        if not folder.is_dir():
            if conda.index.offline:
                raise StepFailed("fetch-failed", "It is not in the cache, and --offline forbids fetching it.")
            if failed.exists() and time.time() - failed.stat().st_mtime < _RETRY_AFTER:
                raise StepFailed("fetch-failed", "Its download failed, and is not retried for a day.")
            conda.index.reporter.step(f"Fetching {name} from conda-forge")
            try:
                files = [conda.index.download(item, conda.work / item.name) for item in conda.solve([name])]
            except StepFailed:
                failed.touch()
                raise
            with atomic_path(folder) as fresh:
                conda.extract(files, fresh)
    return mark_used(folder) / "bin" / name
