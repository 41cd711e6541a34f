"""Takes events to the broker, badly."""

from collections import Counter
from random import Random

from event_grid import Event
from service_bus import Broker

QUEUE = "changes"


class NoCourier:
    """For a local lake, whose events the kernel brings."""

    def post(self, event: Event, *, lost: bool | None = None) -> bool:
        return True

    def flush(self) -> None:
        pass

    def send_unreadable(self) -> None:
        pass


class Courier:
    def __init__(self, broker: Broker, random: Random) -> None:
        self._broker, self._random = broker, random
        self._bag: list[Event] = []
        self._echoes: list[Event] = []
        self.unreadable: set[bytes] = set()
        self.mishaps: Counter[str] = Counter()

    def post(self, event: Event, *, lost: bool | None = None) -> bool:
        """Returns whether the event will ever arrive. Chance decides that, unless `lost` does."""
        if self._happens("dropped", 0.05 if lost is None else lost):
            return False
        if self._happens("unreadable", 0.02):
            self.send_unreadable()
        if self._happens("doubled", 0.1):
            self._bag.append(event)
        if self._happens("repeated much later", 0.05):
            self._echoes.append(event)
        if self._echoes and self._random.random() < 0.03:
            self._send_one(self._echoes)
        if self._happens("late and shuffled", 0.3):
            self._bag.append(event)
        else:
            self._broker.send(QUEUE, event)
        while len(self._bag) > 12:
            self._send_one(self._bag)
        return True

    def flush(self) -> None:
        """Afterwards, each event that was not dropped has been sent at least once."""
        while self._bag:
            self._send_one(self._bag)

    def flush_repeats(self) -> None:
        """Afterwards, no earlier event will be sent again."""
        self.flush()
        while self._echoes:
            self._send_one(self._echoes)

    def send_unreadable(self) -> None:
        form = self._random.choice([b"no JSON %d", b'{"no event": %d}', b"\xff\0%d", b'{"eventType": "%d'])
        body = form % len(self.unreadable)
        self.unreadable.add(body)
        self._broker.send(QUEUE, body)

    def _send_one(self, events: list[Event]) -> None:
        self._broker.send(QUEUE, events.pop(self._random.randrange(len(events))))

    def _happens(self, mishap: str, chance: float) -> bool:
        happens = self._random.random() < chance
        self.mishaps[mishap] += happens
        return happens
