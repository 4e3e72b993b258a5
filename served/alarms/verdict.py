"""Whether runs may be believed."""

from served.errors import ServedError
from served.ledger import alarms, requests
from served.ledger.alarms import Alarm
from served.ledger.selection import Selection
from served.ledger.store import Ledger


def verdict(ledger: Ledger, selection: Selection) -> list[Alarm]:
    """The alarms that fire. For a selection, those that any of its runs raised and that nobody has accepted."""
    if not (runs := selection.runs(ledger, None if selection else 1)):
        raise ServedError("no request matches, so nothing was checked." if selection else "the ledger has no requests.")
    if not selection:
        return alarms.firing(ledger)
    records = (record for run in runs for record in requests.records_of(ledger, run))
    if not any(r.ending and r.arrival.source == "live" and r.request.kind != "side" for r in records):
        raise ServedError("nothing was checked: the selected requests are in flight, captured or imported.")
    raised = {alarm.id: alarm for run in runs for alarm in alarms.seen_in(ledger, run) if alarm.state != "accepted"}
    return [raised[number] for number in sorted(raised)]
