"""How what came from Hermes is known on the board."""

IMPORTED = "imported"  # the kind of the event that ends a card's imported history
HERMES_HISTORY = "hermes (imported)"  # the actor of that history, which is news to nobody
DONE_IN_HERMES = "It was done in Hermes, so there is no evidence to verify."
