import pytest
from monai.bundle import ConfigParser

from common.errors import DgsegError
from common.store.resolver import literal

CONFIG = {
    "side": 8,
    "size": ["@side", "$2 * @side"],
    "counter": {"_target_": "collections.Counter", "a": "@side"},
    "count": "$@counter['a']",
    "entry": {"size": "@size", "counter": "@counter", "more": "$@count + 1", "plain": "$1 + 1"},
    "object": "$[@counter.keys()]",
}


def test_references_are_followed_unless_kept():
    found = literal(ConfigParser(CONFIG), "entry", keep=["counter"])
    assert found == {"size": [8, 16], "counter": "@counter", "more": 9, "plain": "$1 + 1"}
    with pytest.raises(DgsegError, match="object is an expression whose value cannot be stored"):
        literal(ConfigParser(CONFIG), "object")


def test_nothing_is_built_on_request():
    found = literal(ConfigParser(CONFIG), "entry", build=False)
    assert (found["size"], found["counter"]["a"], found["more"]) == ([8, 16], 8, "$@count + 1")
