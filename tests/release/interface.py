"""Describe what the installed extinstall offers, from the outside. interface.json is this, for a release."""

import dataclasses
import inspect
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor

from extinstall import api
from support import fakes
from support.command import extinstall
from support.processes import finish, start, written
from support.projects import pure_wheel, write
from support.wheels import c_wheel, stalling

#: Objects whose keys are data, or wording that may change. Only the type of their values is described.
_MAPS = ("env", "machine", "packages[].modules", "plans[].reasons")
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", type(None): "null"}
_TOOLKIT_WHEELS = ("cuda_nvcc", "cuda_crt", "nvvm", "cuda_cccl", "cuda_runtime", "cuda_profiler_api")


def commands():
    """The flags and positional arguments of each command, as --help lists them."""
    overview = _help()
    names = re.findall(r"^    (\w+)  ", overview, re.M)
    with ThreadPoolExecutor(4) as pool:
        texts = dict(zip(names, pool.map(_help, names)))
    return {name: _arguments(text) for name, text in {"extinstall": overview, **texts}.items()}


def _help(*command):
    run = extinstall(*command, "--help", env={"COLUMNS": 1000, "NO_COLOR": 1}, as_json=False)
    assert run.code == 0, run.stderr
    return run.stdout


def _arguments(text):
    flags, positionals = {}, []
    for entry in re.findall(r"^  (\S.*?)(?:  |$)", text.partition("\nexamples:")[0], re.M):
        choices = re.search(r"\{(.*)\}", entry)
        about = {"choices": choices[1].split(",")} if choices else {}
        if entry.startswith("-"):
            spellings = [spelling.split() for spelling in entry.split(", ")]
            flags.update({words[0]: {"takes_value": len(spellings[-1]) > 1, **about} for words in spellings})
        else:
            word, usage = re.escape(entry), text.partition("\n")[0]
            optional, repeats = re.search(rf"(?<!{word}) \[{word}", usage), re.search(rf"{word} \.\.\.", usage)
            positionals.append({"optional": bool(optional), "repeats": bool(repeats), **about})
    return {"flags": flags, "positionals": dict(zip(map(str, range(len(positionals))), positionals))}


def runs(scene):
    """The exit code and the JSON keys of every command, and of every way to fail."""
    found = {}
    for label, run in _tour(scene):
        document = json.loads(run.stdout or "{}")
        if "findings" in document and label != "explain":  # Elsewhere, notes and evidence may come and go.
            document["findings"] = [{**document["findings"][0], "evidence": []}] if run.code else []
        found[label] = {"exit_code": run.code, "json": _keys(document)}
    return found


def _tour(scene):
    tmp, env, run = scene.tmp, scene.env, scene.env.extinstall
    wheel = c_wheel(tmp / "wheel")
    write(tmp / "project", {"pyproject.toml": f'[tool.extinstall.packages.demo]\nsource = "{wheel}"\n'})
    write(tmp, {"log": "ModuleNotFoundError: No module named 'fused_layer_norm_cuda'"})

    yield "doctor, without torch", run("doctor")
    yield "verify, of what is not installed", run("verify", "demo")
    yield "sync --check, before sync", run("sync", "--check", cwd=tmp / "project")
    yield "install, with a bad option", run("install", wheel, "--jobs", "0")
    yield "install, of a recipe without torch", run("install", "kit")
    yield "install, of a URL that is not found", run("install", f"{scene.index.url}/absent.zip")
    yield "install, of a wheel with no module", run("install", pure_wheel(tmp, "pure", "1.0"))
    yield "run, without a command", extinstall("run", as_json=False)
    for number in (signal.SIGINT, signal.SIGTERM):
        marker = tmp / f"{number.name}.pid"
        child = start(c_wheel(tmp / number.name, files=stalling(env, marker)), "--python", env.folder)
        written(marker)
        child.send_signal(number)
        yield f"install, stopped by {number.name}", finish(child)

    yield "build", run("build", wheel, "-o", tmp / "out")
    yield "install", run("install", wheel)
    yield "sync", run("sync", cwd=tmp / "project")
    yield "verify", run("verify", "demo")
    (env.site / "demo" / "one.so").unlink()
    yield "repair", run("repair", "demo")
    yield "explain", extinstall("explain", tmp / "log")
    yield "recipes", extinstall("recipes", "ops")

    scene.add_torch()
    yield "plan, with a GPU", run("plan", "ops", "--cpp-ext", env=fakes.driver(tmp / "driver", 9, 0))
    scene.commit(tmp / "upstream", "stable")
    yield "fetch", run("fetch", f"git+file://{tmp}/upstream@stable#subdirectory=cloned")
    yield "env", run("env")
    for label, script in (("exits with 9", "exit 9"), ("is killed", "kill -KILL $$")):
        words = ["run", "--python", env.folder, "--", "sh", "-c", script]
        yield f"run, of a command that {label}", extinstall(*words, as_json=False)
    for name in _TOOLKIT_WHEELS:
        pure_wheel(scene.index.root / "simple" / f"nvidia-{name}".replace("_", "-"), f"nvidia_{name}", "13.7.1")
    yield "plan, with a toolkit to fetch", run("plan", "kit", env={"EXTINSTALL_CUDA_SEARCH": ""})
    yield "cache list", extinstall("cache", "list")
    yield "cache clear", extinstall("cache", "clear")


def _keys(document):
    """The JSON types found at each path, as {"plans[].name": ["string"]}."""
    found = {}

    def visit(path, value):
        found.setdefault(path, set()).add(_TYPES.get(type(value), "number"))
        for key, item in value.items() if isinstance(value, dict) else ():
            visit(f"{path}.{'*' if path in _MAPS else key}", item)
        for item in value if isinstance(value, list) else ():
            visit(f"{path}[]", item)

    for key, value in document.items():
        visit(key, value)
    return {path: sorted(types) for path, types in sorted(found.items())}


def python_api():
    """Each name in `extinstall.api.__all__`."""
    return {name: _public(getattr(api, name)) for name in api.__all__}


def _public(item):
    if not inspect.isclass(item):
        return {"parameters": _parameters(item)}
    members = {name: getattr(item, name) for name in dir(item) if not name.startswith("_") or name == "__bool__"}
    own = {name: member for name, member in members.items() if not hasattr(Exception, name)}
    about = {
        "parameters": _parameters(item),
        "methods": {name: _parameters(member) for name, member in own.items() if inspect.isroutine(member)},
        "properties": [name for name, member in own.items() if isinstance(member, property)],
    }
    if issubclass(item, Exception):
        attributes = [name for name in dir(item(2, [])) if not name.startswith("_") and not hasattr(Exception, name)]
        return {**about, "is_exception": True, "attributes": attributes}
    fields = [field.name for field in dataclasses.fields(item)]
    return {**about, "frozen": item.__dataclass_params__.frozen, "fields": fields}


def _parameters(function):
    found = {}
    for position, (name, item) in enumerate(inspect.signature(function).parameters.items()):
        found[name] = {"kind": item.kind.name}
        if item.kind is not item.KEYWORD_ONLY:
            found[name]["position"] = position
        if item.default is not item.empty:
            found[name]["default"] = repr(item.default)
    return found
