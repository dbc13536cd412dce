"""What `serve` refuses. `test_browser.py` starts it."""

import os
import socket
import sys

import pytest


@pytest.mark.parametrize("port", [-1, 65536])
def test_a_port_out_of_range_is_refused(port, refused):
    assert "from 0 to 65535" in refused("serve", f"--port={port}")


def test_a_port_in_use_is_refused(refused):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert "in use" in refused("serve", f"--port={other.getsockname()[1]}")


def test_without_gradio_it_names_the_extra_and_leaves_the_environment(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    monkeypatch.setenv("GRADIO_SHARE", "True")
    before = dict(os.environ)
    assert "[web]" in refused("serve", "--port=0")
    assert dict(os.environ) == before
