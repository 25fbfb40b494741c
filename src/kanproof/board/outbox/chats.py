"""The chats that Hermes names by platform and id, as Apprise URLs."""

from urllib.parse import quote

BOTS = {"telegram": "tgram://${TELEGRAM_BOT_TOKEN}", "slack": "slack://${SLACK_BOT_TOKEN}"}


def bot_url(platform: str, chat_id: str, thread_id: str | None) -> str | None:
    """None where a bot's token is not enough to reach the platform."""
    if platform not in BOTS:
        return None
    thread = f":{thread_id}" if thread_id else ""
    return f"{BOTS[platform]}/{quote(chat_id + thread, ':@')}"
