"""Which price applies: the user's own for a model, or else the published one."""

from datetime import datetime

from pactgraph.errors import InputError
from pactgraph.ledger import Charge, Cost, Usage
from pactgraph.models.prices.parsing import OTHERS, Pricing, prices_by_model
from pactgraph.models.prices.rates import Prices, cost_at
from pactgraph.models.prices.table import HostedModel, Terms, published

_DOLLARS = ("$", "US$", "USD")


class PriceList:
    """The published prices are in dollars, so with another `currency` only the given ones apply."""

    def __init__(self, prices: Pricing | None = None, currency: str = "$") -> None:
        self.given = {} if prices is None else prices_by_model(prices)
        self.currency, self.in_dollars = currency, currency.upper() in _DOLLARS

    def with_own(self, prices: Pricing | None) -> "PriceList":
        """For a team with these prices. Those that were given to the team around it come first."""
        if prices is None or OTHERS in self.given:
            return self
        return PriceList(prices_by_model(prices) | self.given)

    def given_for(self, model: str) -> Prices | None:
        """A model may be named as the server names it, or by its whole model string."""
        by_string = (prices for name, prices in self.given.items() if name.partition(":")[2].partition("@")[0] == model)
        return self.given.get(model) or (next(by_string, None) if model else None) or self.given.get(OTHERS)

    def prices_for(self, model: HostedModel, terms: Terms) -> Prices | None:
        return self.given_for(model.name) or (published(model, terms) if self.in_dollars else None)

    def required(self, model: HostedModel, terms: Terms) -> Prices:
        """For a run with a cap on its cost."""
        if (prices := self.prices_for(model, terms)) is None:
            raise InputError(
                f"The cost cannot be capped, as the price of the model {model.name!r} is unknown. Give it, per million "
                f"tokens: --prices '{model.name}:input=N,output=N' (prices=). Or cap tokens with --budget (budget=)."
            )
        return prices

    def cost(self, charge: Charge, time: datetime | None = None) -> Cost:
        """What a stored charge costs at the given prices, or else what it cost when it was made, at `time`."""
        usage = charge.usage
        if prices := self.given_for(charge.model):
            return cost_at(prices, usage)
        if self.in_dollars and usage.bill:
            return usage.bill
        # A release that recorded no sources recorded no costs either.
        terms = Terms(usage.input_tokens // max(1, usage.calls), time=time)
        if self.in_dollars and not charge.sources and (prices := published(HostedModel(charge.model), terms)):
            return cost_at(prices, usage)
        return Cost(unpriced_tokens=usage.total_tokens)

    def repriced(self, charge: Charge, time: datetime | None = None) -> Charge:
        return charge.model_copy(update={"usage": billed(charge.usage, self.cost(charge, time))})


def billed(usage: Usage, cost: Cost) -> Usage:
    return usage.model_copy(update={"bill": cost})


PUBLISHED = PriceList()
