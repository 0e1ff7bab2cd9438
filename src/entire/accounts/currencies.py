"""The smallest amount of a currency that can be transferred."""


def payable_decimals(currency: str | None, counted: int) -> int:
    """Those of a currency that is given by its code, or its English sign or name. Never more than are `counted`.

    Any other unit, such as points or a token, is paid as finely as it is counted.
    """
    if currency is None:
        return counted
    from babel import Locale, numbers  # Only a payout needs its tables.

    english = Locale("en")
    names = [*english.currencies.items(), *english.currency_symbols.items()]
    codes = {name.casefold(): code for code, name in names} | {
        code.casefold(): code for code in numbers.list_currencies()
    }
    code = codes.get(currency.strip().casefold())
    return counted if code is None else min(counted, numbers.get_currency_precision(code))
