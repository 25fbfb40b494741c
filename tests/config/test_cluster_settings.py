import pytest

from kanproof.config.loading import load_config
from kanproof.model.errors import InvalidConfig
from kanproof.model.settings import Needs

LANE = '[lanes.a]\ncommand = "true"\n'


def load(folder, text):
    (folder / "kanproof.toml").write_text(text)
    return load_config(folder / "kanproof.toml")


def test_what_work_needs_is_read(tmp_path):
    top = 'engine = "Ray"\nray_address = "[::1]:6379"\nlease = "1m"\n'
    asks = 'cpus = 0.5\nmemory = "1.5 GiB"\ngpus = 2\nresources = { ssd = 0.25 }\n'
    config = load(tmp_path, f'{top}{LANE}{asks}[landing]\nmemory = "4gb"\ngpus = 0')

    assert (config.ray_address, config.lease, config.warnings) == ("[::1]:6379", 60, ())
    assert config.lanes["a"].needs == Needs(
        cpus=0.5, memory=3 << 29, gpus=2, resources={"ssd": 0.25}
    )
    assert config.landing.needs == Needs(memory=4 * 10**9)
    assert load(tmp_path, "[landing]").landing.needs is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lease = 5", "at least 10 seconds"),
        ('ray_address = "local"', "the head's address"),
        ('ray_address = "ray://head:10001"', "the head's address"),
        ('ray_address = "head:99999"', "the head's address"),
        ("cpus = 1", "belongs in a [lanes.NAME] or the [landing] table"),
        (LANE + "cpus = 0", "from 0.0001 to"),
        (LANE + "cpus = nan", "from 0.0001 to"),
        (LANE + "gpus = true", "not true"),
        (LANE + "gpus = 1.5", "a whole number, or a fraction of one"),
        (LANE + "memory = 4", "with its unit"),
        (LANE + 'memory = "4 gigs"', "with its unit"),
        (LANE + "resources = { GPU = 1 }", "Ask for it with `gpus`"),
        (LANE + "resources = { ssd = -1 }", "resources.ssd must be"),
    ],
)
def test_what_ray_would_refuse_is_refused_here(tmp_path, text, words):
    with pytest.raises(InvalidConfig) as refusal:
        load(tmp_path, text)
    assert words in str(refusal.value)
