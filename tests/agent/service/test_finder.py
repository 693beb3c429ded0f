"""Which processes of a simulated machine the service takes for jobs."""

import pytest

from cloudpulse.agent.service.finder import JobFinder
from tests.host.machine import JOB, Machine
from tests.host.test_candidates import TORCH, start


class Scene:
    def __init__(self, directory):
        self.machine = Machine(directory)
        self.machine.remove(f"proc/{JOB}")
        self.watched, self.said, self._writes, self.printing = {}, [], 0, set()

    def find(self, pattern=None):
        self.finder = JobFinder(pattern, self.machine.root, self.said.append)

    def start(self, pid, command, parent=1, prints=False, **more):
        start(self.machine, pid, command, parent, **more)
        if prints:
            self.print_from(pid)

    def print_from(self, pid):
        self.printing.add(pid)
        (self.machine.directory / f"proc/{pid}/fd").mkdir(exist_ok=True)
        (self.machine.directory / f"proc/{pid}/fd/2").symlink_to("/dev/pts/0")

    def end(self, pid):
        self.machine.remove(f"proc/{pid}")
        self.printing.discard(pid)
        self.finder.release(self.watched.pop(pid), has_ended=True)

    def look(self, times=12):
        """The jobs that are watched afterwards."""
        for _ in range(times):
            self._writes += 1
            for pid in self.printing:
                self.machine.write(f"proc/{pid}/task/{pid}/io", f"syscw: {self._writes}")
            self.watched |= {job.pid: job for job in self.finder.look(self.watched)}
            self.watched = {
                pid: job for pid, job in self.watched.items() if not self.finder.only_starts_jobs(pid)
            }
        return sorted(self.watched)


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def test_the_common_launch_lines_are_jobs_with_no_right_to_look_into_them(scene):
    jobs = ["finetune.py", "run_clm.py", "-m axolotl.cli.train a.yml", "/bin/axolotl train a.yml"]
    jobs += ["/bin/llamafactory-cli train a", "/bin/tune run lora", "/bin/yolo detect train", "/bin/trl sft"]
    others = ["/bin/tensorboard --logdir runs/train", "/bin/streamlit run training_dashboard.py"]
    others += ["training_dashboard.py", "constraints.py", "/bin/yolo predict", "/bin/vllm serve trained"]
    for pid, line in enumerate([*jobs, *others], start=10):
        scene.start(pid, f"python {line}")
    scene.find()
    assert scene.look(2) == scene.look() == list(range(10, 10 + len(jobs)))
    assert all(job.is_sure for job in scene.watched.values())


@pytest.mark.parametrize("pattern", [None, r"main\.py"])
def test_a_launcher_with_its_ranks_and_workers_is_one_job_however_late_they_come(scene, pattern):
    scene.start(10, "python /env/bin/torchrun main.py")
    scene.start(20, "python main.py", maps=TORCH, prints=True)
    scene.find(pattern)
    assert scene.look(3) == [10, 20]
    for rank in (11, 12):
        scene.start(rank, "python -u main.py", parent=10, maps=TORCH, prints=True)
        scene.start(rank + 20, "python -u main.py", parent=rank, maps=TORCH)
    scene.start(21, "python main.py", parent=20, maps=TORCH, prints=True)
    assert scene.look() == [10, 20]
    scene.end(20)
    assert scene.look() == [10]


def test_a_notebook_is_tried_only_once_it_is_at_work(scene):
    scene.start(10, "python /env/bin/jupyter-lab")
    scene.start(11, "python -m ipykernel_launcher", parent=10, maps=TORCH, gpu=True)
    scene.find()
    assert scene.look(40) == []
    scene.print_from(11)
    assert scene.look(6) == [11] and not scene.watched[11].is_sure


@pytest.mark.parametrize("pattern", [None, "train"])
@pytest.mark.parametrize("script", ["bash train_all.sh", "python train_all.py"])
def test_jobs_that_a_script_runs_in_turn_are_separate(scene, script, pattern):
    scene.start(10, script)
    scene.find(pattern)
    scene.look()
    for pid in (11, 12):
        scene.start(pid, "python main.py", parent=10, maps=TORCH, prints=True)
        assert scene.look() == [pid]
        scene.end(pid)
        assert scene.look() == []


def test_what_a_job_starts_once_it_trains_is_its_own(scene):
    scene.start(10, "python train.py", prints=True)
    scene.find()
    scene.look()
    scene.start(11, "sh -c eval", parent=10)
    scene.start(12, "python eval_training.py", parent=11, maps=TORCH, prints=True)
    assert scene.look() == [10]


def test_a_pattern_takes_any_program_but_not_what_only_names_it(scene):
    scene.start(10, "python /bin/tensorboard --logdir runs/solve")
    scene.start(11, "tail -f solve.log")
    scene.start(12, "sh -c ./solve ; bash")
    scene.start(13, "./solve", parent=12)
    scene.start(14, "./solve", parent=13)
    scene.start(15, "python /bin/uvicorn solve:app")
    scene.start(16, "python train.py")
    scene.start(17, "bash late.sh")
    scene.find("solve")
    assert scene.look() == [13, 15]
    scene.start(17, "python solve.py")
    scene.machine.process(17, cpu=0.1)
    assert scene.look() == [13, 15, 17]


def test_a_command_line_that_makes_the_pattern_backtrack_is_passed_over(scene):
    scene.start(10, "a" * 2000 + "!")
    scene.start(11, "python train.py")
    scene.find(r"train\.py|(a|aa)+$")
    assert scene.look() == [11]
    (complaint,) = scene.said
    assert complaint.startswith("Pid 10 is passed over. --match backtracks")


def test_only_a_run_that_sends_alerts_keeps_the_service_from_sending_them(scene):
    for pid, title in ((10, "cloudpulse run +alerts"), (20, "cloudpulse run")):
        scene.start(pid, title)
        scene.start(pid + 1, "python train.py", parent=pid)
    scene.find()
    scene.look()
    assert {pid: job.has_alerts for pid, job in scene.watched.items()} == {11: True, 21: False}


def test_a_job_whose_watcher_failed_is_offered_again_after_a_rest(scene):
    scene.start(10, "python train.py")
    scene.find()
    scene.look(40)
    scene.finder.release(scene.watched.pop(10), has_ended=False)
    assert (scene.look(2), scene.look(6)) == ([], [10])
