"""What the command prints, and how it ends."""

import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from conftest import BINARY, Command


def test_info_head_and_verify(resview: Command) -> None:
    Path("a.csv").write_text("name,size\n日本," + "1\n" + "x" * 50 + ",\n")
    assert resview.run("import", "a.csv", "-o", "out.resv").startswith("wrote out.resv: 2 rows, 2 columns, ")
    assert resview.run("info", "out.resv").endswith("rows  2\n\ncolumns\n  name  text\n  size  i64?\n")
    assert resview.run("head", "out.resv", "-n", 1) == 'name    size\ntext    i64?\n"日本"  1\n'
    assert resview.run("head", "out.resv").endswith("x...  null\n")
    assert resview.run("head", "out.resv", "--json", "--columns", "size") == '{"size":1}\n{"size":null}\n'
    assert resview.run("verify", "out.resv").startswith("ok out.resv")
    assert "resview import" in resview.fails("info", "a.csv")
    assert resview.call("import", "a.csv").returncode == 2


def test_damage_is_located_and_never_exported(resview: Command) -> None:
    Path("a.csv").write_text("a,b\n1,findme\n")
    resview.load("a.csv")
    Path("out.resv").write_bytes(Path("out.resv").read_bytes().replace(b"findme", b"findmf"))
    for command in [["verify"], ["head"], ["export", "-o", "a.parquet"], ["export", "-o", "a.npy"]]:
        assert 'out.resv: column "b", page 0, byte ' in resview.fails(*command, "out.resv")


def test_a_finished_import_is_not_repeated(resview: Command) -> None:
    Path("a.csv").write_text("a\n1\n")
    extras = [[], [], ["--force"], ["--cast", "a=u8"], ["--cast", "a=u8"]]
    verbs = [resview.run("import", "a.csv", "-o", "out.resv", *extra).split()[0] for extra in extras]
    assert verbs == ["wrote", "kept", "wrote", "wrote", "kept"]


def test_no_source_is_overwritten(resview: Command) -> None:
    Path("a.txt").write_text("a\n1\n")
    assert "its own source" in resview.fails("import", "a.txt", "-o", "./a.txt")
    assert "export" in resview.fails("import", "a.txt", "-o", "a.parquet")
    Path("b.txt").write_text("a\n22222\n")
    assert "not a dataset" in resview.fails("import", "a.txt", "-o", "b.txt", "--force")
    resview.load("a.txt")
    assert "its own source" in resview.fails("export", "out.resv", "-o", "out.resv", "--format", "npy")


def test_text_from_a_file_cannot_act_on_the_terminal(resview: Command) -> None:
    active = "\x1b[2J\x07\x9b\r\u202e\x7f"
    source = f"{active}.parquet"
    zoned = pa.array([1], pa.timestamp("ms", active))
    pq.write_table(
        pa.table({active: [active], "raw": [active.encode()], "at": zoned}, metadata={active: active}), source
    )
    resview.load(source)
    assert resview.column(active) == [active]
    assert resview.info()["metadata"][active] == active
    Path("bad.csv").write_text(f'"{active}",b\n1,2\n"{active}",3\n')
    commands = [["info"], ["info", "--json"], ["head"], ["head", "--json"], ["head", "--columns", "none"]]
    commands = [[*command, "out.resv"] for command in commands]
    commands += [["export", "out.resv", "-o", f"{active}.safetensors"], ["verify", source], ["info", "x", source]]
    for command in [*commands, ["import", "bad.csv", "--cast", "*=i8", "-o", "bad.resv"]]:
        result = subprocess.run([BINARY, *command], capture_output=True, check=False)
        printed = (result.stdout + result.stderr).decode()
        assert printed and not set(printed) & set("\x1b\x07\x9b\r\u202e\x7f"), command


def test_a_closed_pipe_ends_it_quietly(resview: Command) -> None:
    Path("a.csv").write_text("a\n" + "1\n" * 50_000)
    resview.load("a.csv")
    command = [str(BINARY), "head", "out.resv", "-n", "50000", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def start_long_import(stderr: int) -> subprocess.Popen[bytes]:
    """Imports far more blank lines than a test waits for."""
    Path("a.jsonl").write_text('{"a": 1}' + "\n" * (16 << 20))
    command = [str(BINARY), "import", *["a.jsonl"] * 5000, "-o", "out.resv"]
    return subprocess.Popen(command, stderr=stderr, env={**os.environ, "TERM": "xterm"})


def test_long_work_shows_a_bar_and_an_interrupt_leaves_nothing(resview: Command) -> None:
    ours, theirs = pty.openpty()
    with start_long_import(theirs) as process:
        os.close(theirs)
        shown = b""
        while b"GiB" not in shown:
            shown += os.read(ours, 1024)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert b"importing" in shown
    assert os.listdir() == ["a.jsonl"]


def test_vacuum_removes_what_a_killed_import_left(resview: Command) -> None:
    with start_long_import(subprocess.DEVNULL) as process:
        while len(os.listdir()) < 3 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert "would remove" in resview.run("vacuum", "out.resv", "--dry-run", "--grace", "0s")
    assert len(os.listdir()) == 3
    resview.run("vacuum", "out.resv", "--grace", "0s")
    assert os.listdir() == ["a.jsonl"]
