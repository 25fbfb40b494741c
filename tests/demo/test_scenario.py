from msgspec.structs import replace

from kanproof.config.loading import load_config
from kanproof.demo.scenario import DemoOptions, create_project
from kanproof.model.settings import Lane, Needs


def test_a_lane_of_the_users_is_copied_whole_but_for_what_it_asks_of_a_cluster(tmp_path):
    needs = Needs(cpus=2, resources={"licence": 1})
    mine = Lane(name="my.lane", agent="codex", args=('"é\U0001f600\x7f',), needs=needs)
    with create_project(
        tmp_path / "out", DemoOptions("token", 2, mine), "http://127.0.0.1:1"
    ) as project:
        lanes = load_config(project.config).lanes
    assert lanes["my.lane"] == replace(mine, needs=Needs())
