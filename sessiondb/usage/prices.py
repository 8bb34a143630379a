"""List prices, from the data that comes with `genai-prices`. Nothing is fetched."""

import functools
import importlib.metadata

from sessiondb.messages.calls import Call
from sessiondb.records import to_datetime

UNITS_A_DOLLAR = 10**12


@functools.cache
def edition() -> str | None:
    """None without the extra. It is found without an import, which takes a third of a second."""
    try:
        return importlib.metadata.version("genai-prices")
    except importlib.metadata.PackageNotFoundError:
        return None


def of(call: Call) -> int | None:
    """In units, at the call's date. A price can depend on a call's size, so no sum is priced."""
    if not (edition() and call.model) or (provider := _provider(call.model, call.provider)) is None:
        return None
    import genai_prices

    tokens = call.tokens
    for_an_hour = min(tokens.cache_write_1h, tokens.cache_write)
    usage = genai_prices.Usage(
        input_tokens=tokens.input + tokens.cache_read + tokens.cache_write,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=for_an_hour or None,
        output_tokens=tokens.output,
        web_searches=tokens.web_searches or None,
    )
    try:
        price = genai_prices.calc_price(
            usage, call.model, provider_id=provider, genai_request_timestamp=to_datetime(call.time)
        )
    except (LookupError, ValueError):
        return None
    return round(price.total_price * UNITS_A_DOLLAR)


@functools.lru_cache(1024)
def _provider(model: str, named: str) -> str | None:
    """The one that the tool names if that has the model, else the model's maker, else Bedrock for an id of its form."""
    import genai_prices

    for provider in dict.fromkeys([named or None, None, "aws" if "." in model.partition("-")[0] else None]):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1000), model, provider_id=provider)
        except (LookupError, ValueError):
            continue
        return found.provider.id if any(vars(found.model_price).values()) else None  # some are listed with no price
    return None
