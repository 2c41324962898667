"""Each way to install, from outside the checkout, runs the main job. They take the last commit, and build for minutes."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from shop import BUILD, ROOT, found, orders

pytestmark = pytest.mark.installs

URL = ROOT.as_uri()
LIBRARIES = ["hybrid-source", "hybrid-source-state", "hybrid-source-connectors"]
CONNECTORS_PARTS = [
    f"hybrid-source-{part}" for part in ["records", "handoff", "stores", "tables", "files", "kafka", "job"]
]


@pytest.fixture
def run(shop):
    shop.history()
    quick = {"CARGO_TARGET_DIR": str(BUILD.parent), "MATURIN_PEP517_ARGS": "--profile dev"}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | quick

    def run(*command, cwd=shop.folder):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def printed(lines):
    return found(json.loads(line)["value"] for line in lines.splitlines())


def test_cargo_install_from_git(shop, run):
    run("cargo", "install", "--locked", "--debug", "--root", ".", "--git", URL, "hybrid-source-cli")
    assert printed(run("bin/hybrid", "run", shop.job_file())) == orders(300, 300)


def test_the_packaged_crates(shop, run):
    run("cargo", "package", "--workspace", "--locked", "--no-verify", "--allow-dirty", cwd=ROOT)
    version = run("cargo", "pkgid", "-p", "hybrid-source", cwd=ROOT).strip().rsplit("@")[-1]
    for name in *LIBRARIES, *CONNECTORS_PARTS, "hybrid-source-shell", "hybrid-source-cli", "hybrid-source-testkit":
        with tarfile.open(BUILD.parent / f"package/{name}-{version}.crate") as crate:
            crate.extractall(shop.folder, filter="data")
    # A package's files all have one old date, so cargo would take an earlier build for theirs.
    for path in shop.folder.rglob("*.rs"):
        path.touch()
    patches = [
        f"--config=patch.crates-io.{path.name.removesuffix(f'-{version}')}.path='{path}'"
        for path in shop.folder.glob("hybrid-source*")
        if "-cli-" not in path.name
    ]
    run(
        "cargo", "build", "--config=profile.dev.debug=false", *patches, cwd=shop.folder / f"hybrid-source-cli-{version}"
    )
    assert printed(run(BUILD / "hybrid", "run", shop.job_file())) == orders(300, 300)


def test_a_new_crate_that_depends_on_the_git_url(shop, run):
    run("cargo", "new", "--vcs", "none", "newcomer")
    crate = shop.folder / "newcomer"
    # With the same versions, most of the build is there already.
    shutil.copy(ROOT / "Cargo.lock", crate)
    run("cargo", "add", "--git", URL, "hybrid-source", "hybrid-source-connectors", cwd=crate)
    run("cargo", "add", "futures", "serde_json", "tokio", "--features", "tokio/macros,tokio/rt-multi-thread", cwd=crate)
    program = (ROOT / "README.md").read_text().split("```rust,no_run\n")[1].split("```")[0]
    for old, new in [
        ("lake/orders", str(shop.lake)),
        ("127.0.0.1:9092", shop.brokers),
        ('.topic("orders")', f'.topic("{shop.topic}").stop(hybrid_source_connectors::KafkaStop::latest())'),
    ]:
        program = program.replace(old, new)
    (crate / "src/main.rs").write_text(program)
    counts = [run("cargo", "run", "--config=profile.dev.debug=false", cwd=crate).count("Record {") for _ in range(2)]
    assert counts == [600, 0]


def test_pip_install_from_git(shop, run):
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", f"git+{URL}")
    code = "import hybrid_source, sys; hybrid_source.run(sys.argv[1])"
    assert printed(run("venv/bin/python", "-c", code, shop.job_file())) == orders(300, 300)
    assert printed(run("venv/bin/hybrid", "run", shop.job_file())) == orders(300, 300)


def test_the_guide_to_a_connector(shop, run):
    guide = (ROOT / "docs/guides/connector.md").read_text()
    make, test = re.findall("```sh\n(.*?)```", guide, re.DOTALL)
    run("sh", "-ec", make.replace("$REPOSITORY", URL))
    (shop.folder / "shelf/src/lib.rs").write_text(guide.split("```rust,test_harness\n")[1].split("```")[0])
    for line in test, "cargo test":
        assert re.search(r"ok\. [1-9]\d* passed", run("sh", "-ec", line, cwd=shop.folder / "shelf"))
