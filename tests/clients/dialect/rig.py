"""Runs cases on PostgreSQL, and on lakeview in four ways."""

from dataclasses import dataclass

from answers import Outcome
from dialect import servers
from dialect.case import Case, Expect
from dialect.servers import Client
from dialect.verdict import INVALID, Difference, Failure, error_problem, is_invalid, judge, report
from generated_sql import Query, shrink

PLAIN, RESTRICTED = "plain", "restricted view"
# Shrinking takes some dozens of queries. The failures after these are reported as they are.
MOST_SHRUNK = 40


def case_of(query: Query) -> Case:
    return Case(str(query), Expect.ANSWER if query.core else Expect.ANSWER_OR_REFUSAL, generated=query)


@dataclass(frozen=True)
class Trial:
    """A case that lakeview got right in the plain way."""

    case: Case
    expected: Outcome
    plain: Outcome

    def fits_a_view(self) -> bool:
        names = [column.name for column in self.expected.columns]
        # A SQL view is computed in UTC for every reader.
        return len(set(names)) == len(names) and self.case.time_zone == "UTC"

    def judge(self, outcome: Outcome, way: str) -> Difference | None:
        # What cannot be planned makes a faulty view, whose SQLSTATE is another.
        if way == RESTRICTED and self.plain.state and outcome.state:
            problem = error_problem(self.case, self.plain, outcome)
            return Difference(problem, str(self.expected), str(outcome)) if problem else None
        # Even where a refusal is allowed, one way may not refuse what another answers.
        if outcome.state and not (self.plain.state or self.case.may_skip_a_bad_value()):
            return Difference("error", str(self.expected), str(outcome))
        return judge(self.case, self.expected, outcome, through_view=way == RESTRICTED)


class Rig:
    def __init__(self, postgres: Client, ways: dict[str, Client], *, is_control: bool) -> None:
        """`ways` has `PLAIN`. Unless that is a PostgreSQL, each check starts an agent with the cases as views."""
        self.postgres = postgres
        self.ways = ways
        self.is_control = is_control

    def check(self, cases: list[Case]) -> None:
        failures = []
        trials = []
        for case in cases:
            expected = self.postgres.run(case.sql, case.time_zone)
            plain = self.ways[PLAIN].run(case.sql, case.time_zone)
            if difference := judge(case, expected, plain):
                failures.append(Failure(case, [PLAIN], difference))
            elif case.reads_a_table():
                trials.append(Trial(case, expected, plain))

        for trial, through_view in zip(trials, self.through_views(trials), strict=True):
            case = trial.case
            outcomes = {way: client.run(case.sql, case.time_zone) for way, client in self.ways.items() if way != PLAIN}
            if through_view:
                outcomes[RESTRICTED] = through_view
            found = {way: wrong for way, outcome in outcomes.items() if (wrong := trial.judge(outcome, way))}
            if found:
                failures.append(Failure(case, list(found), next(iter(found.values()))))

        report([*map(self.shrunk, failures[:MOST_SHRUNK]), *failures[MOST_SHRUNK:]], len(cases))

    def through_views(self, trials: list[Trial]) -> list[Outcome | None]:
        """For each trial, what the reader of its view gets."""
        views = {f"case_{n}": trial.case.sql for n, trial in enumerate(trials) if trial.fits_a_view()}
        if self.is_control or not views:
            return [None] * len(trials)
        with servers.agent(sql_views=views) as reader:
            return [
                reader.run(f"SELECT * FROM case_{n}", trial.case.time_zone) if trial.fits_a_view() else None
                for n, trial in enumerate(trials)
            ]

    def shrunk(self, failure: Failure) -> Failure:
        problem = failure.difference.problem
        client = self.ways.get(failure.ways[0])
        if not (client and failure.case.generated) or problem == INVALID or problem.startswith("crashed"):
            return failure
        least = failure

        def fails(query: Query) -> bool:
            nonlocal least
            case = case_of(query)
            expected = self.postgres.run(case.sql)
            if is_invalid(case, expected):
                return False
            difference = judge(case, expected, client.run(case.sql))
            if difference is None or difference.problem != problem:
                return False
            least = Failure(case, failure.ways, difference)
            return True

        shrink(failure.case.generated, fails)
        return least

    def share_with_rows(self, cases: list[Case]) -> float:
        """The share of the cases for which PostgreSQL gives any row. The others prove little."""
        return sum(bool(self.postgres.run(case.sql).rows) for case in cases) / len(cases)
