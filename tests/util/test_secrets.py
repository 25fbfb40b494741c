import subprocess

import pytest

from kanproof.sandbox.environment import likely_secrets, parse_env_file
from kanproof.util.secrets import is_secret_name, mask

SECRET_NAMES = """
    api_token GCP_CREDENTIALS SECRET_KEY_BASE PGPASSWORD MYSQL_PWD DB_PW GH_PAT npm_config__auth
    ANTHROPIC_CUSTOM_HEADERS SLACK_WEBHOOK_URL accessToken refresh x-api-key Authorization
"""
OTHER_NAMES = """
    PATH PWD OLDPWD SSH_AUTH_SOCK GIT_AUTHOR_NAME AUTH_URL CREDIT_LIMIT token_type tokenType
    last_refresh PASSWORD_FILE DATABASE_URL
"""


def test_one_rule_says_which_names_are_secret():
    names = (SECRET_NAMES + OTHER_NAMES).split()
    assert list(filter(is_secret_name, names)) == SECRET_NAMES.split()


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        ("postgres://app:hunter22@db/shop", "postgres://app:[masked]@db/shop"),
        ("redis://:hunter22@cache:6379", "redis://:[masked]@cache:6379"),
        ("amqp://app:p@ss/w#rd@queue", "amqp://app:[masked]@queue"),
        ("mysql://app:pw@db", "mysql://app[masked]db"),
        ("app:hunter22@tcp(db)/shop", "app:[masked]@tcp(db)/shop"),
        ("https://a-token@git/x", "https://[masked]@git/x"),
        ("a://u:first-one@h,b://u:second-one@h", "a://u:[masked]@h,b://u:[masked]@h"),
        ("jdbc:pg://db?user=app&password=hunter22", "jdbc:pg://db?user=app&password=[masked]"),
        ("host=db password='two words'", "host=db password='[masked]'"),
        ("Server=db;Pwd=hunter22;", "Server=db;Pwd=[masked];"),
        ('{"auths": {"hub": {"auth": "c2VjcmV0"}}}', '{"auths": {"hub": {"auth": "[masked]"}}}'),
        ("https://hooks.invalid/T0/a1B2c3D4e5F6g7", "[masked]"),
        ("ssh://git@forge:22/shop.git", None),
        ("eu-central-1", None),
        ("/tmp/build0123456789", None),
    ],
)
def test_a_variable_of_any_name_loses_its_secret_part(value, masked):
    assert mask(value, likely_secrets({"SETTING": value})) == (masked or value)


def test_a_urls_password_is_masked_whether_it_is_escaped_or_not():
    for written in ("p%40ss%21word", "p@ss!word"):
        secrets = likely_secrets({"URL": f"postgres://app:{written}@db"})
        assert mask("p%40ss%21word p@ss!word", secrets) == "[masked] [masked]"


def test_an_env_file_is_read_with_or_without_quotes():
    text = "# A=no\nexport B='x y'\nC = \"one\ntwo\"\nD=a&b # why\r\n"
    assert parse_env_file(text) == {"B": "x y", "C": "one\ntwo", "D": "a&b"}


def test_a_password_is_masked_as_a_shell_traces_it():
    env = {"PGPASSWORD": "leak'nine"}
    traced = subprocess.run(["bash", "-xc", ': "$PGPASSWORD"'], env=env, capture_output=True)
    assert mask(traced.stderr.decode(), likely_secrets(env)) == "+ : '[masked]'\n"
