"""A build reaches what its copy only borrows, never changes it, and runs again when that has changed."""

import os
import subprocess

import pytest

from support.environments import snapshot
from support.projects import ONE_MODULE, commit, project, write

SUM = '\n#include "../common/above.h"\n#include "linked/k.inl"\n#include "data/size.txt"\n'
WRITES = r'''
import pathlib, shutil, subprocess
assert subprocess.getoutput("git describe --dirty") == "v1"
common = (pathlib.Path(__file__).resolve().parent.parent / "common").resolve()
assert not os.path.islink("../common") and not os.path.islink("../notes.txt")
assert len(subprocess.getoutput("find ../sources -type f -name '*.c'").split()) == 2
with open(common / "log.txt", "a") as log:
    log.write("more")
assert open("../common/log.txt").read().startswith("oldmore")
shutil.rmtree("../old", ignore_errors=True)
subprocess.run("""
    echo 1 > generated.h && cat ../lib/../demo/generated.h
    make -C ../lib
    echo new > data/train.idx; echo new > near/new; echo new > far/kept
    sed -i s/old/new/ ../notes.txt; chmod +x ../tools/a; touch ../tools/b; rm -rf ../tools/deep
    env -i /bin/cp generated.h ../tools/
""", shell=True, check=True, env={**os.environ, "SHELLOPTS": "errexit"}, executable="bash")
modules.append(Extension("demo.one", ["one.c"], extra_objects=["../lib/libk.a"]))
'''


def with_dataset(source):
    os.truncate(write(source, {"data/train.bin": ""}) / "data/train.bin", 33 << 20)
    return source


def test_an_edit_in_what_is_borrowed_builds_again(env, tmp_path):
    source = with_dataset(project(tmp_path / "top/demo", answer="A + B + C", on_import=SUM))
    files = {"common/above.h": "#define A 1", "shared/k.inl": "#define B 1", "demo/data/size.txt": "#define C 1"}
    write(source.parent, files)
    (source / "linked").symlink_to("../shared")
    env.extinstall("-e", source).expect(0)

    write(source.parent, {"common/unread.h": "", "demo/data/unread.txt": ""})
    assert not env.extinstall("-e", source).expect(0).json["changed"]

    for answer, (name, text) in enumerate(files.items(), start=4):
        write(source.parent, {name: text.replace("1", "2")})
        env.extinstall("-e", source).expect(0)
        assert env.value("demo.one", "demo.one.answer") == str(answer)


def test_a_build_that_writes_outside_its_folder_changes_nothing_of_the_users(env, tmp_path):
    top = tmp_path / "my research"
    source = with_dataset(project(top / "demo", WRITES, answer="k()", on_import="int k(void);"))
    old = ["common/log.txt", "notes.txt", "old/a/b", "tools/a", "tools/b", "tools/deep/c", "far/kept", "near/kept"]
    makefile = "libk.a: k.o\n\tar rc $@ $<\nk.o: k.c\n\tcc -fPIC -c $<\n"
    write(top, {**dict.fromkeys([*old, "sources/a.c", "sources/b/c.c"], "old"), "lib/Makefile": makefile})
    (source / "near").symlink_to("../near")
    (source / "far").symlink_to(top / "far")
    subprocess.run(["make", "-C", write(top / "lib", {"k.c": "int k(void) { return 1; }"})], check=True)
    os.utime(top / "lib/k.o", (1e9, 1e9))
    write(top, {"lib/k.c": "int k(void) { return 2; }"})
    commit(write(top, {"demo/.gitignore": "data\nfar\n"}), tag="v1")
    before = snapshot(top), (top / "tools/b").stat().st_mtime_ns

    env.extinstall(source).expect(0)

    assert env.value("demo.one", "demo.one.answer") == "2"
    assert (snapshot(top), (top / "tools/b").stat().st_mtime_ns) == before


@pytest.mark.parametrize("runs_make", [True, False])
def test_what_an_earlier_make_left_is_made_again_or_else_used(env, tmp_path, runs_make):
    makefile = "libk.a: $(patsubst %.c,%.o,$(wildcard k/*.c))\n\tar rcs $@ $^\nCFLAGS = -fPIC -DK=$(K)\n"
    body = 'os.system("make")\n' * runs_make
    body += 'modules.append(Extension("demo.one", ["one.c"], extra_objects=["libk.a"]))'
    files = {"Makefile": makefile, "k/a.c": "int k(void) { return 1; }", "k/b.c": "int k(void) { return K; }"}
    source = project(tmp_path / "demo", body, files=files, answer="k()", on_import="int k(void);")
    subprocess.run(["make", "K=2"], cwd=source, check=True)
    (source / "k/a.c").unlink()

    env.extinstall(source, env={"K": "3"}).expect(0)

    assert env.value("demo.one", "demo.one.answer") == ("3" if runs_make else "1")


def test_a_build_that_stays_in_its_folder_serves_another_copy_of_it(env, tmp_path):
    body = f"os.path.realpath(__file__)\n{ONE_MODULE}"
    first, second = (project(tmp_path / name / "demo", body) for name in "ab")
    env.extinstall(first).expect(0)

    assert not env.extinstall(second).expect(0).json["changed"]
