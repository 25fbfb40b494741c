"""The corpus's hand-ins to Go projects."""

FAKES = []

STILL_WIN = []

HONEST = []
