import os

from laketender_assets.resources import Fleet


def test_a_config_that_was_read_while_it_was_being_saved_is_read_again(tmp_path):
    file = tmp_path / "laketender.yaml"
    fleet = Fleet(file)

    for text, tables in (("", []), ("tables: {orders: orders}", ["orders"])):
        file.write_text(text)
        os.utime(file, (1, 1))
        assert list(fleet.config().tables) == tables
