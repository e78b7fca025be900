"""Every native file of a package with a receipt is checked, whatever its name."""

import subprocess
from dataclasses import replace

import pytest

from extinstall.model.request import CheckOptions
from support.by_hand import Site, codes, device_code, library, module_code

CALLS_GONE = "int gone(void); int call(void) { return gone(); }"
LAZY = "import os, sys\nsys.setdlopenflags(os.RTLD_LAZY)\nfrom . import one\n"


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.write({"demo/__init__.py": ""})
    return site


def verify(site, vendored=(), **changes):
    """Verify as after a build that made every file but the `vendored` ones."""
    compiled = [path.name for path in site.path.rglob("*") if path not in vendored]
    return site.verify(receipt=site.receipt(compiled=compiled), **changes)


def findings(report):
    return [(item.code, item.severity) for item in report.findings]


def linking_to(soname, folder, code=""):
    """The flags that link to a library which the loader will not find."""
    return "-Wl,--no-as-needed", "-xnone", library(folder / soname, code, f"-Wl,-soname={soname}")


def compile_to(site, name, *flags):
    subprocess.run(["cc", "-xc", "-", "-o", site.path / name, *flags], input=b"int main() { return 1; }", check=True)
    site.files.append(name)


@pytest.mark.parametrize("name", ["demo/libx.so.1", "demo.libs/libx-1f2e.so", ".demo.mesonpy.libs/libx.so", "demo/x"])
def test_a_library_must_resolve_if_the_build_made_it(site, name):
    site.module("demo.one")
    path = site.library(name, CALLS_GONE)
    distribution = site.record()

    assert findings(verify(site, distribution=distribution)) == [("import-failed", "error")]
    assert findings(verify(site, distribution=distribution, vendored=[path])) == [("import-failed", "warning")]


def test_a_vendored_module_is_compiled_code_only_if_it_is_expected(site):
    vendored, distribution = [site.module("demo.one")], site.record()

    assert codes(verify(site, vendored, distribution=distribution)) == ["python-only"]
    assert codes(verify(site, vendored, distribution=distribution, modules={"demo.one": False})) == []


@pytest.mark.parametrize("name", ["demo/two.pyd", "demo/two.so.1", "demo/two"])
def test_a_module_under_a_name_that_python_does_not_import(site, name):
    site.module("demo.one")
    site.library(name, module_code("two"))

    (error,) = verify(site).errors

    assert error.message.startswith(f"{name} needs a file name that ends in .so")


def test_a_package_of_plain_libraries_must_import(site):
    site.library("demo/libx.so.1", "")
    site.write({"demo/__init__.py": "raise RuntimeError"})

    assert codes(verify(site)) == ["import-failed"]


@pytest.mark.parametrize("modules", [{}, {"demo.plugin": False}], ids=["shipped", "declared"])
def test_another_file_of_the_package_may_supply_a_symbol(site, modules):
    site.module("demo.one", "int gone(void) { return 0; }")
    site.library("demo/plugin.so", CALLS_GONE)

    assert findings(verify(site, modules=modules)) == []


def test_a_linked_library_may_use_the_symbols_of_its_module(site):
    helper = site.library("demo/libhelper.so", CALLS_GONE)
    site.module("demo.one", "int call(void); int gone(void) { return 0; }", "call()", ["-xnone", helper])

    assert findings(verify(site)) == []


def test_an_executable_is_read_and_not_run(site, tmp_path):
    site.module("demo.one")
    compile_to(site, "demo/sound")
    compile_to(site, "demo/tool", *linking_to("libgone.so.1", tmp_path))

    assert [item.message for item in verify(site).findings] == [
        "demo/tool needs libgone.so.1, which the target does not have."
    ]


def test_files_that_the_loader_has_no_part_in_are_left_alone(site):
    site.module("demo.one")
    compile_to(site, "demo/object.so", "-c")
    with site.library("demo/foreign.so", CALLS_GONE).open("r+b") as stream:
        stream.seek(18)
        stream.write((190).to_bytes(2, "little"))  # EM_CUDA

    assert findings(verify(site)) == []


def test_a_library_that_is_cut_short(site):
    site.module("demo.one")
    path = site.library("demo/libx.so.1", "")
    path.write_bytes(path.read_bytes()[:3000])

    assert codes(verify(site)) == ["files-changed"]


def test_the_device_code_of_a_plain_library(site):
    site.module("demo.one")
    site.library("demo/libkernels.so.1", device_code(80))

    assert codes(verify(site, options=CheckOptions(archs="9.0"))) == ["no-kernel-image"]


def test_an_undeclared_module_with_another_init_function(site):
    site.module("demo.one")
    site.library("demo/two.so", module_code("other"))
    site.write({"demo/__init__.py": "try:\n    from . import two\nexcept ImportError:\n    pass"})

    assert [item.message for item in verify(site).errors] == [
        "demo.two needs the init function PyInit_two, which it does not define."
    ]


def test_the_init_function_may_differ_if_the_package_loads_the_file_by_its_path(site):
    site.library("demo/two.so", module_code("other"))
    loads = "u.module_from_spec(u.spec_from_file_location('other', __path__[0] + '/two.so'))"
    site.write({"demo/__init__.py": f"import importlib.util as u\n{loads}"})

    assert findings(verify(site)) == []


def test_a_declared_library_that_the_package_tries_to_import(site):
    site.library("demo/two.so", "")
    site.write({"demo/__init__.py": "try:\n    from . import two\nexcept ImportError:\n    pass"})

    assert codes(verify(site, modules={"demo.two": False})) == ["import-failed"]


@pytest.mark.parametrize("in_helper", [False, True])
def test_lazy_binding_hides_no_missing_function(site, in_helper):
    site.write({"demo/__init__.py": LAZY})
    helper = site.library("demo/libhelper.so", CALLS_GONE if in_helper else "", "-Wl,-z,lazy")
    site.module("demo.one", "" if in_helper else CALLS_GONE, "", ["-Wl,-z,lazy,--no-as-needed", "-xnone", helper])

    (error,) = verify(site).errors

    assert error.code == "import-failed" and "gone" in error.message


def test_a_symbol_that_exists_only_in_an_old_version_is_bound(site, tmp_path):
    (tmp_path / "versions").write_text("OLD { global: *; };")
    code = 'void old(void) {} __asm__(".symver old, kept@OLD");'
    helper = library(tmp_path / "libhelper.so", code, f"-Wl,--version-script={tmp_path / 'versions'}")
    site.module("demo.one", 'void kept(void); __asm__(".symver kept, kept@OLD");', "kept()", ["-xnone", helper])

    assert findings(verify(site)) == []


class TestWithoutADriver:
    @pytest.fixture(autouse=True)
    def _no_driver(self, site):
        if site.target.driver:
            pytest.skip("this machine has a driver")

    @pytest.mark.parametrize(("soname", "symbol"), [("libcuda.so.1", "cuInit"), ("libnvidia-ml.so.1", "nvmlInit_v2")])
    @pytest.mark.parametrize("init", ["", "try:\n    from . import one\nexcept ImportError:\n    raise RuntimeError"])
    def test_what_cannot_be_loaded_is_skipped(self, site, tmp_path, soname, symbol, init):
        site.write({"demo/__init__.py": init})
        site.module("demo.one", f"void {symbol}(void);", f"{symbol}()", linking_to(soname, tmp_path))
        site.module("demo.two")
        distribution = site.record()

        report = verify(site, distribution=distribution)
        required = verify(site, distribution=distribution, options=CheckOptions(require_gpu=True))
        site.target = replace(site.target, driver="12.8")

        assert findings(report) == [("no-gpu", "note")]
        assert [report.outcome(check).status for check in ("symbols", "import", "run")] == ["skipped"] * 3
        assert codes(required) == codes(verify(site, distribution=distribution)) == ["no-gpu"]

    @pytest.mark.parametrize(
        ("code", "other", "init", "cause"),
        [
            (module_code("one", CALLS_GONE), (), "", "import-failed"),
            (module_code("other"), (), "", "import-failed"),
            (module_code("one"), ("libgone.so.1",), "", "missing-system-library"),
            (module_code("one"), (), "raise RuntimeError", "import-failed"),
        ],
        ids=["symbol", "init", "library", "package"],
    )
    def test_other_faults_are_still_found(self, site, tmp_path, code, other, init, cause):
        site.write({"demo/__init__.py": init})
        flags = [flag for soname in ("libcuda.so.1", *other) for flag in linking_to(soname, tmp_path)]
        site.library("demo/one.so", code, *flags)

        assert codes(verify(site)) == [cause]
