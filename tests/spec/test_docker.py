import pytest

from scheduler_app.spec.canonical import load_job
from tests.spec.jobs import problems, written

TASK = 'group "web", task "app": '


def docker(**config):
    return written(task={"Driver": "docker", "Config": {"image": "app:1"} | config})


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"image": ""}, "config.image: is required"),
        ({"volums": []}, 'config: docker has no setting "volums"; did you mean "volumes"?'),
        ({"mount": [{"target": "/x", "read_only": True}]}, 'config.mount[0]: docker has no setting "read_only"; did'),
        ({"args": "a b"}, "config.args: must be a valid list"),
        ({"privileged": "maybe"}, "config.privileged: must be a valid boolean"),
        ({"ulimit": [{"nofile": "many"}]}, 'config.ulimit.nofile: "many" is neither a number nor'),
        ({"image_pull_timeout": "soon"}, "config.image_pull_timeout: "),
        ({"pid_mode": "container:x"}, "config.pid_mode: must be "),
    ],
)
def test_a_bad_setting_is_refused_by_name(config, problem):
    (found,) = problems(docker(**config))

    assert found.startswith(TASK + problem)


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({"logging": [{"type": "journald"}]}, "config.logging: is not supported, and is ignored"),
        ({"ports": ["htp"]}, 'config.ports: the task will fail, as its group has no port "htp"'),
    ],
)
def test_what_will_not_work_is_warned_about(config, warning):
    assert load_job(docker(**config)).warnings == (TASK + warning,)


def test_loose_types_and_what_the_node_fills_in_pass():
    job = docker(force_pull="true", args=[8080], shm_size="${meta.shm}", labels=[{"a": 1}, {"b": "2"}])
    job["TaskGroups"][0]["Networks"] = [{"Mode": "bridge", "Hostname": "a", "DNS": {"Servers": ["10.0.0.1"]}}]

    assert load_job(job).warnings == ()
