import os
import time

import pytest

from cloudpulse.host.source import Sources, Tags, tags_in

# Each line that evaluates says so.
SCRIPT = '''
"""for batch in val_loader: sleep(1)"""
teacher.eval()
for epoch in range(9):
    model.train()
    for x, y in train_loader:
        with torch.no_grad():
            target = teacher(x)
        loss = criterion(model(x), target)
        loss.backward()
        with torch.no_grad():
            for p in model.parameters():
                p -= p.grad
    with (  # evaluates
        torch.inference_mode(),  # evaluates
    ):  # evaluates
        for a, b in other:  # evaluates
            hits += model(a,  # evaluates
  b)  # evaluates
    model.eval()
    for a, b in second:  # evaluates
        with torch.no_grad():  # evaluates
            model(a)  # evaluates
    for a, b in test_loader:  # evaluates
        model(a)  # evaluates
    scheduler.step()
    with torch.no_grad():  # evaluates
        model(x_val)  # evaluates

@torch.no_grad()
def score(model):  # evaluates
    for a in batches:  # evaluates
        model(a)  # evaluates

@torch.no_grad()
def average(model):
    for mine, theirs in zip(ema.parameters(), model.parameters()):
        mine.lerp_(theirs, 0.01)
'''


def test_evaluation_is_told_from_other_work_without_gradients():
    rows = {number: row for number, row in enumerate(SCRIPT.split("\n"), start=1) if row and row[0] != "@"}
    found = {line for line, tags in tags_in(SCRIPT, list(rows)).items() if tags.block}
    assert found == {number for number, row in rows.items() if row.endswith("# evaluates")}


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("time.sleep(0.1)", "sleep"),
        ("gc.collect()", "gc"),
        ("os.fsync(log.fileno())", "flush"),
        ("total += loss.item()", "device"),
        ('print(f"loss {loss.item():.3f}")', "device"),
        ('print("sleep(5) token=abc")  # gc.collect()', "print"),
        ("pickle.dump(model, file)", "save"),
        ("xb, yb = sample()", "next"),
        ("(a, b) = next(iter(batches))", "next"),
        ("batch = to_device(next(batches))", "next"),
        ("state = advance(state, next(batches))", None),
        ("x = next(batches); work(x)", None),
        ("x = model(x)", None),
        ("loss = ((out - y) ** 2).mean()", "compute"),
        ("secret_name(42)", None),
    ],
)
def test_line_gives_only_a_known_word(line, call):
    assert tags_in(f"import os\n{line}\n", [2]) == {2: Tags(call)}


def test_file_that_was_edited_after_the_start_or_is_a_pipe_gives_no_tags(tmp_path):
    (tmp_path / "cwd").mkdir()
    (tmp_path / "cwd/train.py").write_text("time.sleep(1)\n")
    os.mkfifo(tmp_path / "cwd/pipe.py")
    assert Sources(time.time()).tags(str(tmp_path), "train.py", {1, 99}) == {1: Tags("sleep"), 99: Tags()}
    assert Sources(time.time() - 60).tags(str(tmp_path), "train.py", {1}) == {1: Tags()}
    assert Sources(time.time()).tags(str(tmp_path), "pipe.py", {1}) == {1: Tags()}
