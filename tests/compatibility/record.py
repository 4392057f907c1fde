"""Write this release's fixtures: `python -m tests.compatibility.record`."""

import argparse
import shutil
import tarfile
import tempfile
import tomllib
from contextlib import chdir
from pathlib import Path

from tests.compatibility.every_key import every_key
from tests.compatibility.stored import leave_behind
from tests.compatibility.surface import declared
from tests.compatibility.tour import toured

RELEASES = Path(__file__).with_name("releases")


def recorded(release):
    return set((release / "surface.txt").read_text(encoding="utf-8").splitlines())


def save_surface(release, facts, allow_removals=False):
    """Nothing is written if a fact of any release beside it would be lost."""
    earlier = {file.parent: recorded(file.parent) for file in release.parent.glob("*/surface.txt")}
    lost = sorted(set().union(*earlier.values()) - facts)
    if lost and not allow_removals:
        raise SystemExit("\n".join([*lost, "These would be lost. Restore them, or break them with --allow-removals."]))
    release.mkdir(parents=True, exist_ok=True)
    for folder, kept in ({one: old & facts for one, old in earlier.items()} | {release: facts}).items():
        (folder / "surface.txt").write_text("".join(f"{fact}\n" for fact in sorted(kept)), encoding="utf-8")
    return lost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allow-removals", action="store_true", help="drop what no longer holds, from every release")
    allow_removals = parser.parse_args().allow_removals
    project = tomllib.loads((RELEASES.parents[2] / "pyproject.toml").read_text())["project"]
    release, config = RELEASES / project["version"], every_key()
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second, chdir(second):
        facts = declared(Path(first)) | toured(first)
        leave_behind()
        for fact in save_surface(release, facts, allow_removals):
            print(f"Dropped: {fact}")
        (release / "laketender.yaml").write_text(config)
        shutil.copy("state.db", release)
        with tarfile.open(release / "checkpoints.tar.gz", "w:gz") as archive:
            for name in ("orders", "source.db", "inbox", "inbox.position"):
                archive.add(name)
    print(f"Wrote {len(facts):,} facts and the fixtures to {release}.")


if __name__ == "__main__":
    main()
