from pathlib import Path

import pytest

from dev.node.environment import expand, relocate


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(A)-$(A)", "1-1"),
        ("$(MISSING)", "$(MISSING)"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$1"),
        ("$A $(", "$A $("),
        ("$(NESTED)", "$(A)"),
    ],
)
def test_variables_expand_as_in_kubernetes(text, expanded):
    assert expand(text, {"A": "1", "NESTED": "$(A)"}) == expanded


@pytest.mark.parametrize(
    ("text", "relocated"),
    [
        ("/data", "/pod/data"),
        ("--in=/data/a --out /data/b", "--in=/pod/data/a --out /pod/data/b"),
        ("unix:///data/socket", "unix:///pod/data/socket"),
        ('{"path": "/data"}', '{"path": "/pod/data"}'),
        ("/data/inner/file", "/pod/inner/file"),
        ("/database /data-old /var/data http://data", "/database /data-old /var/data http://data"),
    ],
)
def test_only_paths_under_a_mount_are_relocated(text, relocated):
    assert relocate(text, {"/data": Path("/pod/data"), "/data/inner": Path("/pod/inner")}) == relocated
