import pytest

from kanproof.agents import providers
from kanproof.config.loading import load_config
from kanproof.model.errors import InvalidConfig
from kanproof.sandbox import hosts


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"DATABASE_URL": "postgres://me:p@ss@DB.test/shop?sslmode=require"}, ["db.test:5432"]),
        ({"DATABASE_URL": "postgresql+asyncpg://me@127.0.0.1:6432/shop"}, ["localhost:6432"]),
        ({"DATABASE_URL": "jdbc:mysql://[fd00::5]/shop"}, ["[fd00::5]:3306"]),
        ({"DATABASE_URL": "postgresql:///shop"}, []),
        ({"DATABASE_URL": "postgres://me:12/34@db.test/shop"}, ["db.test:5432"]),
        ({"DSN": "dbname=shop host=db.test port=6432"}, ["db.test:6432"]),
        ({"MONGO": "mongodb://a.test:1,b.test/shop"}, ["a.test:1", "b.test:27017"]),
        ({"GOPROXY": "https://a.test,http://b.test,direct"}, ["a.test:443", "b.test:80"]),
        ({"INDEX": "https://a.test/@scope/"}, ["a.test:443"]),
        ({"PGHOST": "db.test"}, ["db.test:5432"]),
        ({"PGHOST": "/run/postgresql"}, []),
        ({"DB_HOST": "10.0.0.5", "DB_PORT": "3307"}, ["10.0.0.5:3307"]),
        ({"OLLAMA_HOST": "0.0.0.0"}, ["localhost:11434"]),
        ({"KAFKA_BROKERS": "a.test:9092, b.test:9092"}, ["a.test:9092", "b.test:9092"]),
        ({"https_proxy": "http://proxy.test:3128"}, []),
        ({"LOGIN": "me:1234"}, []),
        ({"BUCKET": "s3://files/x"}, []),
    ],
)
def test_hosts_are_found_in_variables(variables, expected):
    found = hosts.in_variable(next(iter(variables)), variables)
    assert [hosts.written(host.name, host.port) for host in found] == expected


def test_only_a_service_named_with_its_port_may_be_private_and_none_may_be_metadata():
    private = ["127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1", "::1", "fd12::1"]
    private += ["::ffff:10.0.0.1", "64:ff9b::a00:1", "0.0.0.0"]
    metadata = ["169.254.169.254", "::ffff:169.254.169.254", "fd00:ec2::254", "168.63.129.16"]
    for entry in ("a.test", "*.a.test", "*.a.test:443", "a.test:443"):
        host = hosts.parse(entry)
        dialled = [each for each in (*private, *metadata) if hosts.may_dial(host, each)]
        assert dialled == (private if entry == "a.test:443" else [])
        assert hosts.may_dial(host, "11.22.33.44")


def test_an_entry_matches_only_its_names_and_ports():
    allowed = [hosts.parse(entry) for entry in ("A.test", "*.b.test", "[::1]:5432")]
    for name, port in (("a.test", 443), ("a.test", 80), ("x.y.b.test", 443), ("localhost", 5432)):
        assert any(hosts.matching(allowed, name, port))
    for name, port in (("a.test", 22), ("x.a.test", 443), ("xb.test", 443), ("localhost", 80)):
        assert not any(hosts.matching(allowed, name, port))


def test_the_setting_is_read_or_refused_with_advice(tmp_path):
    def read(value):
        file = tmp_path / "kanproof.toml"
        file.write_text(
            f'[lanes.a]\ncommand = "x"\nnetwork = {value}\n[landing]\nnetwork = {value}'
        )
        config = load_config(file)
        assert config.landing.network == config.lanes["a"].network
        return config.landing.network

    assert read('"Open"') == "open"
    assert read('["*.A.test", "localhost:5432"]') == ("*.a.test", "localhost:5432")
    for wrong in ('["https://me:secret@a.test"]', '["*"]', '"a:70000"', '["open"]', "true"):
        with pytest.raises(InvalidConfig, match="network") as error:
            read(wrong)
        assert "secret" not in str(error.value)
    with pytest.raises(InvalidConfig, match="metadata"):
        read('"169.254.169.254"')


def test_a_provider_is_found_from_its_key_or_a_base_url(tmp_path):
    assert {host.name for host in providers.named_by({"XAI_API_KEY": "k"})} == {"api.x.ai"}
    file = tmp_path / "settings"
    file.write_text(
        '{"baseURL": "https://a.test/v1", "$schema": "https://no.test"}\r\n'
        "# base_url: https://no.test\r\n  base_url: http://b.test:8000\r\n"
    )
    found = providers.base_urls([file, tmp_path / "none"], ["-c", 'x.base_url="http://c.test"'])
    assert {(host.name, host.port) for host in found} == {
        *(("a.test", 443), ("b.test", 8000), ("c.test", 80))
    }
