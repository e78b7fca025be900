"""What one command installed, as the next one finds it."""

from extinstall.environment.model import probe_environment
from extinstall.environment.staging import Dependencies, Overlay, stage_wheel
from extinstall.model.request import Request
from extinstall.pipeline.old_pipeline import Pipeline
from extinstall.pipeline.product import Producer
from extinstall.reporting.reporter import Reporter
from support.projects import ONE_MODULE, project, pure_wheel, write


def test_a_wheel_is_cached_by_the_packages_that_it_is_built_beside(env, tmp_path):
    source = project(tmp_path / "demo", f"import base\n{ONE_MODULE}")
    target, keys = probe_environment(str(env.python), tmp_path), set()
    (tmp_path / "work").mkdir()
    pipeline = Pipeline(Request(str(source), offline=True), tmp_path / "work", Reporter(), target)

    for version in "12":
        base = stage_wheel(pure_wheel(tmp_path, "base", version), target, tmp_path)
        producer = Producer(pipeline.plan, pipeline.wheelhouse, Reporter())
        producer.place(Overlay().adding(base.distribution, base, Dependencies()))
        keys.add(producer.cache.key)

    assert len(keys) == 2


def test_a_file_that_an_editable_build_generates_does_not_make_it_stale(env, tmp_path):
    source = project(tmp_path / "app" / "demo", f'open("demo/version.py", "w").write("v = 1")\n{ONE_MODULE}')
    app = write(source.parent, {"pyproject.toml": '[tool.extinstall.packages.demo]\nsource = "demo"\neditable = true'})

    env.extinstall("sync", cwd=app).expect(0)

    assert (source / "demo" / "version.py").is_file()
    env.extinstall("sync", "--check", cwd=app).expect(0)
    write(source, {"demo/version.py": "v = 2"})
    env.extinstall("sync", "--check", cwd=app).expect(1, "out-of-sync")
