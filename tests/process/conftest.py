from tests.support.sandboxes import bare, confined, pulse, site

__all__ = ["bare", "confined", "pulse", "site"]
