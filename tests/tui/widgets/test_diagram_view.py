import asyncio

from msgspec.structs import replace
from textual import events
from textual.app import App
from textual.containers import Horizontal

from passviz.render.theme import load_theme
from passviz.tui.widgets.diagram_view import DiagramView, Overview
from tests.builder import tensor
from tests.render.diagram.reading import layered_model, one_step


class Host(App):
    CSS = "DiagramView { border: round white; }"

    def compose(self):
        self.view, self.heard = DiagramView(load_theme("dark")), []
        self.overview = Overview(self.view)
        yield Horizontal(self.view, self.overview)

    def on_diagram_view_selected(self, message):
        self.heard.append(("selected", message.node_id))

    def on_diagram_view_entered(self, message):
        self.heard.append(("entered", message.node_id))


def lines_of(widget):
    return [widget.render_line(y).text for y in range(widget.size.height)]


def play(story):
    before = layered_model(60)
    after = [replace(n, val=tensor(8)) if n.id in (103, 503) else n for n in before]

    async def run():
        app = Host()
        async with app.run_test(size=(44, 24)) as pilot:
            app.view.show(*one_step(before, after))
            await pilot.pause()
            await story(app, pilot)

    asyncio.run(run())


def test_a_click_selects_and_a_double_click_enters():
    async def story(app, pilot):
        assert any("▶ ~ tanh" in line for line in lines_of(app.view))
        y = 1 + app.view.viewport.visible()[102]
        await pilot.click(app.view, offset=(15, y), times=2)
        await pilot.pause()
        assert app.heard == [("selected", 102), ("entered", 102)]

    play(story)


def test_following_another_view_leaves_a_fold_shut():
    async def story(app, pilot):
        app.view.set_mode("modules")
        app.view.follow(212)
        assert app.view.selected == 212
        assert sum("▶ ▸ model.layers.20" in line for line in lines_of(app.view)) == 1

    play(story)


def test_the_wheel_scrolls_and_leaves_the_selection():
    async def story(app, pilot):
        lines = lines_of(app.view)
        app.view.post_message(events.MouseScrollDown(app.view, 9, 9, 0, 1, 0, False, False, False))
        await pilot.pause()
        assert lines_of(app.view)[:-3] == lines[3:]
        assert app.view.selected == 103

    play(story)


def test_the_overview_shows_both_changes_and_a_click_goes_to_one():
    async def story(app, pilot):
        near, far = (y for y, line in enumerate(lines_of(app.overview)) if "~" in line)
        assert lines_of(app.overview)[near] == "~┃"
        await pilot.click(app.overview, offset=(0, far))
        await pilot.pause()
        assert app.heard == [("selected", 503)]
        assert lines_of(app.overview)[far] == "~┃"
        await pilot.click(app.overview, offset=(0, 23))
        assert any("output" in line for line in lines_of(app.view))

    play(story)
