"""The tutorial's code prints what the page says, and its configuration feeds the table that the code made."""

import re
from pathlib import Path

import dagster as dg

from tests.support.pipelines import Lake, shown

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def test_the_tutorial_runs_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, printed in zip(blocks("python"), blocks("text"), strict=True):
        exec(code, names)
        assert capsys.readouterr().out == printed

    (tmp_path / "inbox/second.csv").write_text("order_id,status,status_ts\n00007,returned,9\n")
    with dg.DagsterInstance.ephemeral() as instance:
        lake = Lake(tmp_path, instance)
        lake.file.write_text(*blocks("yaml"))
        (result,) = lake.daemon.runs_of("ingest_due")
    assert shown(result)["rows"] == 1
    assert names["count"]("returned", names["snapshot"]) == 1
