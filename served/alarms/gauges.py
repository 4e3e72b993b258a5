"""The metrics of alarms and references. Call these in a transaction."""

from served.alarms.observation import History
from served.alarms.references import pinned_tokens
from served.analysis.totals import Totals
from served.ledger import alarms, references, samples
from served.ledger.references import SHARED, Reference
from served.ledger.store import Ledger


def publish(ledger: Ledger) -> None:
    if not ledger.cursor_at("published"):
        history = History(ledger)
        for reference in references.all_shared(ledger):
            publish_reference(ledger, history, reference)
        ledger.move_cursor("published", 1)
    samples.zero(ledger, "served_alarm_firing")
    for alarm in alarms.firing(ledger):
        Totals(ledger, **alarm.series._asdict()).set("served_alarm_firing", 1, rule=alarm.rule)


def publish_reference(ledger: Ledger, history: History, reference: Reference) -> None:
    if reference.scope == SHARED:
        totals = Totals(ledger, **reference.series._asdict())
        totals.set("served_preamble_reference_tokens", pinned_tokens(history.observe(reference.latest), reference))
        totals.add("served_alarm_firing", 0, rule="jump")
