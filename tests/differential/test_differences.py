"""Where the two part on purpose. Each story is told to both, and docs/nomad.md lists it."""

from scheduler_app.spec.units import HOUR, SECOND
from tests.control.rollouts import release
from tests.differential.sides import NODE_MB, TASK_MB
from tests.jobs import NO_RETRIES, system


def outcomes(sides, story):
    """Nomad's, then Corral's."""
    return tuple(story(side) for side in sides)


def version(name, count=2, **options):
    return release(name, count, **{"memory": TASK_MB} | options)


def start(side, written, nodes=4):
    side.join(nodes)
    side.submit(written)
    side.turn_healthy()


def test_a_healthy_canary_that_crashes_is_replaced(sides):
    def story(side):
        start(side, version("old"))
        side.submit(version("new", Canary=1))
        side.turn_healthy()
        side.crash(side.live()[-1])
        return side.by_version()

    assert outcomes(sides, story) == ({0: 2}, {0: 2, "1c": 1})


def test_losing_every_allocation_does_not_skip_the_canaries(sides):
    def story(side):
        start(side, version("old", 1), nodes=1)
        side.lose(side.live()[0])
        side.submit(version("new", 1, Canary=1))
        side.join(2)
        return side.by_version()

    assert outcomes(sides, story) == ({1: 1}, {0: 1, "1c": 1})


def test_a_version_that_had_no_deployment_is_still_the_one_that_comes_back(sides):
    def story(side):
        start(side, version("old", MaxParallel=0))
        side.submit(version("new", Canary=1))
        side.crash(side.live()[1])
        return side.by_version()

    assert outcomes(sides, story) == ({0: 1, 1: 1, "1c": 1}, {0: 2, "1c": 1})


def test_a_slot_that_cannot_be_refilled_at_once_is_remembered(sides):
    def story(side):
        start(side, version("old"), nodes=3)
        side.submit(version("new", Canary=1))
        side.lose(side.live()[1])
        side.join(1)
        return side.by_version()

    assert outcomes(sides, story) == ({0: 1, "1c": 1}, {0: 2, "1c": 1})


def test_a_version_is_kept_for_as_long_as_it_may_have_to_come_back(sides):
    def story(side):
        start(side, version("stable", 1))
        side.submit(version("accepted", 1))
        for number in range(5):
            side.submit(version(f"try {number}", 1, Canary=1))
        side.stop(side.live()[0])
        return side.by_version()

    assert outcomes(sides, story) == ({6: 1, "6c": 1}, {1: 1, "6c": 1})


def test_a_paused_deployment_replaces_a_lost_canary(sides):
    def story(side):
        start(side, version("old", 1))
        side.submit(version("new", 1, Canary=1))
        side.pause()
        side.lose(side.live()[-1])
        return side.by_version()

    assert outcomes(sides, story) == ({0: 1}, {0: 1, "1c": 1})


def test_a_promoted_canary_takes_the_place_of_its_namesake_also_when_the_count_has_grown(sides):
    def story(side):
        start(side, version("old", 1))
        side.submit(version("new", 3, Canary=1))
        side.turn_healthy()
        side.promote()
        return side.by_version()

    assert outcomes(sides, story) == ({0: 1, 1: 2}, {1: 3})


def test_a_failed_version_does_not_spread(sides):
    def story(side):
        start(side, version("old"))
        side.submit(version("new"))
        side.fail()
        side.crash(side.live()[0])
        return side.by_version()

    assert outcomes(sides, story) == ({1: 2}, {0: 1, 1: 1})


def test_of_a_failed_deployment_only_what_was_never_healthy_stays_dead(sides):
    def story(side):
        start(side, version("old"))
        side.submit(version("new", MaxParallel=2))
        side.turn_healthy(1)
        side.fail()
        for each in side.live():
            side.crash(each)
        return [each.index for each in side.live()]

    assert outcomes(sides, story) == ([], [0])


def test_a_replacement_keeps_the_name_that_it_shares_with_a_canary(sides):
    def story(side):
        start(side, version("old"))
        side.submit(version("new", Canary=2))
        side.crash(side.live()[1])
        return [each.index for each in side.live() if not each.canary]

    assert outcomes(sides, story) == ([0, 0], [0, 1])


def test_updates_in_place_wait_for_promotion(sides):
    def story(side):
        start(side, version("old"))
        side.submit(version("new"))
        side.submit(version("new", Canary=1))
        return side.by_version()

    assert outcomes(sides, story) == ({0: 1, 2: 1, "2c": 1}, {0: 1, 1: 1, "2c": 1})


def test_a_slot_that_is_down_holds_up_the_roll(sides):
    def story(side):
        slow = {"ReschedulePolicy": {"Delay": 2 * HOUR, "DelayFunction": "constant"}}
        start(side, version("old", group=slow))
        side.crash(side.live()[1])
        side.submit(version("new", group=slow))
        return side.by_version()

    assert outcomes(sides, story) == ({1: 1}, {0: 1, 1: 1})


def test_stopping_an_unproven_allocation_does_not_take_down_one_more(sides):
    def story(side):
        start(side, version("old"))
        side.submit(version("new"))
        side.stop(side.live()[-1])
        return side.by_version()

    assert outcomes(sides, story) == ({1: 2}, {0: 1, 1: 1})


def test_submitting_a_version_again_does_not_take_down_one_more(sides):
    def story(side):
        start(side, version("old"))
        side.submit(version("broken"))
        side.submit(version("broken", Priority=60))
        return side.by_version()

    assert outcomes(sides, story) == ({2: 2}, {0: 1, 2: 1})


def test_the_progress_deadline_does_not_run_during_a_pause(sides):
    """The first placement, which starts the clock, comes after the pause. So the two do not race."""

    def story(side):
        start(side, version("old", 1), nodes=1)
        brief = {"MinHealthyTime": SECOND // 10, "HealthyDeadline": SECOND // 5, "ProgressDeadline": SECOND // 2}
        side.submit(version("new", 1, memory=2 * NODE_MB, task={"KillTimeout": SECOND // 10}, **brief))
        side.pause()
        side.join(1, memory_mb=2 * NODE_MB)
        side.stop(side.live()[0])
        side.outlast_deadline()
        return side.deployment()

    assert outcomes(sides, story) == ((1, "failed"), (1, "paused"))


def test_a_system_job_goes_to_a_new_node_at_the_accepted_version(sides):
    def daemon(name, canary):
        return system(group={"Update": {"MaxParallel": 1, "Canary": canary}}, task={"Env": {"RELEASE": name}})

    def story(side):
        start(side, daemon("old", 0), nodes=2)
        side.submit(daemon("new", 10))
        side.turn_healthy()
        side.join(1)
        return side.by_version()

    assert outcomes(sides, story) == ({0: 1, 1: 1, "1c": 1}, {0: 2, "1c": 1})


def test_a_scale_down_takes_what_has_failed_before_what_runs(sides):
    def story(side):
        start(side, version("old", group=NO_RETRIES))
        side.crash(side.live()[0])
        side.submit(version("old", 1, group=NO_RETRIES))
        return [each.index for each in side.live()]

    assert outcomes(sides, story) == ([], [1])
