import os
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory


def test_the_demo_trains_its_models_and_its_psql_advice_works():
    program = Path(sysconfig.get_path("scripts")) / "joinfit"
    with TemporaryDirectory() as folder:
        os.chmod(folder, 0o711)
        environment = {**os.environ, "TMPDIR": folder}

        def output_of(command, typed=""):
            done = subprocess.run(
                command, env=environment, input=typed, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            assert not list(Path(folder).rglob("postmaster.pid"))
            return done.stdout

        output = output_of([program, "demo", "--embedded"])
        lines = output.splitlines()
        # Aircraft of one airline fly the same routes, though the model never sees the airline.
        assert sum("United Air Lines" in line for line in lines) == 6
        compared = [line.split() for line in lines if line.startswith("demo_delay")]
        (_, rows, without, _), (_, same_rows, embedded, _) = compared
        assert rows == same_rows
        assert ("is lower" if float(embedded) < float(without) else "is higher") in re.sub(
            r"[\d.]+% ", "", output
        )

        seen = output_of(
            shlex.split(lines[-1]),
            """\\pset format unaligned
            SELECT count(*) FROM flights;
            SELECT (metrics->>'r2')::float8 > 0.8 FROM joinfit.models WHERE name = 'demo_delay';""",
        )
        assert {"336776", "t"} <= set(seen.splitlines())
