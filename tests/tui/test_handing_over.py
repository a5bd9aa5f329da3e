"""G, R and D give the terminal to a command, and the screen comes back as it was."""

import os

import pytest

from tests.processes import wait_until
from tests.tui.terminal import in_a_terminal


@pytest.fixture
def dialogue(sample_path):
    """`dialogue((keys, text), ...)` types each, and waits for the text, on the crash sample."""

    def dialogue(*turns):
        with in_a_terminal(str(sample_path("crash"))) as (process, terminal, shows):
            wait_until(lambda: shows(b"TagElementwiseAdds failed"))
            for keys, text in turns:
                shows.forget()
                os.write(terminal, keys)
                wait_until(lambda: shows(text))  # noqa: B023
            os.write(terminal, b"q")
            wait_until(lambda: shows(b"") and process.poll() is not None)
            assert process.returncode == 0

    return dialogue


def test_bisect_names_the_pass(dialogue):
    dialogue(
        (b"G", b"Run this trace's code?"),
        (b"y", b"SubtractByAdding:off was tried"),
        (b"\n", b"Steps"),
    )


def test_reduce_writes_the_model_and_its_script(dialogue, tmp_path):
    dialogue(
        (b"R", b"Run this trace's code?"),
        (b"y", b"reduced.pt2"),
        (b"\r", b"shows the same fault in a fresh process"),
        (b"\n", b"Steps"),
    )
    assert {"reduced.pt2", "reduced_repro.py"} <= set(os.listdir(tmp_path))


def test_debug_gives_a_post_mortem_with_the_current_node(dialogue):
    dialogue(
        (b"D", b"Run this trace's code?"),
        (b"y", b"(Pdb)"),
        (b"p right.name.upper()\n", b"NEG_DEFAULT"),
        (b"q\n", b"Steps"),
    )
