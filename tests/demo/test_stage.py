from msgspec.structs import replace

from kanproof.demo.stage import Casting, set_stage
from kanproof.inputs.config import load_config
from kanproof.model.cluster import Needs
from kanproof.model.settings import Lane


def test_a_lane_of_the_users_is_copied_whole_but_for_what_it_asks_of_a_cluster(tmp_path):
    needs = Needs(cpus=2, resources={"licence": 1})
    mine = Lane(name="my.lane", agent="codex", args=('"é\U0001f600\x7f',), needs=needs)
    with set_stage(tmp_path / "out", Casting("token", 2, mine), "http://127.0.0.1:1") as stage:
        lanes = load_config(stage.config).lanes
    assert lanes["my.lane"] == replace(mine, needs=Needs())
