"""Which model answers a request."""

from collections import OrderedDict

from served.config.schema import Config, ModelConfig
from served.errors import RequestError
from served.gateway.exchange import Exchange
from served.pool.pool import Pool

_REMEMBERED_RUNS = 4096


def unknown_model(config: Config, name: str | None) -> RequestError:
    asked = f"There is no model {name!r}." if name else "The request names no model."
    return RequestError(404, f"{asked} The models are: {', '.join(config.models)}.", "model_not_found")


class Router:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._by_run: OrderedDict[tuple[str | None, str | None], str] = OrderedDict()

    def route(self, config: Config, exchange: Exchange) -> ModelConfig:
        if only := config.only_model:
            return only
        named, identity = config.model_named(exchange.model_asked), exchange.identity
        run = (identity.parent_session or identity.session, exchange.tags.get("run"))
        is_side = identity.purpose == "side" or exchange.api.is_side
        is_aside = exchange.api.follows_run and (is_side or identity.purpose == "subagent")
        if is_aside and (named is None or (is_side and config.reroute_side_requests)):
            named = config.models.get(self._by_run.get(run, "")) or self.last_used(config) or named
        if named is None:
            raise unknown_model(config, exchange.model_asked)
        if not is_side and exchange.api.generates and any(run):
            # A sub-agent's own sub-agents name it as their parent.
            self._by_run[(identity.session, run[1]) if identity.parent_session else run] = (
                self._by_run.get(run, named.name) if identity.purpose == "subagent" else named.name
            )
            if len(self._by_run) > _REMEMBERED_RUNS:
                self._by_run.popitem(last=False)
        return named

    def last_used(self, config: Config) -> ModelConfig | None:
        residents = [resident for resident in self._pool.loaded.values() if resident.state != "stopping"]
        residents = [
            resident
            for resident in residents
            if not (resident.engine.plan.weights.embeds if resident.engine else resident.model.embeddings)
        ]
        latest = max(residents, key=lambda resident: resident.used_at, default=None)
        return config.models.get(latest.name) if latest else None
