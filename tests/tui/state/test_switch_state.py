import pytest

from passviz.errors import InputError
from passviz.trace import Recipe, Step
from passviz.tui.state.switches import SwitchState

RUNS = [Step("pass", "Fuse", run=1), Step("pass", "Fuse", run=2)]


def states(board):
    return [board.decide(run).enabled for run in RUNS]


def test_off_and_on_again_gives_the_first_recipe():
    board = SwitchState(Recipe())
    board.set(board.toggled(RUNS))
    assert board.recipe.option_switches == {"Fuse": False}
    board.set(board.toggled(RUNS))
    assert board.recipe == Recipe()


def test_a_toggle_outranks_the_file():
    board = SwitchState(Recipe(file_switches={"ALL": False}))
    board.set(board.toggled(RUNS))
    assert states(board) == [True, True]


def test_one_run_is_switched_alone_and_the_pass_key_then_restores_all():
    board = SwitchState(Recipe())
    board.set(board.run_toggled(RUNS[1]))
    assert states(board) == [True, False]
    board.set(board.toggled(RUNS))
    assert board.recipe == Recipe()


def test_all_on_all_off_and_only_this_are_undone_in_turn():
    board = SwitchState(Recipe(file_switches={"Fuse#2": False}))
    seen = [states(board)]
    for switches in (board.all_on(), board.all_off(), board.only(RUNS[0])):
        board.set(switches)
        seen.append(states(board))
    assert seen == [[True, False], [True, True], [False, False], [True, True]]
    for earlier in reversed(seen[:-1]):
        board.undo()
        assert states(board) == earlier
    with pytest.raises(InputError, match="no switch to undo"):
        board.undo()


def test_a_pass_that_cannot_be_switched_says_so():
    with pytest.raises(InputError, match="Partitioner cannot be switched"):
        SwitchState(Recipe()).toggled([Step("pass", "Partitioner", run=1, switchable=False)])
