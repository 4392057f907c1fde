"""File formats, as bytes in and Arrow out. Nothing here knows of tables or storage."""
