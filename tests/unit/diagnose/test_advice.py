"""A fix suits its reader: their platform, their package, and what their log says."""

import re
import string

import pytest

from extinstall.diagnose.advice import reader_of
from extinstall.diagnose.explain import explain, read_log
from extinstall.diagnose.logs.scan import Hit
from extinstall.diagnose.logs.signatures import catalogue
from extinstall.diagnose.projects import project_named
from extinstall.diagnose.subject import Subject
from extinstall.model.ports import RULES
from support.logs import LOGS

NO_NVCC = "OSError: CUDA_HOME environment variable is not set.\n"
NO_KERNELS = "RuntimeError: Not compiled with GPU support\n"
#: A line from each kind of machine on which extinstall does not build.
ELSEWHERE = {
    "windows": "creating build\\lib.win-amd64-cpython-311\n",
    "macos": "creating build/lib.macosx-14.0-arm64-cpython-311\n",
    "rocm": "torch 2.4.0+rocm6.1\n",
    "old-python": "Using pip from /env/lib/python3.7/site-packages/pip\n",
    "old-cuda": "torch.__version__ = 1.8.1+cu102\n",
}


def fix_of(log):
    return explain(log)[0].fix


def every_fix(*facts, known=()):
    """The fix of each signature, for a reader of whom these facts hold and whose log names no package."""
    for signature in catalogue().signatures:
        groups = {name: "x" for pattern in (*signature.patterns, *signature.near) for name in pattern.regex.groupindex}
        hit = Hit(signature, range(1), groups, (), ())
        if set(signature.unless).isdisjoint([*facts, *known]):
            reader = reader_of(hit, Subject(), dict.fromkeys(facts, hit), known)
            yield reader.fix(signature.fix_for(known))


@pytest.mark.parametrize("machine", ELSEWHERE)
def test_extinstall_is_not_offered_where_it_does_not_build(machine):
    fixes = [fix_of(ELSEWHERE[machine] + NO_NVCC), *every_fix(machine), *every_fix(machine, "jit", "isolated")]

    assert all(fixes) and [fix for fix in fixes if "extinstall" in fix] == []


def test_a_fix_for_windows_needs_no_unix_shell():
    unix = re.compile(r"sudo|apt-get|\$\(|rm -rf|(^|: )[A-Z_]+=\S+ python")

    assert list(filter(unix.search, every_fix("windows"))) == []


def test_a_log_that_shows_no_system_is_taken_to_be_from_this_one(monkeypatch):
    explain(NO_NVCC)
    monkeypatch.setattr("sys.platform", "win32")

    assert "Native Tools" in fix_of(NO_NVCC)
    assert fix_of(f"Processing /home/u/ops\n{NO_NVCC}") == "extinstall /home/u/ops"


def test_our_own_build_is_not_told_to_use_extinstall_or_pip_on_the_package():
    fixes = list(every_fix("isolated", known=["own"]))

    assert all(fixes) and [fix for fix in fixes if re.search("/PATH/TO/|--no-build-isolation|extinstall", fix)] == []


@pytest.mark.parametrize(
    ("before", "after", "target"),
    [
        ("Processing ./ops", "", "./ops"),
        ("Obtaining file:///w/my%20ops", "", "-e '/w/my ops'"),
        ("Collecting git+https://example.org/a/b.git@v1", "", "git+https://example.org/a/b.git@v1"),
        ("Collecting ops==1.2 (from -r r.txt (line 2))", "", "ops==1.2"),
        ("Collecting flash_attn==2.6.3", "", "flash-attn==2.6.3"),
        ("Failed to build `ops @ file:///w/ops`", "", "/w/ops"),
        ("(env) u@box:~/ops$ python setup.py install", "", "."),
        ("$ pip install -e ext/ops --no-deps", "", "-e ext/ops"),
        ('File "/w/ops/setup.py", line 3, in <module>', "", "/w/ops"),
        ('File "/tmp/pip-install-a/ops/setup.py", line 3, in <module>', "", "/PATH/TO/ops"),
        ("Processing ./a\nProcessing ./b-c\nProcessing ./d", "Failed building wheel for b_c", "./b-c"),
        ("Processing ./repo\nCollecting numpy\nBuilding wheel for ops (setup.py) ... error", "", "./repo"),
        ("Building wheel for torch-scatter (setup.py) ... error", "", "torch-scatter"),
        ("Building wheel for simple_knn (setup.py) ... error", "", "git+https://gitlab.inria.fr/bkerbl/simple-knn.git"),
        # Another project may have that name on the index.
        ("Building wheel for ops (setup.py) ... error", "", "/PATH/TO/ops"),
        ("Processing /w/a;b$(c)", "", "'/w/a;b$(c)'"),
    ],
)
def test_the_fix_names_what_was_being_built(before, after, target):
    assert fix_of(f"{before}\ncopying a file\n{NO_NVCC}{after}\n").endswith(f"extinstall {target}")


def test_the_source_is_remembered_over_a_long_log():
    filler = "".join(f"copying ops/file{count}.py -> build/lib\n" for count in range(9000))

    assert fix_of(f"Processing ./ops\n{filler}{NO_NVCC}") == "extinstall ./ops"


def test_the_fix_names_the_package_of_the_innermost_frame():
    frame = '  File "/envs/apex/lib/python3.11/site-packages/{}/nets.py", line 1, in f\n'.format

    assert fix_of(frame("monai") + frame("torch") + NO_KERNELS) == "extinstall monai --force"
    assert fix_of(frame("monai") + frame("ops") + NO_KERNELS).endswith(": extinstall /PATH/TO/ops --force")
    assert fix_of("Processing ./ops\n" + frame("ops") + NO_KERNELS) == "extinstall ./ops --force"


@pytest.mark.parametrize(
    ("title", "fix"),
    [
        ("python-only: a top-level module", "extinstall mamba-ssm --force"),
        ("python-only: a contrib module of apex", "extinstall apex --xentropy --force"),
        ("wrong-package: PyPI's apex is collected", "python -m pip uninstall -y apex && extinstall apex"),
        ("not-installed: a recipe", "extinstall flash-attn"),
        ("no-such-release: only a post-release", "extinstall causal-conv1d==1.1.2.post1"),
        ("no-such-release: only in its repository", "extinstall git+https://github.com/thu-ml/SageAttention.git"),
        ("no-such-release: a recipe that is on no index", "extinstall detectron2"),
        ("missing-system-library: a header", "sudo apt-get install libsparsehash-dev"),
        ("missing-system-library: the linker", "sudo apt-get install libopenblas-dev"),
        ("shadowed: an unbuilt checkout", "extinstall -e /w"),
        ("source-version-mismatch: a version check", "extinstall 'mmcv>=2.0.0rc4, <2.2.0'"),
        ("numeric-drift: numpy", "NVIDIA_TF32_OVERRIDE=0 python -m pytest"),
        ("python-only: a checkout that a module's warning shows", "extinstall -e /w/GroundingDINO --force"),
        ("torch-missing: pip gives no sign of isolation", "python -m pip install torch && extinstall torch-cluster"),
        ("cpu-only-build: an op of mmcv", "extinstall mmcv --force"),
        ("torch-mismatch: an installed package, run from a folder of its name", "extinstall pytorch3d --force"),
    ],
)
def test_fixes(title, fix):
    assert fix_of(LOGS[title]) == fix


@pytest.mark.parametrize(
    ("title", "words"),
    [
        ("crash: faulthandler", "extinstall run -- python SCRIPT.py"),
        ("unsupported-arch: an nvcc from before the GPU", "CUDA 11.8 or newer"),
        ("unsupported-compiler: nvcc names its newest GCC", "g++-12"),
        ("no-such-release: a torch for older Pythons", "Python 3.9"),
        ("no-such-release: a misspelled name", "pip install deepspeed"),
        ("dependency-conflict: a name that a later release removed", "'mmcv-full<2'"),
        ("dependency-conflict: a pin of torch", "pip install torch==2.1.2 xformers"),
        ("dependency-conflict: another rasterizer", "extinstall ./submodules/diff-gaussian-rasterization --force"),
        ("torch-mismatch: torchvision's ops", "--force-reinstall torch torchvision"),
        ("python-only: a copy whose setup.py is beside its modules", "-e /w/app/networks/DCNv2`"),
        ("python-only: a copy inside another package", "-e ./DCNv2`"),
        ("source-version-mismatch: the compiler's path shows the copy", "extinstall -e /w/GLIP"),
        ("source-version-mismatch: the compiler's path shows the submodule", "extinstall /w/app/submodules/knn"),
        ("not-installed: a project for Linux alone, on Windows", "WSL 2"),
        ("torch-mismatch: several of PyG's extensions", "torch-scatter torch-sparse"),
        ("torch-mismatch: a CUDA wheel beside a ROCm torch", "/whl/rocm6.1"),
        ("compiler-missing: a build on first use, on Windows", "python SCRIPT.py"),
        ("dependency-conflict: the import's line names the package", "torchsparse.git@v1.2.0"),
        ("no-such-release: a wheel for one CUDA", "spconv and cumm"),
        ("not-installed: a portable Python", "python_embeded\\python.exe -m pip install triton-windows"),
        ("stale-build: a cached module for another torch", "Delete the folder /home/u/.cache/torch_extensions,"),
    ],
)
def test_a_fix_has_what_follows_from_the_log(title, words):
    assert words in fix_of(LOGS[title])


def test_a_name_at_the_end_of_a_line_does_not_take_in_the_next_line():
    assert (
        fix_of("ld: cannot find -lopenblas\ncollect2: error: ld returned 1") == "sudo apt-get install libopenblas-dev"
    )


def test_a_windows_fix_has_the_toolkit_and_the_path_in_its_own_quotes():
    fix = fix_of("torch.__version__ = 2.3.0+cu121\n" + LOGS["nvcc-missing: Windows starts no program"])

    assert "CUDA 12.1 toolkit" in fix and fix.endswith('pip install --no-build-isolation "c:\\w\\my ops"')


def test_without_extinstall_a_recipe_gives_its_switches_and_its_repository():
    fix = fix_of(ELSEWHERE["old-cuda"] + "ModuleNotFoundError: No module named 'detectron2._C'\n")

    assert "FORCE_CUDA=1 python -m pip install --no-build-isolation git+https://" in fix


def test_a_jit_build_is_run_again_and_not_installed():
    log = f'File "train.py", line 1, in <module>\nFile "/e/cpp_extension.py", line 9, in _jit_compile\n{NO_NVCC}'

    assert fix_of(log).endswith(": extinstall run -- python train.py")


def test_a_port_gives_the_edit_and_offers_extinstall_only_if_it_has_the_cure():
    portable = 'Processing ./ops\nsrc/a.cu(4): error: identifier "AT_CHECK" is undefined\n'
    refused = 'src/b.cu(9): error: identifier "THCudaBlas_Sgemm" is undefined\n'

    assert fix_of(portable).startswith("In src/a.cu, change AT_CHECK to TORCH_CHECK.")
    assert fix_of(portable).endswith(": extinstall ./ops")
    assert "at::addmm" in fix_of(portable + refused) and "extinstall" not in fix_of(portable + refused)
    assert (
        fix_of("a.h(3): error C2065: 'FLT_MAX': undeclared identifier") == "Add `#include <cfloat>` at the top of a.h."
    )


def test_with_no_known_cause_the_compilers_error_is_shown_and_not_its_echoes():
    error = 'a.cu(7): error: expected a ";"'
    log = f"a.cu(2): warning: error-prone\n{error}\n\nRuntimeError: Error compiling objects for extension\n"

    assert (read_log(log).findings, read_log(log).first_error[0]) == ([], error)


def test_every_field_and_trait_is_one_that_can_be_there():
    known = catalogue()
    traits = {"any", "extinstall", "extension", "prebuilt", "vendored", *(fact.code for fact in known.facts)}
    computed = {"label", "folder", "checkout", "repository", "homepage", "recipe", "suited_revision", "switches"}
    computed |= {"known_target", "index_name", "respelled", "copy", "its-install"}
    computed |= {"distribution", "distributions", "nearest", *known.lookups, *known.phrases}
    computed |= {group for fact in known.facts for pattern in fact.patterns for group in pattern.regex.groupindex}

    def fields(texts):
        return {field for text in texts for _, field, _, _ in string.Formatter().parse(text) if field}

    for texts in (*known.phrases.values(), *known.installs.values()):
        assert set(texts) <= traits and fields(sum(texts.values(), ())) <= computed
    for signature in known.signatures:
        assert "any" in signature.fix and set(signature.fix) <= traits
        used = fields([signature.message, signature.own_fix, *sum(signature.fix.values(), ())])
        near = {group for pattern in signature.near for group in pattern.regex.groupindex}
        for pattern in signature.patterns:
            assert used <= {*computed, *near, *pattern.regex.groupindex}, pattern.source
    assert set(known.edits) <= set(RULES)
    assert all(project_named(name).name == name for name in known.installs)


def test_a_missing_module_is_rebuilt_from_the_folder_that_pip_installed():
    log = "Processing ./source\nBuilding wheel for demo\nSuccessfully installed demo-1.0\n"

    assert fix_of(f"{log}ModuleNotFoundError: No module named 'demo._C'\n") == "extinstall ./source --force"


def test_the_torch_to_install_is_named_so_that_its_cpu_build_does_not_satisfy_pip():
    log = "xFormers was built for:\n    PyTorch 2.7.0+cu126 with CUDA 1206 (you have 2.7.0+cpu)\n"

    assert " torch==2.7.0+cu126 " in fix_of(log)
