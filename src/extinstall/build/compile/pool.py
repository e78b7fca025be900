"""One job pool for all the compilers of a build. Its clients are the scripts launcher.py and nvcc_passes.py."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import socketserver
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable, Collection, Iterator, Mapping, Sequence

from extinstall._util import process
from extinstall.build.compile.attempts import Attempt, Tuning
from extinstall.build.compile.call import Call
from extinstall.build.compile.porter import Porter
from extinstall.build.compile.slots import FileSlots, Slots
from extinstall.build.compile.times import CompileTimes, Job
from extinstall.model.ports import Rule, names_of

_KILLED = re.compile(
    r"^(\S+: (fatal|internal compiler) error: Killed|nvcc error +: .* signal 9\b|(sh: .*)?Killed$"
    r"|virtual memory exhausted|cc1\w*: out of memory|LLVM ERROR: out of memory| +what\(\): +std::bad_alloc)",
    re.M,
)
#: Sends an order to the launcher, and returns its answer.
Exchange = Callable[[Mapping[str, Any]], Mapping[str, Any]]


@dataclass
class Tally:
    """What happened to the files of one build."""

    #: Some file was compiled with trimmed headers.
    trimmed: bool = False
    #: Files that compiled only with upstream's own command, or for which a speed-up itself failed.
    fell_back: list[str] = field(default_factory=list)
    #: Files whose compiler was killed, and ran again with fewer jobs.
    starved: list[str] = field(default_factory=list)
    #: The porting rules that some file compiled with.
    ports: list[Rule] = field(default_factory=list)
    #: Those that a file had, and failed all the same.
    failed_ports: list[Rule] = field(default_factory=list)
    #: The folders in which a header could have been sought unobserved, since the object cache answered.
    include_folders: Collection[Path] = ()
    #: Given the declared sources and how many of them are not compiled yet, the seconds that those will take, if known.
    seconds_left: Callable[[Sequence[str], int], float | None] = lambda sources, unfinished: None


class Pool:
    def __init__(
        self, jobs: int, tuning: Tuning, times: CompileTimes, porter: Porter, stop_at_failure: bool = False
    ) -> None:
        """`stop_at_failure` is for a build that has started all its files at once, where ninja cannot stop them."""
        self.slots, self.tuning, self.times, self.porter = Slots(jobs), tuning, times, porter
        self.tally = Tally(
            include_folders=tuning.objects.header_names.folders.keys() if tuning.objects else (),
            seconds_left=lambda sources, unfinished: times.seconds_left(sources, unfinished, self.slots.limit),
        )
        self._stop_at_failure, self._failed = stop_at_failure, False
        #: The slots of the latest attempt at each file that has had one, by EXTINSTALL_JOB.
        self._begun: dict[str, FileSlots] = {}

    @contextlib.contextmanager
    def serving(self, socket: Path) -> Iterator[None]:
        """Answer launchers on a Unix socket, each in a thread, until the block ends."""
        pool = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                with contextlib.suppress(OSError, json.JSONDecodeError):  # The build was stopped.
                    asked = json.loads(self.rfile.readline())
                    if "pass_of" in asked:
                        return self.hold_slot(asked["pass_of"])
                    words = tuple(asked["program"]), tuple(asked["arguments"])
                    call = Call(*words, Path(asked["folder"]), asked["name"] == "nvcc")
                    self.wfile.write(json.dumps(pool.compile(call, self.exchange)).encode() + b"\n")

            def hold_slot(self, key: str) -> None:
                """Give one of nvcc's passes a slot, until it closes the connection."""
                slots = pool._begun[key]
                with slots.for_a_pass() as slot:
                    self.wfile.write(b"\n")
                    # A failure may stop the build or lower the job limit, so no other file gets this slot until then.
                    if self.rfile.read() != b"succeeded":
                        slots.keep(slot)

            def exchange(self, order: Mapping[str, Any]) -> Any:
                self.wfile.write(json.dumps(order).encode() + b"\n")
                return json.loads(self.rfile.readline())

        class Server(socketserver.ThreadingUnixStreamServer):
            daemon_threads, request_queue_size = True, 256

        folder = os.open(socket.parent, os.O_PATH)  # A socket's own path may have only 107 bytes.
        try:
            server = Server(f"/proc/self/fd/{folder}/{socket.name}", Handler)
        finally:
            os.close(folder)
        with server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()
                socket.unlink()

    def compile(self, call: Call, exchange: Exchange) -> Mapping[str, Any]:
        """Have the launcher try each attempt in a slot. Returns its last order: what to print, and its exit code."""
        attempts, guess = self._attempts(call, self.porter.everywhere)
        job = self.times.add(call.source, guess)
        try:
            return self._try_each(attempts, call, job, exchange)
        finally:
            job.has_ended = True

    def _try_each(self, attempts: list[Attempt], call: Call, job: Job, exchange: Exchange) -> Mapping[str, Any]:
        ports, objects, key = list(self.porter.everywhere), self.tuning.objects, str(id(job))
        name, notes, fell_back = call.source.name if call.source else "a file", "", False
        while True:
            is_retry, self._begun[key] = key in self._begun, FileSlots(self.slots, job)
            with self._begun[key].for_the_attempt(is_retry) as limit:
                if self._failed:
                    return {"say": "extinstall: not compiled, since another file failed\n", "exit": 1}
                attempt = attempts[0]
                env = {**attempt.env, "EXTINSTALL_JOB": key}
                outcome = exchange({"run": list(attempt.command), "folder": str(attempt.folder), "env": env})
                code, said, seconds = outcome["code"], outcome["said"], job.seconds_so_far
                said = objects.paths.with_real_paths(said, call.folder) if objects else said
                if code == 0:
                    if attempt.header_scan:
                        exchange({"run": list(attempt.header_scan), "folder": str(attempt.folder), "env": {}})
                    break
                if _was_killed(outcome) and limit > 1:
                    self.tally.starved.append(name)
                    notes += f"extinstall: {name} is tried again, with {self.slots.halve(limit)} jobs at most\n"
                elif not attempt.trimmed and (more := self.porter.for_file(call, said, ports)):
                    notes += f"extinstall: {name} is tried again, with the port {names_of(more)}\n"
                    ports += more
                    attempts, fell_back = self._attempts(call, ports)[0], False
                elif len(attempts) > 1 and not _was_killed(outcome):
                    notes += f"extinstall: {name} is tried again, with upstream's own command\n"
                    attempts, fell_back = attempts[1:], True
                else:
                    self.tally.failed_ports += ports
                    self._failed |= self._stop_at_failure and call.is_from_ninja
                    killed = "Killed\n" if code == -signal.SIGKILL else ""
                    return {"say": notes + said + killed, "exit": max(code, 1)}
        if not (objects and attempt.cached and objects.was_hit(attempt.env, seconds, job.expected)):
            job.seconds = seconds
        self.tally.ports += ports
        if attempt.trimmed:
            self.tally.trimmed = True
        if fell_back:
            self.tally.fell_back.append(name)
        if call.is_from_ninja:
            said += f"extinstall: {name} took {seconds:.1f} s: {process.describe(attempt.command)}\n"
        return {"say": notes + said, "exit": 0}

    def _attempts(self, call: Call, ports: Sequence[Rule]) -> tuple[list[Attempt], float]:
        tuning = self.tuning
        if ports:
            replaces_archs = tuning.replaces_archs or any(rule.edit == "replace-gencode" for rule in ports)
            tuning, call = replace(tuning, replaces_archs=replaces_archs), self.porter.apply(call, ports)
        try:
            return tuning.attempts(call)
        except Exception as error:  # A fault in the trimmer or the object cache must not fail the build.
            self.tally.fell_back.append(f"{call.source.name if call.source else 'a file'} ({error!r})")
            return replace(tuning, trimmer=None, objects=None).attempts(call)


def _was_killed(outcome: Mapping[str, Any]) -> bool:
    return outcome["code"] in (-signal.SIGKILL, 128 + signal.SIGKILL) or bool(_KILLED.search(outcome["said"][-2000:]))
