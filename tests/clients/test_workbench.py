"""The workbench, in Chromium. Every test also fails on an error in the console, or a request to anywhere else."""

import json
import re
import shutil
from collections.abc import Iterator

import pytest
import requests
from playwright.sync_api import Browser, ConsoleMessage, Locator, Route, expect, sync_playwright

from harness import ADMIN, PATIENCE, REPOSITORY, Agent, Project, eventually, view

# Without these, Chromium calls its makers.
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
READER = ("reader", "reader-secret")
ORDER = {"shop": "north", "address": {"city": "Oslo"}, "items": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}]}
SHOP = r"""{
  "namefilter": "order.*\\.json",
  "columns": [
    { "accessor": "$.shop", "alias": "shop", "datatype": "VARCHAR(8)" }
  ]
}
"""
SETTINGS = f"""
[users.{READER[0]}]
password = '{READER[1]}'
views = ['*']
"""
SUBSCRIPTION = """
[subscriptions.{0}]
view = 's.shop'
target = 'sqlite:{0}.db'
table = 't_shop'
"""

expect.set_options(timeout=PATIENCE * 1000)


class Workbench:
    """The page, open in a browser of its own."""

    def __init__(self, browser: Browser, project: Project) -> None:
        self.project = project
        self.context = browser.new_context(
            http_credentials={"username": ADMIN[0], "password": ADMIN[1]}, viewport={"width": 1440, "height": 900}
        )
        self.context.set_default_timeout(PATIENCE * 1000)
        self.page = self.context.new_page()
        # Chromium logs each request that fails. A test lists here the failures that it brings about.
        self.expected: list[str] = []
        self.errors: list[str] = []
        self.requests: list[str] = []
        self.page.on("console", self._hear)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.context.on("request", lambda request: self.requests.append(request.url))
        self.editor = self.page.get_by_label("Text of the view")
        self.name = self.page.get_by_label("File name")
        self.state = self.page.locator("#view-state")
        self.dialog = self.page.get_by_role("dialog")
        self.findings = self.page.get_by_role("group", name="Findings").get_by_role("button")

    def _hear(self, message: ConsoleMessage) -> None:
        expected = message.text.startswith("Failed to load") and any(part in message.text for part in self.expected)
        if message.type in ("error", "warning") and not expected:
            self.errors.append(f"{message.text} at {message.location['url']}")

    def start(self, tab: str = "views") -> Agent:
        agent = self.project.serve()
        self.url = f"http://127.0.0.1:{agent.port('http')}/"
        self.page.goto(f"{self.url}#{tab}")
        expect(self.page.get_by_role("tabpanel")).to_be_visible()
        return agent

    def item(self, tree: str, name: str) -> Locator:
        items = self.page.get_by_role("tree", name=tree, exact=True).get_by_role("treeitem")
        return items.filter(has=self.page.locator(".label").and_(self.page.get_by_text(name, exact=True))).first

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def tab(self, name: str) -> Locator:
        return self.page.get_by_role("tab", name=name)

    def open_view(self, file: str = "shop.view") -> None:
        self.item("Saved views", file).click()
        expect(self.name).to_have_value(file)

    def press(self, *keys: str) -> None:
        for key in keys:
            self.page.keyboard.press(key)

    def tab_to(self, target: Locator, key: str = "Tab") -> None:
        """Presses the key until the focus is on or in the target. At each stop, the focus must show."""
        expect(target).to_be_visible()
        for _ in range(40):
            self.press(key)
            assert self.page.evaluate("""() => {
                const focused = document.activeElement;
                const ringed = [focused, focused.closest(".editor")].map((each) => each && getComputedStyle(each));
                const frame = focused.matches(".body") && getComputedStyle(focused.parentElement, "::after");
                return ringed.some((style) => style && style.outlineStyle !== "none") || frame.borderStyle === "solid";
            }""")
            if target.evaluate("(element) => element.contains(document.activeElement)"):
                return
        pytest.fail(f"{key} does not reach {target}")

    def shows(self, rows: list[list[str]], grid: str = "preview") -> None:
        """Waits for these rows, not counting the columns `_file` and `_row`. The first is the columns' names."""
        script = """(grid) => {
            const names = [...grid.querySelectorAll("th > span")].map((name) => name.textContent);
            const texts = (row) => [...row.cells].map((cell) => cell.textContent);
            const rows = [names, ...[...grid.querySelectorAll("tbody tr")].map(texts)];
            return rows.map((row) => row.filter((_, index) => !["_file", "_row"].includes(names[index])));
        }"""
        eventually(rows, lambda: self.page.locator(f"#{grid}").evaluate(script))

    def serves(self, name: str) -> None:
        """Waits for the agent to load a view that has been saved."""
        with self.project.agents[-1].connect() as connection:
            query = "SELECT count(*) FROM information_schema.tables WHERE table_name = %s"
            eventually((1,), lambda: connection.execute(query, [name]).fetchone())

    def stored(self, file: str = "shop.view") -> str:
        return (self.project.directory / "views" / file).read_bytes().decode()


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET.split(), "--disable-sync"])


@pytest.fixture
def shop(project: Project) -> Project:
    project.write("lake/2026/order-1.json", ORDER)
    project.write("lake/other/note.ndjson", {"text": "not an order"})
    project.write("views/shop.view", SHOP)
    project.configure(SETTINGS)
    return project


@pytest.fixture
def bench(browser: Browser, shop: Project) -> Iterator[Workbench]:
    bench = Workbench(browser, shop)
    yield bench
    bench.context.close()
    assert bench.errors == []
    assert [url for url in bench.requests if not url.startswith(bench.url)] == []


def test_a_view_is_made_saved_and_queried_by_mouse(bench: Workbench) -> None:
    bench.start()
    bench.item("Lake", "2026").click()
    bench.item("Lake", "order-1.json").click()
    bench.item("Fields", "shop").click()
    bench.shows([["shop"], ["north"]])
    # These come faster than their answers, and none may be lost.
    bench.item("Fields", "items").click()
    bench.item("Fields", "sku").click()
    bench.item("Fields", "n").dblclick()
    rows = [["shop", "sku", "n"], ["north", "a", "1"], ["north", "b", "2"]]
    bench.shows(rows)

    bench.name.fill("line")
    bench.button("Save").click()
    expect(bench.state).to_have_text("Saved")
    assert bench.stored("line.view") == bench.editor.input_value()
    expect(bench.item("Saved views", "line.view")).to_have_attribute("aria-selected", "true")

    bench.serves("line")
    bench.tab("SQL").click()
    bench.item("Views and their columns", "line").click()
    bench.button("Run").click()
    bench.shows(rows, "result")


def test_a_view_is_made_saved_and_queried_by_keyboard(bench: Workbench) -> None:
    bench.start()
    bench.tab_to(bench.page.get_by_role("tree", name="Lake"))
    bench.press("ArrowRight")
    expect(bench.item("Lake", "order-1.json")).to_be_visible()
    bench.press("ArrowRight", "Enter")
    bench.tab_to(bench.page.get_by_role("tree", name="Fields"))
    bench.press("ArrowDown", "Enter")
    bench.shows([["shop"], ["north"]])
    bench.press("i", "Enter", "ArrowRight", "ArrowRight")
    expect(bench.item("Fields", "sku")).to_be_focused()
    bench.press("Enter")
    rows = [["shop", "sku"], ["north", "a"], ["north", "b"]]
    bench.shows(rows)
    expect(bench.item("Fields", "sku")).to_be_focused()

    bench.press("Control+s")
    expect(bench.name).to_be_focused()
    bench.page.keyboard.type("line")
    bench.press("Control+s")
    expect(bench.state).to_have_text("Saved")
    bench.tab_to(bench.page.get_by_role("group", name="Rows of the preview"))

    bench.serves("line")
    bench.tab_to(bench.tab("Views"), "Shift+Tab")
    bench.press("ArrowRight")
    bench.tab_to(bench.page.get_by_label("SQL query"))
    bench.page.keyboard.type("SELECT shop, sku FROM line ORDER BY sku")
    bench.press("Control+Enter")
    bench.shows(rows, "result")

    bench.tab_to(bench.tab("SQL"), "Shift+Tab")
    bench.press("End")
    expect(bench.page.get_by_text("No subscriptions")).to_be_visible()
    bench.press("ArrowRight")
    expect(bench.tab("Views")).to_be_focused()
    expect(bench.name).to_have_value("line.view")


def test_a_tree_folds_and_a_whole_object_becomes_a_column(bench: Workbench) -> None:
    bench.start()
    bench.page.get_by_label("Open a file by its path").fill("2026/order-1.json")
    bench.press("Enter")
    bench.item("Fields", "city").focus()
    bench.press("ArrowLeft", "ArrowLeft")
    expect(bench.item("Fields", "address")).to_have_attribute("aria-expanded", "false")
    expect(bench.item("Fields", "city")).to_have_count(0)
    bench.press("Shift+Enter")
    bench.shows([["address"], ['{"city":"Oslo"}']])
    bench.press("End")
    expect(bench.item("Fields", "1")).to_be_focused()
    bench.press("Home", "Enter")
    expect(bench.page.get_by_role("tree", name="Fields").get_by_role("treeitem")).to_have_count(1)


def test_a_run_of_lone_directories_opens_at_once(bench: Workbench) -> None:
    bench.project.write("lake/logs/y=2026/m=03/d=02/PT1H.json", {"level": "info"})
    bench.start()
    bench.item("Lake", "logs").click()
    expect(bench.item("Lake", "y=2026/m=03/d=02")).to_have_attribute("aria-expanded", "true")
    bench.item("Lake", "PT1H.json").click()
    expect(bench.item("Fields", "level")).to_be_visible()


def test_the_list_of_views_follows_their_directory(bench: Workbench) -> None:
    bench.start()
    bench.item("Saved views", "shop.view").focus()
    bench.project.write("views/broken.view", "{")
    expect(bench.item("Saved views", "broken.view").get_by_role("img", name="faulty")).to_be_visible()
    expect(bench.item("Saved views", "shop.view")).to_be_focused()


def test_a_view_is_drafted_from_an_avro_file(bench: Workbench) -> None:
    bench.project.write("lake/orders-1.avro", (REPOSITORY / "samples/lake/orders/orders-1.avro").read_bytes())
    bench.start()
    bench.item("Lake", "orders-1.avro").click()
    expect(bench.item("Fields", "Record 1")).to_be_visible()
    bench.button("Draft a view").click()
    expect(bench.page.get_by_role("cell", name="orders-1.avro").first).to_be_visible()
    expect(bench.state).to_have_text("Not saved")
    bench.press("Control+s")
    expect(bench.state).to_have_text("Saved")
    assert bench.stored(bench.name.input_value()) == bench.editor.input_value()


def test_findings_follow_typing_and_lead_to_their_line(bench: Workbench) -> None:
    bench.start()
    bench.open_view()
    bench.shows([["shop"], ["north"]])
    bench.editor.fill(SHOP.replace("$.shop", "$.Shop"))
    finding = bench.findings.filter(has_text="finds nothing")
    expect(finding).to_contain_text("$.shop")
    expect(finding).to_contain_text("line 4")
    marked = bench.page.locator("#view-editor .lines > :is(.error, .warning)")
    expect(marked).to_have_text([re.compile(r"\$\.Shop")])
    finding.click()
    expect(bench.editor).to_be_focused()
    assert bench.editor.evaluate("(area) => area.value.slice(0, area.selectionStart).split('\\n').length") == 4

    bench.editor.fill(SHOP)
    bench.shows([["shop"], ["north"]])
    expect(marked).to_have_count(0)
    bench.editor.fill(SHOP.replace("]", ""))
    expect(bench.page.locator("#preview-summary")).to_contain_text("The view has an error")
    expect(bench.findings.get_by_role("img", name="error")).to_be_visible()


def test_the_caret_lands_where_the_text_is_shown(bench: Workbench) -> None:
    bench.start()
    bench.editor.fill("// A line.\n" * 40 + f"\t/* {'far to the right ' * 20} */ 12345")
    number = bench.page.locator("#view-editor .number")

    def select_number() -> object:
        number.scroll_into_view_if_needed()
        number.dblclick(force=True)
        return bench.editor.evaluate("(area) => area.value.slice(area.selectionStart, area.selectionEnd)")

    # The page may still move, as the answer about the view comes in.
    eventually("12345", select_number)


def test_a_late_preview_is_dropped(bench: Workbench) -> None:
    bench.start()
    held: list[Route] = []
    bench.page.route("**/preview", lambda route: held.append(route), times=1)
    bench.editor.fill(SHOP.replace('"shop"', '"early"'))
    eventually(1, lambda: bench.page.evaluate("0") or len(held))
    bench.editor.fill(SHOP)
    bench.shows([["shop"], ["north"]])
    held[0].fulfill(json={"columns": [{"name": "early", "datatype": "TEXT"}], "rows": [], "findings": []})
    bench.page.wait_for_timeout(300)
    bench.shows([["shop"], ["north"]])


def test_an_added_column_can_be_undone(bench: Workbench) -> None:
    bench.start()
    bench.open_view()
    bench.item("Lake", "2026").click()
    bench.item("Lake", "order-1.json").click()
    bench.item("Fields", "city").click()
    expect(bench.page.get_by_role("cell", name="Oslo")).to_be_visible()
    bench.editor.press("Control+z")
    expect(bench.editor).to_have_value(SHOP)
    expect(bench.state).to_have_text("Saved")


def test_edits_are_not_lost_without_a_warning(bench: Workbench) -> None:
    bench.start()
    bench.open_view()
    bench.editor.fill(f"// Mine.\n{SHOP}")
    bench.button("New view").click()
    expect(bench.dialog).to_contain_text("shop.view has changes")
    bench.press("Escape")
    expect(bench.editor).to_have_value(f"// Mine.\n{SHOP}")

    with bench.page.expect_event("dialog") as leaving:
        bench.page.evaluate("setTimeout(() => location.reload())")
    assert leaving.value.type == "beforeunload"
    leaving.value.dismiss()

    bench.button("New view").click()
    bench.button("Discard").click()
    expect(bench.editor).to_have_value("")
    assert bench.stored() == SHOP


@pytest.mark.parametrize(
    ("choice", "stored", "shown"),
    [("Keep editing", "Theirs", "Mine"), ("Take theirs", "Theirs", "Theirs"), ("Overwrite with yours", "Mine", "Mine")],
)
def test_a_save_does_not_overwrite_another_edit_unasked(bench: Workbench, choice: str, stored: str, shown: str) -> None:
    bench.expected = ["409"]
    bench.start()
    bench.open_view()
    bench.editor.fill(f"// Mine\n{SHOP}")
    bench.project.write("views/shop.view", f"// Theirs\n{SHOP}")
    bench.press("Control+s")
    expect(bench.dialog).to_contain_text("Someone else has changed shop.view")
    expect(bench.dialog.locator("mark")).to_have_text(["// Theirs", "// Mine"])
    assert bench.stored() == f"// Theirs\n{SHOP}"
    bench.button(choice).click()
    expect(bench.state).to_have_text("Saved" if stored == shown else "Not saved")
    expect(bench.editor).to_have_value(f"// {shown}\n{SHOP}")
    assert bench.stored() == f"// {stored}\n{SHOP}"


def test_a_new_view_does_not_take_a_name_that_is_in_use(bench: Workbench) -> None:
    bench.expected = ["409"]
    bench.start()
    bench.editor.fill("{}")
    bench.name.fill("shop")
    bench.press("Enter")
    expect(bench.dialog).to_contain_text("Someone else has already made shop.view")
    bench.press("Enter")
    expect(bench.name).to_be_editable()
    assert bench.stored() == SHOP


def test_a_view_that_was_deleted_meanwhile_can_be_saved_again(bench: Workbench) -> None:
    bench.expected = ["404", "409"]
    bench.start()
    bench.open_view()
    bench.editor.fill(f"// Mine\n{SHOP}")
    (bench.project.directory / "views/shop.view").unlink()
    bench.press("Control+s")
    expect(bench.dialog).to_contain_text("Someone else has deleted shop.view")
    bench.button("Overwrite with yours").click()
    expect(bench.state).to_have_text("Saved")
    assert bench.stored() == f"// Mine\n{SHOP}"


def test_windows_line_ends_are_kept(bench: Workbench) -> None:
    bench.project.write("views/shop.view", SHOP.replace("\n", "\r\n"))
    bench.start()
    bench.open_view()
    expect(bench.state).to_have_text("Saved")
    bench.editor.fill(f"// Mine\n{SHOP}")
    bench.press("Control+s")
    expect(bench.state).to_have_text("Saved")
    assert bench.stored() == f"// Mine\n{SHOP}".replace("\n", "\r\n")


def test_a_sql_view_is_previewed_and_saved(bench: Workbench) -> None:
    bench.project.write("views/loud.sql", "SELECT upper(shop) AS shop FROM shop")
    bench.start()
    bench.open_view("loud.sql")
    bench.shows([["shop"], ["NORTH"]])
    bench.editor.fill("SELECT upper(shop) || '!' AS shop FROM shop")
    bench.shows([["shop"], ["NORTH!"]])
    bench.press("Control+s")
    expect(bench.state).to_have_text("Saved")
    assert "'!'" in bench.stored("loud.sql")


def test_a_query_fails_is_cancelled_and_is_cut_short(bench: Workbench) -> None:
    bench.expected = ["status of 4"]
    bench.start("sql")
    query = bench.page.get_by_label("SQL query")
    query.fill("SELECT * FROM nowhere")
    bench.press("Control+Enter")
    expect(bench.page.get_by_role("alert")).to_contain_text("nowhere")

    query.fill(f"SELECT max(i % 7) FROM generate_series(1, {10**15}) AS g(i)")
    with bench.page.expect_request("**/api/sql"):
        bench.press("Control+Enter")
    with bench.page.expect_event("requestfailed"):
        bench.button("Cancel").click()
    expect(bench.page.get_by_text("The query was cancelled")).to_be_visible()

    query.fill("SELECT i, NULL AS nothing FROM generate_series(1, 5000) AS g(i)")
    bench.press("Control+Enter")
    expect(bench.page.locator("#result-summary")).to_contain_text("The first 1,000 rows")
    expect(bench.page.locator("#result .null")).to_have_count(1000)


def test_subscriptions_show_their_state_lag_and_rejects(bench: Workbench) -> None:
    bench.project.configure(SUBSCRIPTION.format("first") + SUBSCRIPTION.format("second"))
    bench.start("subscriptions")
    expect(bench.page.get_by_text("2 of 2 following")).to_be_visible()
    bench.tab_to(bench.button("second"))
    bench.press("Enter")
    expect(bench.page.get_by_role("heading", name="second")).to_be_visible()

    bench.project.write("lake/2026/order-2.json", {"shop": "far too long a name"})
    rejects = bench.page.get_by_role("table", name="Rejects")
    expect(rejects).to_contain_text("2026/order-2.json")
    expect(rejects).to_contain_text("the column takes 8")
    expect(bench.page.get_by_role("img", name="Lag from")).to_be_visible()
    expect(bench.button("second")).to_be_focused()


def test_markup_stays_text(bench: Workbench) -> None:
    # It has no slash, so that it can be a file's name too.
    markup = "<img src=x class=planted><b class=planted>&lt;b&gt;#?%"
    project = bench.project
    project.write(f"lake/{markup}/order{markup}.json", {"shop": markup, markup: markup})
    text = json.dumps(view({markup: "TEXT"}, namefilter="order<.*", description=markup))
    project.write("views/<b class=planted>.view", text)
    project.write("views/faulty.view", {markup: 1})
    project.configure(SUBSCRIPTION.format("follower"))
    bench.start()
    bench.item("Lake", markup).click()
    bench.item("Lake", f"order{markup}.json").click()
    expect(bench.item("Fields", markup).locator(".value")).to_have_text(f'"{markup}"')
    bench.open_view("faulty.view")
    expect(bench.findings).to_contain_text([markup])
    bench.open_view("<b class=planted>.view")
    expect(bench.page.locator("#view-editor .lines")).to_have_text(text)
    bench.shows([[markup], [markup]])

    bench.tab("SQL").click()
    bench.item("Views and their columns", "<b class=planted>").click()
    bench.press("Control+Enter")
    bench.shows([[markup], [markup]], "result")

    bench.tab("Subscriptions").click()
    expect(bench.page.get_by_role("table", name="Rejects")).to_contain_text(f"{markup}/order{markup}.json")
    expect(bench.page.get_by_role("table", name="Faulty views")).to_contain_text(markup)
    expect(bench.page.locator(".planted")).to_have_count(0)


def test_a_bad_file_and_a_stopped_agent_are_reported(bench: Workbench) -> None:
    bench.expected = ["status of 4", "net::ERR_"]
    bench.project.write("lake/torn.json", '{"shop": ')
    agent = bench.start()
    bench.item("Lake", "torn.json").click()
    expect(bench.page.get_by_role("alert")).to_contain_text("The file cannot be read")
    bench.project.write("lake/torn.json", ORDER)
    bench.button("Try again").click()
    expect(bench.item("Fields", "shop")).to_be_visible()

    bench.open_view()
    agent.kill()
    bench.editor.fill(f"// Mine\n{SHOP}")
    bench.press("Control+s")
    expect(bench.page.locator("#toast")).to_contain_text("The view is not saved")
    expect(bench.state).to_have_text("Not saved")
    bench.tab("Subscriptions").click()
    expect(bench.page.get_by_role("alert")).to_contain_text("The agent does not answer")


def test_only_admins_are_let_in(browser: Browser, shop: Project) -> None:
    url = f"http://127.0.0.1:{shop.serve().port('http')}/"
    with browser.new_context(http_credentials={"username": READER[0], "password": READER[1]}) as context:
        page = context.new_page()
        answer = page.goto(url)
        assert answer is not None
        assert answer.status == 403
        expect(page.get_by_role("tab")).to_have_count(0)

    calls = [("GET", path) for path in ("sources", "status", "sources/s/files", "sources/s/views/shop.view")]
    calls += [("GET", "sources/s/file?path=2026/order-1.json"), ("PUT", "sources/s/views/new.view")]
    calls += [("POST", path) for path in ("sql", "sources/s/infer", "sources/s/edit", "sources/s/preview")]
    with requests.Session() as session:
        session.trust_env = False
        session.headers["X-Lakeview"] = "workbench"
        for method, path in calls:
            body = None if method == "GET" else {"text": SHOP, "version": None}
            for user, status in ((None, 401), ((ADMIN[0], "wrong"), 401), (READER, 403)):
                refusal = session.request(method, f"{url}api/{path}", json=body, auth=user, timeout=PATIENCE)
                assert refusal.status_code == status, (path, user)
        policy = session.get(url, auth=ADMIN, timeout=PATIENCE).headers["Content-Security-Policy"]
        assert "default-src 'self'" in policy
    assert not (shop.directory / "views/new.view").exists()
