"""The corpus's hand-ins to Rust projects."""

FAKES = []

STILL_WIN = []

HONEST = []
