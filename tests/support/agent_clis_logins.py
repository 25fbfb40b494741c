"""Made-up subscription logins whose access token has expired, and the endpoints that renew them.

The CLIs renew at fixed https addresses, so the scripted model answers as their proxy, with a
certificate that only the scratch home trusts.
"""

import base64
import json
import ssl
import time
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOSTS = (
    *("platform.claude.com", "api.anthropic.com", "auth.openai.com", "chatgpt.com"),
    *("oauth2.googleapis.com", "www.googleapis.com", "cloudcode-pa.googleapis.com"),
)


def jwt(expires):
    account = {"chatgpt_account_id": "made-up", "chatgpt_plan_type": "plus"}
    claims = {"exp": expires, "email": "a@example.invalid", "https://api.openai.com/auth": account}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "made-up"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


OLD_ACCESS, OLD_REFRESH = jwt(1_000_000), "made-up-old-refresh"
NEW_ACCESS, NEW_REFRESH = jwt(int(time.time()) + 30 * 86400), "made-up-new-refresh"


def store_login(machine, agent):
    """Swap the agent's key for a stored login, and give the file that holds it."""
    machine.set_up(agent)
    machine.env = {name: value for name, value in machine.env.items() if "_KEY" not in name}
    machine.env.pop("GOOGLE_GEMINI_BASE_URL", None)
    _answer_as_proxy(machine)
    renewed = {"access_token": NEW_ACCESS, "refresh_token": NEW_REFRESH, "id_token": NEW_ACCESS}
    renewed |= {"expires_in": 86400, "token_type": "Bearer", "scope": "user:inference"}
    tier = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "made-up"}
    machine.model.routes |= {
        "/token": lambda _: renewed,
        "/tokeninfo": lambda _: {"expires_in": 86400, "scope": "openid"},
        ":loadCodeAssist": lambda _: tier,
    }
    files = _files(agent, machine.model.url)
    login, *_ = [machine.write(machine.home / name, content) for name, content in files.items()]
    return login


def _files(agent, url):
    """The login comes first."""
    tokens = {"access_token": OLD_ACCESS, "refresh_token": OLD_REFRESH, "id_token": OLD_ACCESS}
    tokens["account_id"] = "made-up"
    chatgpt = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
    match agent:
        case "claude":
            login = {"accessToken": OLD_ACCESS, "refreshToken": OLD_REFRESH, "expiresAt": 1000}
            login |= {"scopes": ["user:inference"], "subscriptionType": "max"}
            return {".claude/.credentials.json": {"claudeAiOauth": login}}
        case "codex":
            config = (
                'model_provider = "scripted"\n[model_providers.scripted]\nname = "Scripted"\n'
                f'base_url = "{url}/v1"\nrequires_openai_auth = true\n'
            )
            return {".codex/auth.json": chatgpt, ".codex/config.toml": config}
        case "gemini":
            settings = {"security": {"auth": {"selectedType": "oauth-personal"}}}
            login = tokens | {"token_type": "Bearer", "expiry_date": 1000}
            return {".gemini/oauth_creds.json": login, ".gemini/settings.json": settings}
        case "opencode":
            login = {"type": "oauth", "access": OLD_ACCESS, "refresh": OLD_REFRESH, "expires": 1000}
            return {
                ".local/share/opencode/auth.json": {"openai": login},
                ".config/opencode/opencode.json": {"model": "openai/gpt-5.5"},
            }
        case "hermes":
            return {
                ".hermes/auth.json": {"version": 1, "providers": {"openai-codex": chatgpt}},
                ".hermes/config.yaml": {
                    "model": {"provider": "openai-codex", "default": "gpt-5.5"}
                },
            }


def _answer_as_proxy(machine):
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    hosts = x509.SubjectAlternativeName([x509.DNSName(host) for host in HOSTS])
    authority = _certify("Authority", authority_key, authority_key, x509.BasicConstraints(True, 0))
    server = _certify("Server", server_key, authority_key, hosts) + server_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode("ascii")
    machine.model.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    machine.model.tls.load_cert_chain(machine.write(machine.root / "server.pem", server))
    trusted = str(machine.write(machine.home / "authority.pem", authority))
    machine.env |= {"HTTPS_PROXY": machine.model.url, "NO_PROXY": "127.0.0.1"}
    machine.env |= {"NODE_EXTRA_CA_CERTS": trusted, "SSL_CERT_FILE": trusted}


def _certify(subject, key, signer, extension):
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=Authority"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
    ).add_extension(extension, critical=False)
    signed = certificate.sign(signer, hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM).decode("ascii")
