import pytest

from laketender.config.properties import read_writer_properties
from laketender.errors import UsageError

PROPERTIES = {"hoodie.clean.automatic": "false", "hoodie.write.lock.zookeeper.url": "a:1,b:2"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "line",
    [
        "{}={}",
        " {} = {}  ",
        "{}: {}",
        "{}\t{}",
        "  '{}' = '{}',",
        '"{}": "{}",',
        '  .option("{}", "{}") \\',
        "--hoodie-conf {}={} \\",
    ],
)
def test_properties_are_read_as_jobs_keep_them(tmp_path, line, encoding):
    lines = ["# The job's options", "options = {", *(line.format(*pair) for pair in PROPERTIES.items()), "}"]
    (tmp_path / "job").write_bytes("\r\n".join(lines).encode(encoding))
    assert read_writer_properties(tmp_path / "job") == PROPERTIES


def test_json_on_one_line_is_read(tmp_path):
    (tmp_path / "job").write_text('{"hoodie.clean.automatic": false, "hoodie.write.lock.zookeeper.url": "a:1,b:2"}')
    assert read_writer_properties(tmp_path / "job") == PROPERTIES


def test_a_file_with_no_properties_is_not_taken_for_a_writer_that_sets_none(tmp_path):
    (tmp_path / "job").write_text("Dear team,\n")
    with pytest.raises(UsageError, match="holds no properties"):
        read_writer_properties(tmp_path / "job")
