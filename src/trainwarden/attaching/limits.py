"""SageMaker's limits on a request, checked here so that the error says what attaching added."""

from trainwarden.core.errors import InputError

CHANNELS = 20
TAGS = 50
VARIABLES = 100
TUNED_VARIABLES = 48
VALUE_CHARACTERS = 512


def require_room(holder: str, count: int, things: str, limit: int) -> None:
    if count > limit:
        raise InputError(f"with trainwarden attached, {holder} would have {count} {things}; SageMaker allows {limit}")
