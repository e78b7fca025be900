"""Today's code reads the files that each release wrote, whole, and acts on them as that release did.

scripts/pin-release made COMMIT/written/ by running the release on COMMIT/given/. Never edit either: if a test here
fails, people's installs, locks or caches would fail in the same way. The tests of this folder use only the command line
and `extinstall.api`, so that they hold however the code is arranged.
"""

import json
import shutil
import zipfile

from release.compare import losses
from release.scene import KIT_COMMAND, KIT_SHELL, zipped
from release.stored import STORED_ANSWER, files_in, sha256
from support.processes import faults
from support.projects import write


def answer(env, module):
    return int(env.value(module, f"{module}.answer"))


def info(site, name, file="extinstall.json"):
    return (site / f"{name}-1.0.dist-info" / file).read_text(encoding="utf-8")


def receipt(site, name):
    return json.loads(info(site, name))


def assert_same_build(old, new):
    """Of two receipts. The binaries, the tool's version and the way to deliver options may differ; keys may be new."""
    same = {key: value for key, value in old.items() if key not in ("extinstall", "files", "via")}
    assert losses(same, new) == []
    assert old.keys() <= new.keys() and old["files"].keys() == new["files"].keys()
    for key in ("features", "build_options", "env", "archs"):
        assert new[key] == old[key]


def assert_sound_and_in_place(env, name, command, shell=None):
    before = files_in(env.site)

    verified = env.extinstall("verify", name).expect(0)
    again = env.extinstall(*command, env=shell).expect(0)

    assert (verified.checks["files"], verified.checks["import"], faults(verified)) == ("passed", "passed", [])
    assert not again.json["changed"] and files_in(env.site) == before


def test_an_install_of_a_folder_passes_verify_and_is_found_in_place(scene):
    scene.restore("folder-install", scene.env.site)

    assert_sound_and_in_place(scene.env, "demo", ["install", "./demo"])


def test_an_install_of_a_recipe_passes_verify_and_is_found_in_place(scene):
    scene.add_torch()
    scene.restore("recipe-install", scene.env.site)

    assert_sound_and_in_place(scene.env, "kit", KIT_COMMAND, KIT_SHELL)


def test_the_receipts_hashes_reveal_a_changed_file(scene):
    site = scene.restore("folder-install", scene.env.site)
    record = "".join(f"{row.partition(',')[0]},,\n" for row in info(site, "demo", "RECORD").splitlines())
    write(site, {"demo/__init__.py": "edited = True\n", "demo-1.0.dist-info/RECORD": record})

    cause = scene.env.extinstall("verify", "demo").expect(1, "files-changed").cause

    assert "demo/__init__.py" in cause["evidence"][0]


def test_repair_builds_a_folder_again_and_records_the_same_origin(scene):
    site = scene.restore("folder-install", scene.env.site)
    old, origin, installer = (info(site, "demo", file) for file in ("extinstall.json", "direct_url.json", "INSTALLER"))
    next(site.glob("demo/one.*")).unlink()

    scene.env.extinstall("repair", "demo").expect(0)

    assert answer(scene.env, "demo.one") == 42
    assert_same_build(json.loads(old), receipt(site, "demo"))
    assert losses(json.loads(origin), json.loads(info(site, "demo", "direct_url.json"))) == []
    assert info(site, "demo", "INSTALLER") == installer


def test_repair_builds_a_recipe_again_with_the_same_features_variables_options_and_archs(scene):
    scene.add_torch()
    site = scene.restore("recipe-install", scene.env.site)
    old = receipt(site, "kit")
    next(site.glob("kit/two.*")).unlink()

    scene.env.extinstall("repair", "kit").expect(0)

    # kit.two needs --extra. Its answer is --env's plus the inherited one, doubled by the build option.
    assert answer(scene.env, "kit.two") == 2 * (20 + 1)
    assert_same_build(old, receipt(site, "kit"))


def test_sync_builds_what_the_lock_pins_as_the_config_says_and_leaves_the_lock_alone(scene):
    env, app, upstream = scene.env, scene.tmp / "app", scene.tmp / "upstream"
    scene.add_torch()
    scene.publish_upstream()
    lock = scene.restore("lock", app) / "extinstall.lock"
    before = lock.read_bytes()
    for name in ("cloned", "indexed"):  # Upstream moves on, to what only the pins keep out.
        write(upstream / name, {"setup.py": "raise SystemExit('this is not what was pinned')"})
    scene.commit(upstream / "cloned", "stable")
    scene.publish(upstream / "indexed", "1.1")

    run = env.extinstall("sync", "--locked", cwd=app).expect(0)

    assert not run.json["lock_changed"] and lock.read_bytes() == before
    assert [answer(env, module) for module in ("cloned.one", "indexed.two", "zipped.two")] == [5, 42, 42]
    assert receipt(env.site, "zipped")["expect"] == ["zipped.two"]
    assert env.value("local.one", "local.__file__") == str(app / "local" / "local" / "__init__.py")
    env.extinstall("sync", "--check", cwd=app).expect(0)


def test_the_locks_hashes_refuse_an_sdist_or_an_archive_that_has_changed(scene):
    app, upstream = scene.restore("lock", scene.tmp / "app"), scene.tmp / "upstream"
    scene.add_torch()
    scene.publish_upstream()

    def refusal():
        run = scene.env.extinstall("sync", "--locked", cwd=app).expect(3, "source-changed")
        shutil.rmtree(scene.tmp / "cache")
        return run.cause["message"]

    scene.publish(write(upstream / "indexed", {"added": ""}), "1.0")
    assert "indexed" in refusal()
    (upstream / "indexed" / "added").unlink()
    scene.publish(upstream / "indexed", "1.0")
    zipped(write(upstream / "zipped", {"added": ""}), upstream / "zipped-1.0.zip", "zipped-1.0/")
    assert "zipped" in refusal()


def test_the_next_install_rolls_a_killed_upgrade_back_to_the_old_files(scene):
    env, old = scene.env, scene.restore("folder-install", scene.tmp / "old")
    scene.restore("killed-upgrade", env.site)
    (scene.tmp / "pid.go").touch()  # Without it, importing the unfinished copy would wait for ever.
    env.extinstall("verify", "demo").expect(1, "interrupted")

    run = env.extinstall("install", "./demo").expect(0)

    assert faults(run) == ["interrupted"] and not run.json["changed"]
    assert files_in(env.site) == files_in(old)
    assert {path.name for path in env.site.iterdir()} == {"demo", "demo-1.0.dist-info", "inherited.pth"}
    assert not (env.site / "demo" / "added").exists()


def test_rolling_back_a_killed_upgrade_keeps_what_was_installed_since(scene):
    site = scene.restore("killed-upgrade", scene.env.site)
    (scene.tmp / "pid.go").touch()
    shutil.rmtree(site / "demo")  # As pip does, when it replaces the unfinished copy with a later version.
    later = (site / "demo-2.0.dist-info").rename(site / "demo-3.0.dist-info")
    for file in later.iterdir():
        file.unlink()
    files = {"demo/__init__.py": "later = True\n", f"{later.name}/METADATA": "Name: demo\nVersion: 3.0\n"}
    files[f"{later.name}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{later.name}/RECORD"])
    write(site, files)

    run = scene.env.extinstall("repair")

    assert "interrupted" in run.codes
    assert files_in(site) == {name: text.encode() for name, text in files.items()}


def test_a_built_wheel_installs_and_keeps_its_receipt(scene):
    env, content = scene.env, scene.restore("wheel", scene.tmp / "content")
    scene.add_torch()
    wheel = zipped(content, scene.tmp / "out" / f"kit-1.0-{scene.values['@WHEEL_TAG@']}.whl")
    digest = sha256(wheel.read_bytes())
    origin = scene.restore("wheel-origin", scene.tmp / "origin", WHEEL_SHA256=digest)

    env.extinstall("install", wheel).expect(0)

    assert answer(env, "kit.two") == STORED_ANSWER
    assert losses(receipt(content, "kit"), receipt(env.site, "kit")) == []
    assert receipt(env.site, "kit")["source"]["wheel"] == digest
    direct_url = json.loads(info(env.site, "kit", "direct_url.json"))
    assert losses(json.loads((origin / "direct_url.json").read_text()), direct_url) == []
    assert info(env.site, "kit", "INSTALLER") == (origin / "INSTALLER").read_text()


def test_a_cache_entry_under_todays_key_is_a_hit(scene):
    scene.env.extinstall("build", "./demo", "-o", "out").expect(0)
    (entry,) = scene.tmp.glob("cache/wheels/demo-*.zip")
    with zipfile.ZipFile(entry) as bundle:
        key = json.loads(bundle.read("entry.json"))["key"]
    content = scene.restore("cached-wheel", scene.tmp / "content")
    wheel = zipped(content, scene.tmp / "entry" / f"demo-1.0-{scene.values['@WHEEL_TAG@']}.whl")
    zipped(scene.restore("cache-entry", wheel.parent, KEY=key, WHEEL_SHA256=sha256(wheel.read_bytes())), entry)

    run = scene.env.extinstall("install", "./demo").expect(0)

    assert faults(run) == [] and answer(scene.env, "demo.one") == STORED_ANSWER
    assert receipt(scene.env.site, "demo")["modules"] == {"demo.one": False}  # Only entry.json says so.
