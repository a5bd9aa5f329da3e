import pytest

from passviz.errors import InputError
from passviz.trace import Recipe, Step
from passviz.tui.state.switches import SwitchState

RUNS = [Step("pass", "Fuse", run=1), Step("pass", "Fuse", run=2)]


def states(state):
    return [state.decide(run).enabled for run in RUNS]


def test_off_and_on_again_gives_the_first_recipe():
    state = SwitchState(Recipe())
    state.set(state.toggled(RUNS))
    assert state.recipe.option_switches == {"Fuse": False}
    state.set(state.toggled(RUNS))
    assert state.recipe == Recipe()


def test_a_toggle_outranks_the_file():
    state = SwitchState(Recipe(file_switches={"ALL": False}))
    state.set(state.toggled(RUNS))
    assert states(state) == [True, True]


def test_one_run_is_switched_alone_and_the_pass_key_then_restores_all():
    state = SwitchState(Recipe())
    state.set(state.run_toggled(RUNS[1]))
    assert states(state) == [True, False]
    state.set(state.toggled(RUNS))
    assert state.recipe == Recipe()


def test_all_on_all_off_and_only_this_are_undone_in_turn():
    state = SwitchState(Recipe(file_switches={"Fuse#2": False}))
    seen = [states(state)]
    for switches in (state.all_on(), state.all_off(), state.only(RUNS[0])):
        state.set(switches)
        seen.append(states(state))
    assert seen == [[True, False], [True, True], [False, False], [True, True]]
    for earlier in reversed(seen[:-1]):
        state.undo()
        assert states(state) == earlier
    with pytest.raises(InputError, match="no switch to undo"):
        state.undo()


def test_a_pass_that_cannot_be_switched_says_so():
    with pytest.raises(InputError, match="Partitioner cannot be switched"):
        SwitchState(Recipe()).toggled([Step("pass", "Partitioner", run=1, switchable=False)])
